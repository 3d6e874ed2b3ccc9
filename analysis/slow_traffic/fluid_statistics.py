"""The delay and loss that backlogs add to each demand, from one long run of the fluid network."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from netstrata.analysis.calibration_constants import (
    FLUID_RUN_COST,
    FLUID_SAMPLE_COUNT,
    MAX_FLUID_EVENTS,
    MIN_FLUID_EVENTS,
    MIN_FLUID_SAMPLES_PER_FLOW,
    NETWORK_BATCH_COUNT,
)
from netstrata.analysis.slow_traffic.decomposition import TrafficDecomposition
from netstrata.analysis.slow_traffic.fluid_network import FluidNetwork
from netstrata.analysis.slow_traffic.fluid_sources import (
    BURST_SPEED_FACTOR,
    Flow,
    MessageSequence,
    RateFunction,
    compute_event_rates,
    generate_flows,
    list_route_ingresses,
)
from netstrata.common.arrays import BoolArray, FloatArray
from netstrata.common.numerics import divide_safely
from netstrata.network.routed_network import RoutedNetwork

# The sums by batch. A message is affected if it meets a backlog, or is of a rare size.
SENT, SENT_BYTES, LOST, LOST_BYTES, DELIVERED, AFFECTED, DELAY, SQUARED_DELAY = range(8)
# The last three again, weighted by the fluid that full buffers drop and not by the delivered.
_DELIVERED_MOMENTS = slice(AFFECTED, SQUARED_DELAY + 1)
_DROPPED_MOMENTS = slice(SQUARED_DELAY + 1, SQUARED_DELAY + 4)
# The longest run, in its shortest events, whose float64 timestamps resolve those.
_MAX_RUN_EVENT_TIMES = 1e14
_SEGMENTS_PER_EPISODE = 8  # the queue events that one slow event causes in a full buffer
# A run of this many service times fills the buffer of any overloaded element.
_STEADY_STATE_SERVICE_TIMES = 1e10


class DelaySample(NamedTuple):
    """Delays in seconds that the fluid model adds, and the messages delivered and dropped."""

    delays: FloatArray
    weights: FloatArray
    dropped_weights: FloatArray


@dataclass(frozen=True, eq=False)
class FluidStatistics:
    """The measurements of a fluid run.

    Attributes:
        duration: The simulated time, in seconds.
        sums: By `SENT` and the other columns, demand and batch.
        samples: By demand, the added delays of its affected messages.
        episode_counts: By demand, the number of separate periods that those come from.
        event_counts: By demand, the expected slow or rare events of its own source.
        ingress_waits: The mean wait that backlogs add at each ingress, in seconds.
        draining_fraction: By element, the fraction of time with a backlog but no overload.
        has_backlog: Whether each element ever had one.
    """

    duration: float
    sums: FloatArray
    samples: list[DelaySample]
    episode_counts: FloatArray
    event_counts: FloatArray
    ingress_waits: FloatArray
    draining_fraction: FloatArray
    has_backlog: BoolArray

    def estimate_ratio(self, numerator: int, denominator: int) -> tuple[FloatArray, FloatArray]:
        """Estimate each demand's ratio of two columns of `sums`, and its residuals by batch."""
        total = self.sums[denominator].sum(axis=1, keepdims=True)
        ratio = divide_safely(self.sums[numerator].sum(axis=1, keepdims=True), total)
        residuals = divide_safely(self.sums[numerator] - ratio * self.sums[denominator], total)
        return ratio[:, 0], residuals

    def add_overflow_loss(self, loss: FloatArray) -> "FluidStatistics":
        """Return the statistics if full buffers drop a further fraction `loss` of each demand.

        Fluids share a full buffer in proportion to their rates, but messages need not.
        """
        dropped = self.sums[_DROPPED_MOMENTS]
        factors = divide_safely(loss * self.sums[SENT].sum(axis=1), dropped[0].sum(axis=1))
        factors = np.where(dropped[0].any(axis=1), factors, 0)
        sums = self.sums.copy()
        sums[_DELIVERED_MOMENTS] -= factors[:, None] * dropped
        sums[DELIVERED] -= factors[:, None] * dropped[0]
        samples = [
            sample._replace(weights=np.maximum(sample.weights - factor * sample.dropped_weights, 0))
            for sample, factor in zip(self.samples, factors, strict=True)
        ]
        return replace(self, sums=np.maximum(sums, 0), samples=samples)


