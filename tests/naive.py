"""The oracle: a SimPy process for each message, and plain lists at each station."""

import math
from collections import defaultdict, deque
from typing import NamedTuple

import simpy


class QueueConfig(NamedTuple):
    """`weights` are by queue, and `quantum` is DRR's quantum in seconds for the least weight."""

    discipline: str = "fifo"
    messages: float = math.inf
    bytes: float = math.inf
    weights: tuple = (1.0,)
    quantum: float = 0.0


class Hop(NamedTuple):
    station: object  # any name
    service: float
    propagation: float = 0.0
    size: float = 0.0
    queue: int = 0
    rules: QueueConfig = QueueConfig()


class Outcome(NamedTuple):
    departure_time: float  # when the last station had served the message, or one dropped it
    waits: list
    lost: bool = False


class Visit:
    """One message at one station."""

    def __init__(self, env, hop):
        self.hop = hop
        self.arrival_time = env.now
        self.service_started = env.event()
        self.queue = 0 if hop.rules.discipline == "fifo" else hop.queue
        self.fluid_remaining = hop.service
        self.fluid_finish_time = math.inf


class PriorityStation:
    """Serves the first nonempty queue. Under FIFO there is only one."""

    def __init__(self, rules):
        self.rules = rules
        self.queues = defaultdict(deque)
        self.in_service = None
        self.busy_until = 0.0

    def has_buffer_space(self, visit):
        visits = [self.in_service, *self.queues[visit.queue], visit]
        sizes = [each.hop.size for each in visits if each and each.queue == visit.queue]
        return len(sizes) <= self.rules.messages and sum(sizes) <= self.rules.bytes

    def enqueue_visit(self, visit):
        self.queues[visit.queue].append(visit)

    def start_next_service(self):
        self.in_service = None
        if backlogged := [queue for queue, visits in self.queues.items() if visits]:
            self.in_service = self.queues[self.select_queue(backlogged)].popleft()
            start_time = max(self.busy_until, self.in_service.arrival_time)
            self.busy_until = start_time + self.in_service.hop.service
            self.in_service.service_started.succeed(start_time)

    def select_queue(self, backlogged):
        return min(backlogged)


class WfqStation(PriorityStation):
    """WFQ by its definition, with no virtual time: the order in which the fluid finishes."""

    def __init__(self, rules):
        super().__init__(rules)
        self.fluid = defaultdict(deque)
        self.now = 0.0

    def enqueue_visit(self, visit):
        super().enqueue_visit(visit)
        self.advance_fluid(visit.arrival_time)
        self.fluid[visit.queue].append(visit)

    def advance_fluid(self, until):
        while self.now < until and (heads := [each[0] for each in self.fluid.values() if each]):
            total = sum(self.rules.weights[head.queue] for head in heads)
            speed = {head: self.rules.weights[head.queue] / total for head in heads}
            first = min(heads, key=lambda head: head.fluid_remaining / speed[head])
            step = min(first.fluid_remaining / speed[first], until - self.now)
            if step < until - self.now:
                self.fluid[first.queue].popleft().fluid_finish_time = self.now = self.now + step
            else:
                self.now = until
            for head in heads:
                head.fluid_remaining -= step * speed[head]
        self.now = until

    def select_queue(self, backlogged):
        def compute_finish_order(queue):
            head = self.queues[queue][0]
            work = 0.0
            if head.fluid_finish_time == math.inf:
                for visit in self.fluid[queue]:
                    work += visit.fluid_remaining
                    if visit is head:
                        break
            return head.fluid_finish_time, work / self.rules.weights[queue]

        return min(backlogged, key=compute_finish_order)


class DrrStation(PriorityStation):
    """DRR with Shreedhar and Varghese's list of active queues."""

    def __init__(self, rules):
        super().__init__(rules)
        self.active = deque()
        self.deficit = {}
        self.has_quantum = False

    def enqueue_visit(self, visit):
        super().enqueue_visit(visit)
        if visit.queue not in self.active:
            self.active.append(visit.queue)
            self.deficit[visit.queue] = 0.0

    def select_queue(self, backlogged):
        weights = self.rules.weights
        while True:
            queue = self.active[0]
            if not self.has_quantum:
                self.deficit[queue] += self.rules.quantum * weights[queue] / min(weights)
            visits = self.queues[queue]
            self.has_quantum = visits[0].hop.service <= self.deficit[queue] * (1 + 1e-9)
            if self.has_quantum:
                self.deficit[queue] -= visits[0].hop.service
                if len(visits) == 1:
                    self.active.popleft()
                    self.has_quantum = False
                return queue
            self.active.rotate(-1)


STATION_TYPES = {
    "fifo": PriorityStation,
    "priority": PriorityStation,
    "wfq": WfqStation,
    "drr": DrrStation,
}


def simulate_messages(messages, tie=0.0):
    """Return the outcome of each (creation time, hops). Simultaneous messages keep their order.

    A service frees its buffer slot the fraction `tie` early, so that it precedes a tied arrival.
    """
    env = simpy.Environment()
    stations = {}
    outcomes = [None] * len(messages)

    def forward_message(index, creation_time, hops):
        yield env.timeout(creation_time)
        waits = []
        for hop in hops:
            if hop.station not in stations:
                stations[hop.station] = STATION_TYPES[hop.rules.discipline](hop.rules)
            station = stations[hop.station]
            visit = Visit(env, hop)
            if not station.has_buffer_space(visit):
                outcomes[index] = Outcome(env.now, waits, lost=True)
                return
            station.enqueue_visit(visit)
            if not station.in_service:
                station.start_next_service()
            start_time = yield visit.service_started
            waits.append(start_time - visit.arrival_time)
            yield env.timeout(start_time + (1 - tie) * hop.service - env.now)
            station.start_next_service()
            outcomes[index] = Outcome(start_time + hop.service, waits)
            yield env.timeout(start_time + hop.service + hop.propagation - env.now)

    for index, (creation_time, hops) in enumerate(messages):
        env.process(forward_message(index, creation_time, hops))
    env.run()
    return outcomes
