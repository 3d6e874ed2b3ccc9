"""The study: a network and its traffic, complete and valid, in bit/s, seconds and bytes."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netstrata.common.arrays import FloatArray, IntArray
from netstrata.network.components import ARRIVAL_MODELS, ArrivalModel

# The names and codes of the built-in schedulers. `SCHEDULERS` lists all registered ones.
DISCIPLINES = ("fifo", "priority", "wfq", "drr")
FIFO, PRIORITY, WFQ, DRR = range(len(DISCIPLINES))
TAIL_DROP = 0  # the code of the default admission policy
_OMITTED: Any = None  # the default of a column that `__post_init__` fills
LINK_FIELD_DEFAULTS = {
    "members": 1,
    "loss": 0.0,
    "overhead": 0.0,
    "srlg": (),
    "buffer_time": math.nan,
}

type ObjectArray = NDArray[np.object_]


@dataclass(frozen=True)
class SizeDistribution:
    """A distribution of message sizes.

    Attributes:
        kind: The family.
        bytes: The sizes of a table; otherwise one entry, the mean.
        weights: The probability of each entry of `bytes`.
    """

    kind: Literal["fixed", "exponential", "table"]
    bytes: tuple[float, ...]
    weights: tuple[float, ...] = (1.0,)

    def compute_moment(self, order: int) -> float:
        """Compute the mean of size ** `order`."""
        moment = float(np.dot(self.weights, np.power(self.bytes, order)))
        return moment * math.factorial(order) if self.kind == "exponential" else moment


IMIX = SizeDistribution("table", (40.0, 576.0, 1500.0), (7 / 12, 4 / 12, 1 / 12))


@dataclass(frozen=True, init=False)
class ArrivalProcess:
    """An arrival model with values for its parameters. A demand's rate is the long-run mean.

    Attributes:
        kind: The name of a model in `ARRIVAL_MODELS`.
        mean_length: Mean number of messages per burst.
        other_parameters: The model's other parameters, given as keywords, sorted by name.
    """

    kind: str
    mean_length: float
    other_parameters: tuple[tuple[str, float], ...]

    def __init__(self, kind: str = "poisson", mean_length: float = 1.0, **others: float) -> None:
        vars(self).update(
            kind=kind, mean_length=mean_length, other_parameters=tuple(sorted(others.items()))
        )

    @property
    def model(self) -> ArrivalModel:
        return ARRIVAL_MODELS.get_component(self.kind)

    @property
    def parameters(self) -> dict[str, float]:
        """The value of each parameter of the model, in the model's order."""
        values = dict(self.other_parameters, mean_length=self.mean_length)
        return {name: values[name] for name in self.model.parameters}

    @property
    def requires_dedicated_source(self) -> bool:
        """Whether the process is not compound Poisson, so that demands cannot share a source."""
        return self.model.advance_source is not None


@dataclass(frozen=True)
class TrafficClass:
    """A class of messages.

    Attributes:
        name: Unique within the study.
        size: The distribution of message sizes.
        arrivals: The arrival process of each demand.
        priority: The queue that it joins where a link has several; 0 is the highest.
        deadline: In seconds, or None.
    """

    name: str
    size: SizeDistribution = IMIX
    arrivals: ArrivalProcess = field(default_factory=ArrivalProcess)
    priority: int = 0
    deadline: float | None = None

    def __hash__(self) -> int:
        """Hash only the name, since every channel run looks up cached tables by all classes."""
        return hash(self.name)


class Buffers(NamedTuple):
    """The capacity of each queue of some elements, including the message in service.

    Attributes:
        max_messages: An integer, or infinite.
        max_bytes: Infinite where `max_messages` is finite.
        overflow_policy: The overflow policy, as a code in `ADMISSION_POLICIES`.
    """

    max_messages: FloatArray
    max_bytes: FloatArray
    overflow_policy: IntArray

    @classmethod
    def create_unlimited(cls, count: int) -> "Buffers":
        """Create `count` unlimited buffers."""
        policies = np.full(count, TAIL_DROP, np.int8)
        return cls(np.full(count, np.inf), np.full(count, np.inf), policies)