def simulate_fluid(
    traffic: TrafficDecomposition, effort: float, rng: np.random.Generator
) -> FluidStatistics:
    """Run the fluid model of `traffic`, at `effort` times the default cost, with `rng`."""
    network = traffic.common
    demand_count = len(network.demand_rate)
    routes = network.expand_routes(np.arange(demand_count))
    event_rates = compute_event_rates(traffic)
    max_duration = _MAX_RUN_EVENT_TIMES * _find_shortest_event(traffic)
    duration = min(MIN_FLUID_EVENTS / event_rates.sum(), max_duration)
    flows = generate_flows(traffic, routes, duration, rng)
    fluid = FluidNetwork(network, flows, duration)
    factor = effort * min(FLUID_RUN_COST / (fluid.cost + 1), MAX_FLUID_EVENTS / MIN_FLUID_EVENTS)
    if factor > 1:
        duration = min(factor * duration, max_duration)
        flows = generate_flows(traffic, routes, duration, rng)
        fluid = FluidNetwork(network, flows, duration)

    recorder = _Recorder(network, fluid, duration)
    is_affected = [any(i in fluid.trajectories for i in flow.ingresses.tolist()) for flow in flows]
    sample_count = effort * FLUID_SAMPLE_COUNT / max(sum(is_affected), 1)
    sample_count = int(max(sample_count, MIN_FLUID_SAMPLES_PER_FLOW))
    for index, flow in enumerate(flows):
        if isinstance(flow.emission, RateFunction):
            recorder.record_fluid(flow, flow.emission, sample_count, rng)
        else:
            recorder.record_messages(flow, flow.emission, fluid.deliveries[index])
    sums = recorder.sums
    sums[DELIVERED] = np.maximum(sums[SENT] - sums[LOST], 0)
    has_backlog = np.zeros(len(network.loads), bool)
    for ingress, trajectory in fluid.trajectories.items():
        has_backlog[network.ingresses.element[ingress]] |= trajectory.is_busy.any()
    return FluidStatistics(
        duration=duration,
        sums=sums,
        samples=[DelaySample(*np.hstack(parts)) for parts in recorder.samples],
        episode_counts=recorder.episode_counts,
        event_counts=event_rates * duration,
        ingress_waits=divide_safely(recorder.wait_sums, network.ingresses.rate * duration),
        draining_fraction=fluid.draining_fraction,
        has_backlog=has_backlog,
    )


def solve_fluid_steady_state(network: RoutedNetwork) -> tuple[FloatArray, FloatArray]:
    """Return each ingress's wait in seconds and admitted fraction, under constant fluid input."""
    waits = np.zeros(len(network.ingresses.rate))
    admitted = np.ones(len(waits))
    if network.loads.max() <= 1:
        return waits, admitted
    routes = network.expand_routes(np.arange(len(network.demand_rate)))
    rates = network.demand_rate[routes.demand] * routes.probability
    emissions = map(RateFunction.from_constant, rates)
    flows = list(map(Flow, routes.demand, list_route_ingresses(routes), emissions))
    is_overloaded = network.loads[network.ingresses.element] > 1
    duration = _STEADY_STATE_SERVICE_TIMES * network.ingress_service_times[is_overloaded].max()
    for ingress, trajectory in FluidNetwork(network, flows, duration).trajectories.items():
        (waits[ingress],), (admitted[ingress],) = trajectory.observe_arrivals(np.array([duration]))
    return waits * (admitted > 0), admitted


def _find_shortest_event(traffic: TrafficDecomposition) -> float:
    """Return the seconds of the shortest mean period, burst or rare transmission."""
    network = traffic.common
    service_time = network.ingress_service_times.min()
    lengths = traffic.burst_length[traffic.burst_length > 0]
    seconds_per_byte = network.elements.seconds_per_byte[: network.link_count].min()
    return min(
        traffic.mean_on.min(),
        traffic.mean_off[traffic.is_slow].min(initial=np.inf),
        lengths.min(initial=np.inf) * service_time / BURST_SPEED_FACTOR,
        *(min(sizes.bytes) * seconds_per_byte for sizes in traffic.rare_sizes.values()),
    )


