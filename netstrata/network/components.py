"""The extension points: schedulers, admission policies and arrival processes, and their registries.

Each component is one module under `netstrata.kernels`, which registers its definition on import.
All other code reads the definition, never the component's name. See docs/extending.md.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from netstrata.common.arrays import BoolArray, FloatArray, IntArray
from netstrata.common.errors import InputError

MAX_CODE = 127  # kernel records store a code as int8

type Kernel = Callable[..., Any]  # a function decorated with `jit_inline`
type RecordFields = Mapping[str, str]  # the NumPy type of each field; fields start at 0


class ParameterField(Protocol):
    """The unit and valid range of a parameter, such as a `netstrata.io.schema.NumericField`."""

    def parse_value(self, cell: object, where: str, /) -> float: ...


class ClassLoads(NamedTuple):
    """The input of a scheduler's approximation. Arrays are by element and traffic class.

    Attributes:
        load: Offered load of the class.
        queue_load: Offered load of the queue that the class joins.
        mean_service_time: In seconds.
        weights: Weight of the queue that the class joins.
        priorities: Priority of each class (one axis). Classes of equal priority share a queue.
    """

    load: FloatArray
    queue_load: FloatArray
    mean_service_time: FloatArray
    weights: FloatArray
    priorities: IntArray


@dataclass(frozen=True, kw_only=True)
class Component:
    """The identity of a registered component.

    Attributes:
        name: Its lowercase name in a study file.
        code: Its integer in arrays and in stored study digests, so it never changes. 0 is the
            default of a study file.
    """

    name: str
    code: int


@dataclass(frozen=True, kw_only=True)
class Scheduler(Component):
    """A non-preemptive choice among a link's FIFO queues: the `discipline` of a study file.

    Attributes:
        compute_rank: Kernel `(queue, head_entry) -> float`. The nonempty queue of lowest rank is
            served; a tie goes to the lower priority number.
        on_enqueue: Kernel `(station, queues, entry)`, called before the entry joins its queue.
        try_dequeue: Kernel `(station, queue, head_entry) -> bool`. False repeats the ranking.
        station_fields: State that the kernels keep per station.
        queue_fields: State that the kernels keep per queue.
        has_multiple_queues: Whether each priority has its own queue.
        uses_weights: Whether it reads the link's `weights`, as `queue["weight"]`.
        scale_weights: `(weights, mean_size, seconds_per_byte) -> weights`, by link and queue.
        approximate_sharing: Return the fraction of the link's speed available to each class's
            queue, and whether class i waits for whole bursts of class j. They broadcast to the
            shapes (element, i) and (element, i, j).
        normalizes_workload: Whether the approximate waits are rescaled to FIFO's mean workload.
        guarantee_service: `(queue, weights by element and queue)` to the queue's minimum fraction
            of the speed, and a mask of the queues that can delay it by more than one message. It
            tightens the loss bounds. By default the fraction is 0, and every queue can.
    """

    compute_rank: Kernel
    on_enqueue: Kernel | None = None
    try_dequeue: Kernel | None = None
    station_fields: RecordFields = field(default_factory=dict)
    queue_fields: RecordFields = field(default_factory=dict)
    has_multiple_queues: bool = True
    uses_weights: bool = False
    scale_weights: Callable[[FloatArray, float, FloatArray], FloatArray] | None = None
    approximate_sharing: Callable[[ClassLoads], tuple[FloatArray | float, BoolArray | bool]]
    normalizes_workload: bool = False
    guarantee_service: Callable[[int, FloatArray], tuple[Any, Any]] | None = None


@dataclass(frozen=True, kw_only=True)
class AdmissionPolicy(Component):
    """The rule by which a queue rejects messages: the `overflow` of a study file.

    Attributes:
        try_admit: Enqueue kernel `(station, queue, size, now) -> bool`. False rejects the message.
        should_drop: Dequeue kernel `(station, queue, entry, now) -> bool`. True discards the
            message that the scheduler has selected, in zero time.
        station_fields: State that the kernels keep per station.
        queue_fields: State that the kernels keep per queue.
        is_tail_drop: Whether it only discards arrivals that do not fit. Such a policy also accepts
            an unlimited buffer, and runs under FIFO with no explicit queue and no kernel call.
        retries: Whether the previous element serves a message again while the buffer is full.
        approximate_capacity: `(waiting_capacity, mean_service_time) -> waiting_capacity` of the
            equivalent tail-drop queue, in messages. By default the buffer's own.
    """

    try_admit: Kernel
    should_drop: Kernel | None = None
    station_fields: RecordFields = field(default_factory=dict)
    queue_fields: RecordFields = field(default_factory=dict)
    is_tail_drop: bool = False
    retries: bool = False
    approximate_capacity: Callable[[FloatArray, FloatArray], FloatArray] | None = None


@dataclass(frozen=True, kw_only=True)
class ArrivalModel(Component):
    """A family of arrival processes: the `arrivals.kind` of a study file.

    With the two kernels, each demand has a dedicated source. Without them the process is compound
    Poisson, with geometric bursts of mean `mean_length`, and its demands merge into one source.

    Attributes:
        parameters: The required keys of its record. Each is also a field of the source.
        start_source: Kernel `(source)` that sets `source["time"]` to the first arrival of a
            stationary process. `source["interval"]` starts as 1 / rate, in seconds.
        advance_source: Kernel `(source)` that advances `source["time"]` to the next arrival.
        source_fields: State that the kernels keep per source.
        approximate_modulation: `(**parameters) -> (peak rate / mean rate - 1, correlation time in
            seconds)` of the equivalent on-off source. By default the rate is constant.
        get_on_off_periods: `(**parameters) -> (mean_on, mean_off)` in seconds, if the process is
            exactly one of evenly spaced messages during exponential on-periods. Bounds on loss
            and importance sampling need it.
    """

    parameters: Mapping[str, ParameterField] = field(default_factory=dict)
    start_source: Kernel | None = None
    advance_source: Kernel | None = None
    source_fields: RecordFields = field(default_factory=dict)
    approximate_modulation: Callable[..., tuple[float, float]] | None = None
    get_on_off_periods: Callable[..., tuple[float, float]] | None = None

    def __post_init__(self) -> None:
        if (self.start_source is None) != (self.advance_source is None):
            raise ValueError(f"{self.name!r} needs both start_source and advance_source, or none.")


class Registry[T: Component]:
    """The components of one type, by name and by code. `description` names the type in errors."""

    def __init__(self, description: str) -> None:
        self._description = description
        self._components: dict[int, T] = {}
        self._attribute_tables: dict[str, dict[int, Any]] = defaultdict(dict)
        self._is_frozen = False

    def register_component(self, component: T) -> None:
        """Add `component`. This must precede the first simulation, which compiles the dispatch."""
        label = f"Cannot register {self._description} {component.name!r}"
        if self._is_frozen:
            raise RuntimeError(f"{label} after a simulation has started. Register it earlier.")
        taken = {other.name: code for code, other in self._components.items()}
        if component.name in taken or component.code in self._components:
            raise ValueError(f"{label} with code {component.code}: {taken} are in use.")
        if component.name != component.name.strip().lower() or not 0 <= component.code <= MAX_CODE:
            raise ValueError(f"{label}: use a lowercase name and a code from 0 to {MAX_CODE}.")
        self._components[component.code] = component
        for attribute, value in vars(component).items():
            self._attribute_tables[attribute][component.code] = value

    @property
    def components(self) -> list[T]:
        """All components in order of code, so the default comes first."""
        if not self._components:
            raise RuntimeError(f"No {self._description} is registered. Import netstrata.kernels.")
        return [self._components[code] for code in sorted(self._components)]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(component.name for component in self.components)

    def get_component(self, key: str | int) -> T:
        """Return the component whose name or code is `key`, or raise `InputError`."""
        for component in self._components.values():
            if key in (component.name, component.code):
                return component
        raise InputError(f"Unknown {self._description} {key!r}. Use {', '.join(self.names)}.")

    def list_used(self, codes: IntArray) -> list[T]:
        """List the distinct components in the array `codes`."""
        return [self.get_component(code) for code in np.bincount(codes).nonzero()[0].tolist()]

    def get_flags(self, attribute: str, codes: IntArray) -> BoolArray:
        """Return the Boolean `attribute` of the component of each of `codes`."""
        flags = np.zeros(len(codes), bool)
        for component in self.list_used(codes):
            flags[codes == component.code] = getattr(component, attribute)
        return flags

    def get_attribute_table(self, attribute: str) -> Mapping[int, Any]:
        """Return each component's `attribute` by code, as a view that shows later registrations."""
        return self._attribute_tables[attribute]

    def freeze_fields(self, attribute: str) -> list[tuple[str, str]]:
        """Return the union of the record fields in `attribute`, and refuse later registrations."""
        self._is_frozen = True
        fields = (item for each in self.components for item in getattr(each, attribute).items())
        return list(dict.fromkeys(fields))


SCHEDULERS = Registry[Scheduler]("scheduler")
ADMISSION_POLICIES = Registry[AdmissionPolicy]("admission policy")
ARRIVAL_MODELS = Registry[ArrivalModel]("arrival process")