@dataclass(frozen=True, eq=False)
class Nodes:
    """One entry per node.

    Attributes:
        name: Unique within the study.
        service_rate: In messages/s; infinite where the node has no queue.
        lon: Longitude in degrees; NaN if unknown.
        lat: Latitude in degrees; NaN if unknown.
        buffers: The buffer of each node's queue.
    """

    name: tuple[str, ...]
    service_rate: FloatArray
    lon: FloatArray
    lat: FloatArray
    buffers: Buffers


@dataclass(frozen=True, eq=False)
class Links:
    """One entry per direction of a link.

    Attributes:
        source: Node index.
        target: Node index, different from `source`.
        capacity: In bit/s, summed over the members.
        delay: Propagation delay, in seconds.
        weight: The nonnegative IGP metric.
        buffers: The buffer of each of the link's queues.
        discipline: A code in `SCHEDULERS`.
        queue_weights: By link and traffic class, the positive weight of the class's queue.
        members: Number of equal members, each with its own queues. Default 1.
        loss: Probability that a transmitted message is lost. Default 0.
        overhead: Framing bytes transmitted with each message. Default 0.
        srlg: The names of the link's shared-risk groups, as a tuple. Default: none.
        buffer_time: For a buffer given as a time, its seconds at a member's speed. Default NaN.
    """

    source: IntArray
    target: IntArray
    capacity: FloatArray
    delay: FloatArray
    weight: FloatArray
    buffers: Buffers
    discipline: IntArray
    queue_weights: FloatArray
    members: IntArray = _OMITTED
    loss: FloatArray = _OMITTED
    overhead: FloatArray = _OMITTED
    srlg: ObjectArray = _OMITTED
    buffer_time: FloatArray = _OMITTED

    def __post_init__(self) -> None:
        for name, default in LINK_FIELD_DEFAULTS.items():
            if getattr(self, name) is _OMITTED:
                column = np.empty(len(self.source), type(default))
                column.fill(default)
                vars(self)[name] = column

    def with_capacity(self, capacity: FloatArray, members: IntArray | None = None) -> "Links":
        """Return the links with another total `capacity` in bit/s, and `members` if given.

        A buffer that was given as a time keeps that time.
        """
        members = self.members if members is None else members
        timed_bytes = self.buffer_time * capacity / members / 8
        max_bytes = np.where(np.isnan(self.buffer_time), self.buffers.max_bytes, timed_bytes)
        buffers = self.buffers._replace(max_bytes=max_bytes)
        return replace(self, capacity=capacity, members=members, buffers=buffers)

    def list_nondefault_fields(self) -> list[str]:
        """List the keys of `LINK_FIELD_DEFAULTS` for which some link has another value."""
        is_used = {
            "members": (self.members != 1).any(),
            "loss": self.loss.any(),
            "overhead": self.overhead.any(),
            "srlg": any(self.srlg),
            "buffer_time": np.isfinite(self.buffer_time).any(),
        }
        return [name for name in is_used if is_used[name]]


@dataclass(frozen=True, eq=False)
class Demands:
    """One entry per demand.

    Attributes:
        source: Node index.
        target: Node index, different from `source`.
        rate: Positive, in bit/s.
        traffic: Index into `Study.traffic`.
        paths: By demand index, the links of each explicit path. A path visits no node twice.
        name: A label, such as a customer, that may repeat or be empty. None if no demand has one.
    """

    source: IntArray
    target: IntArray
    rate: FloatArray
    traffic: IntArray
    paths: dict[int, tuple[int, ...]] = field(default_factory=dict)
    name: ObjectArray | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """A network and its traffic.

    Attributes:
        name: Shown in results and errors.
        nodes: The node table.
        links: The link table.
        demands: The demand table.
        traffic: The traffic classes.
        assumptions: A sentence for each value that the input did not give.
        routing: One shortest path per demand, or equal-cost multipath.
    """

    name: str
    nodes: Nodes
    links: Links
    demands: Demands
    traffic: tuple[TrafficClass, ...]
    assumptions: tuple[str, ...] = ()
    routing: Literal["shortest", "ecmp"] = "shortest"

    def __repr__(self) -> str:
        return (
            f"<Study {self.name}: {len(self.nodes.name)} nodes, {len(self.links.source)} "
            f"one-way links, {len(self.demands.rate)} demands>"
        )