class _Recorder:
    """Accumulates the sums and the samples of the flows of a solved fluid network."""

    def __init__(self, network: RoutedNetwork, fluid: FluidNetwork, duration: float) -> None:
        demand_count = len(network.demand_rate)
        self._network = network
        self._trajectories = fluid.trajectories
        self._batch_edges = np.linspace(0, duration, NETWORK_BATCH_COUNT + 1)
        self.sums = np.zeros((_DROPPED_MOMENTS.stop, demand_count, NETWORK_BATCH_COUNT))
        self.samples: list[list[FloatArray]] = [[np.zeros((3, 0))] for _ in range(demand_count)]
        self.episode_counts = np.zeros(demand_count)
        self.wait_sums = np.zeros(len(network.ingresses.rate))

    def record_fluid(
        self, flow: Flow, emission: RateFunction, sample_count: int, rng: np.random.Generator
    ) -> None:
        """Trace a stratified sample of the messages that `flow` emits during a backlog."""
        duration = self._batch_edges[-1]
        times = np.append(emission.times[emission.times < duration], duration)
        emitted = np.append(0, np.cumsum(emission.rates[: len(times) - 1] * np.diff(times)))
        size = self._get_common_size(flow)
        sent = np.diff(np.interp(self._batch_edges, times, emitted))
        self.sums[[SENT, SENT_BYTES], flow.demand] += sent, sent * size
        ingresses = [index for index in flow.ingresses.tolist() if index in self._trajectories]
        if not ingresses:
            return
        trajectories = [self._trajectories[ingress] for ingress in ingresses]
        edges = np.unique(np.concatenate([each.times for each in trajectories]))
        is_busy = np.any([each.is_busy[each.find_events(edges[:-1])] for each in trajectories], 0)
        positions = np.interp(edges, times, emitted)
        counts = np.diff(positions)
        segments = np.flatnonzero(is_busy & (counts > 0))
        if not len(segments):
            return
        episode_count = len(np.unique(np.cumsum(~is_busy)[segments]))
        if is_busy[segments[0] : segments[-1]].all():  # A permanent overload has no idle period.
            episode_count = max(len(segments) // _SEGMENTS_PER_EPISODE, 1)
        self.episode_counts[flow.demand] += min(episode_count, sample_count)

        # Half of the probability is equal by segment, since the few messages that fill a starved
        # queue can have most of the delay.
        counts = counts[segments]
        probability = (counts / counts.sum() + 1 / len(counts)) / 2
        cumulative = np.cumsum(probability)
        uniforms = (np.arange(sample_count) + rng.random(sample_count)) / sample_count
        drawn = np.searchsorted(cumulative[:-1], uniforms)
        fractions = np.clip(1 - (cumulative[drawn] - uniforms) / probability[drawn], 0, 1)
        weights = counts[drawn] / probability[drawn]
        weights *= counts.sum() / weights.sum()
        send_times = np.interp(
            positions[segments[drawn]] + fractions * counts[drawn], emitted, times
        )
        delays = np.zeros(sample_count)
        delivered = weights.copy()
        for ingress in ingresses:
            waits, admitted = self._trajectories[ingress].observe_arrivals(send_times + delays)
            delays += waits
            delivered *= admitted
            self.wait_sums[ingress] += delivered @ waits
        self._record_sample(flow, send_times, delays, weights, delivered, size)

    def record_messages(
        self, flow: Flow, sent: MessageSequence, delivered: MessageSequence
    ) -> None:
        """Record every whole message of `flow`, net of the service time of a common one."""
        weights = np.ones(len(sent.times))
        self._add_to_batches(flow, sent.times, [SENT, SENT_BYTES], [weights, sent.sizes])
        self.episode_counts[flow.demand] += len(weights)
        common_time = self._network.ingress_service_times[flow.ingresses].sum()
        delays, is_delivered = np.zeros((2, len(weights)))
        delays[delivered.indices] = delivered.times - sent.times[delivered.indices] - common_time
        is_delivered[delivered.indices] = 1
        self._record_sample(flow, sent.times, delays, weights, is_delivered, sent.sizes)

    def _record_sample(
        self,
        flow: Flow,
        times: FloatArray,
        delays: FloatArray,
        sent: FloatArray,
        delivered: FloatArray,
        sizes: FloatArray | float,
    ) -> None:
        lost = sent - delivered
        dropped = lost * (delivered > 0)
        moments = [
            weights * delays**power for weights in (delivered, dropped) for power in range(3)
        ]
        columns = [LOST, LOST_BYTES, *range(AFFECTED, _DROPPED_MOMENTS.stop)]
        self._add_to_batches(flow, times, columns, [lost, lost * sizes, *moments])
        self.samples[flow.demand].append(np.array([delays, delivered, dropped])[:, delivered > 0])

    def _add_to_batches(
        self, flow: Flow, times: FloatArray, columns: list[int], values: list[FloatArray]
    ) -> None:
        batches = np.searchsorted(self._batch_edges[1:-1], times, side="right")
        for column, weights in zip(columns, values, strict=True):
            self.sums[column, flow.demand] += np.bincount(batches, weights, NETWORK_BATCH_COUNT)

    def _get_common_size(self, flow: Flow) -> float:
        study = self._network.study
        return study.traffic[study.demands.traffic[flow.demand]].size.compute_moment(1)
