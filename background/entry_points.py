"""The entry points of a channel: the sources of its flows, and their upstream queues."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from netstrata.analysis.calibration_constants import (
    MAX_DEDICATED_SOURCES_PER_FLOW,
    MIN_PRUNED_RATE_RATIO,
    MIN_UPSTREAM_DELAY_FRACTION,
    MIN_UPSTREAM_WAIT_RATIO,
)
from netstrata.analysis.queueing.class_properties import tabulate_class_properties
from netstrata.analysis.queueing.queue_model import QueueModel
from netstrata.background.cross_traffic import CrossTraffic, CrossTrafficKey
from netstrata.common.arrays import BoolArray, FloatArray, IntArray, RecordArray
from netstrata.network.elements import Elements
from netstrata.network.ingresses import NO_PREVIOUS_ELEMENT
from netstrata.network.study import TAIL_DROP

# The exit hop of a flow that passes an upstream queue but does not enter the path.
NO_EXIT_HOP = -1
FLOW_DTYPE = np.dtype(
    [
        ("entry_point", "i4"),
        ("exit_hop", "i4"),
        ("traffic", "i4"),
        ("rate", "f8"),
        ("mean_batch_position", "f8"),
        ("is_dedicated", "?"),
        ("is_probe", "?"),
    ],
    align=True,
)


class _Flow(NamedTuple):
    exit_hop: int
    traffic: int
    rate: float


@dataclass(frozen=True, eq=False)
class EntryPoints:
    """One entry point per pair of entry hop and upstream queue. The probes use entry point 0.

    Attributes:
        entry_hop: The station that each entry point sends to.
        has_upstream_queue: Whether its messages first pass an upstream queue.
        upstream_queues: That element; valid where `has_upstream_queue` is set.
        upstream_loads: Offered load of that element in the network.
        flows: The flows of all entry points, as FLOW_DTYPE records.
        upstream_rate: Messages per second through all upstream queues.
        relaxation_time: Maximum over the fully loaded upstream queues, in seconds.
        fill_time: Maximum buffer fill time of those queues, in seconds.
    """

    entry_hop: IntArray
    has_upstream_queue: BoolArray
    upstream_queues: Elements
    upstream_loads: FloatArray
    flows: RecordArray
    upstream_rate: float
    relaxation_time: float
    fill_time: float


def build_entry_points(
    queue_model: QueueModel,
    path: IntArray,
    cross_traffic: CrossTraffic,
    wait_fractions: FloatArray,
    probe_key: CrossTrafficKey,
    probe_rate: float,
    demand_rate: float,
) -> EntryPoints:
    """Group the probes and the cross traffic by entry point.

    Args:
        queue_model: The analytic model of all elements of the network.
        path: Element index of each station.
        cross_traffic: The flows other than the probes.
        wait_fractions: Each station's mean waiting time, as a fraction of the path's delay.
        probe_key: The flow of the probes.
        probe_rate: Probes per second.
        demand_rate: Messages per second of the probed demand in the network.
    """
    flow_groups: dict[tuple[int, int], list[_Flow]] = defaultdict(list)
    flow_groups[probe_key.entry_hop, probe_key.upstream_queue] = []
    for key, rate in cross_traffic.items():
        flow = _Flow(key.exit_hop, key.traffic, rate)
        flow_groups[key.entry_hop, key.upstream_queue].append(flow)
    entry_hop, upstream_queue = np.array(list(flow_groups)).T
    has_upstream_queue = upstream_queue != NO_PREVIOUS_ELEMENT
    rates = np.array([sum([flow.rate for flow in flows]) for flows in flow_groups.values()])
    is_fully_loaded = has_upstream_queue & _is_upstream_load_significant(
        queue_model, upstream_queue, path[entry_hop], wait_fractions[entry_hop], rates
    )

    sources = _split_flow(queue_model, path[0], probe_key.traffic, probe_rate, demand_rate)
    rows = [(0, probe_key.exit_hop, probe_key.traffic, *source, True) for source in sources]
    is_dedicated = tabulate_class_properties(queue_model.traffic).is_dedicated
    entry_elements = np.where(has_upstream_queue, upstream_queue, path[entry_hop]).tolist()
    for index, (element, flows) in enumerate(
        zip(entry_elements, flow_groups.values(), strict=True)
    ):
        if is_fully_loaded[index]:
            flows = _add_upstream_load(queue_model, element, flows)
        batch_positions = queue_model.mean_batch_position[element].tolist()
        for exit_hop, traffic, rate in flows:
            if not is_dedicated[traffic]:  # the usual case, without the cost of a generator
                rows.append(
                    (index, exit_hop, traffic, rate, batch_positions[traffic], False, False)
                )
                continue
            source_rate = queue_model.source_rate[element, traffic]
            sources = _split_flow(queue_model, element, traffic, rate, source_rate)
            rows += [(index, exit_hop, traffic, *source, False) for source in sources]
    table = np.array(rows, FLOW_DTYPE)

    # An upstream queue without its other traffic only spaces messages, so it must not drop them.
    # No upstream queue makes a source retry.
    elements = queue_model.elements.select_rows(upstream_queue)
    elements.max_messages[~is_fully_loaded] = elements.max_bytes[~is_fully_loaded] = np.inf
    elements.overflow_policy[elements.retry | ~is_fully_loaded] = TAIL_DROP
    elements.loss_probability[:] = 0  # the flows' rates are already thinned by random loss
    loaded_queues = upstream_queue[is_fully_loaded]
    return EntryPoints(
        entry_hop=entry_hop,
        has_upstream_queue=has_upstream_queue,
        upstream_queues=elements,
        upstream_loads=queue_model.loads[upstream_queue],
        flows=table,
        upstream_rate=float(table["rate"][has_upstream_queue[table["entry_point"]]].sum()),
        relaxation_time=float(queue_model.relaxation_time[loaded_queues].max(initial=0)),
        fill_time=float(queue_model.buffer_fill_time[loaded_queues].max(initial=0)),
    )


def _is_upstream_load_significant(
    queue_model: QueueModel,
    upstream: IntArray,
    station: IntArray,
    wait_fraction: FloatArray,
    rate: FloatArray,
) -> BoolArray:
    """Return, by entry point, whether to simulate the traffic of `upstream` beside its `rate`."""
    station_rate = queue_model.arrival_rates[station].sum(axis=1)
    other_rate = queue_model.arrival_rates[upstream].sum(axis=1) - rate
    upstream_wait, station_wait = queue_model.mean_workload[[upstream, station]].max(axis=2)
    has_short_wait = upstream_wait < MIN_UPSTREAM_WAIT_RATIO * station_wait
    is_too_costly = has_short_wait & (other_rate > MIN_PRUNED_RATE_RATIO * station_rate)
    return ~is_too_costly & (wait_fraction * rate / station_rate >= MIN_UPSTREAM_DELAY_FRACTION)


def _add_upstream_load(queue_model: QueueModel, element: int, flows: list[_Flow]) -> list[_Flow]:
    """Return `flows` at their rates before loss at `element`, and its remaining traffic."""
    admission = (1 - queue_model.blocking_probability[element]).tolist()
    rates = queue_model.arrival_rates[element]
    other_rates = (rates * queue_model.mean_attempts[element]).tolist()
    flows = [_Flow(hop, traffic, rate / admission[traffic]) for hop, traffic, rate in flows]
    for _, traffic, rate in flows:
        other_rates[traffic] -= rate
    pairs = enumerate(zip(other_rates, rates.tolist(), strict=True))
    return flows + [
        _Flow(NO_EXIT_HOP, traffic, other)
        for traffic, (other, total) in pairs
        if other > 1e-6 * total
    ]


def _split_flow(
    queue_model: QueueModel, element: int, traffic: int, rate: float, source_rate: float
) -> Iterator[tuple[float, float, bool]]:
    """Yield `rate`, `mean_batch_position` and `is_dedicated` for each source of a flow.

    An on-off or periodic flow is a superposition of independent demands of `source_rate`. Above
    MAX_DEDICATED_SOURCES_PER_FLOW, they are replaced by that many sources with the same sum of
    squared rates, plus a Poisson remainder. This preserves the rate variance at a bounded cost.
    """
    if not queue_model.traffic[traffic].arrivals.requires_dedicated_source:
        yield rate, queue_model.mean_batch_position[element, traffic], False
        return
    demand_count = max(round(rate / source_rate), 1)
    source_count = min(demand_count, MAX_DEDICATED_SOURCES_PER_FLOW)
    dedicated_rate = rate * math.sqrt(source_count / demand_count)
    yield from [(dedicated_rate / source_count, 0.0, True)] * source_count
    if dedicated_rate < rate:
        yield rate - dedicated_rate, 0.0, False
