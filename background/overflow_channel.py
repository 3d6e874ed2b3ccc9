"""The channel of one queue's overflow: its element, the tree of elements upstream, their traffic.

A flow enters the tree at one station. It either continues to the root, or exits after that station.
"""

from dataclasses import dataclass

import numpy as np

from netstrata.analysis.calibration_constants import (
    MAX_OVERFLOW_STATIONS,
    MIN_DEEP_UPSTREAM_FRACTION,
    MIN_PRUNED_RATE_RATIO,
    MIN_UPSTREAM_FRACTION,
)
from netstrata.analysis.queueing.queue_model import QueueModel
from netstrata.common.arrays import BoolArray, FloatArray, IntArray, RecordArray
from netstrata.common.numerics import divide_safely
from netstrata.network.elements import Elements
from netstrata.network.ingresses import NO_PREVIOUS_ELEMENT
from netstrata.network.routed_network import RoutedNetwork
from netstrata.network.study import TrafficClass

ROOT_STATION = 0
NO_STATION = -1
NO_INGRESS = -1
OVERFLOW_FLOW_DTYPE = np.dtype(
    [
        ("station", "i4"),
        ("ingress", "i4"),  # at the root, as an index of the root's ingresses; or NO_INGRESS
        ("traffic", "i4"),
        ("rate", "f8"),
        ("mean_batch_position", "f8"),
        ("source_rate", "f8"),  # of its dedicated source, before thinning; 0 without one
    ],
    align=True,
)
_MAX_EXIT_SOURCE_COUNT = 64  # dedicated sources of one class that exit after a station


@dataclass(frozen=True, eq=False)
class OverflowChannel:
    """The input of the importance sampler. A bundle is represented by one member.

    Attributes:
        stations: The root element, and then the upstream elements.
        next_station: Each station's successor toward the root, or NO_STATION.
        loads: The offered load of each station.
        flows: OVERFLOW_FLOW_DTYPE records.
        traffic: The study's traffic classes.
        priority: That of the classes in the measured queue, or None if the root has one queue.
        ingress_count: The number of ingresses of the root.
        resample_sizes: Whether each link draws a new size for a message.
        mean_size: Mean message size over the network, in bytes.
        relaxation_times: Of each station, with its buffer's fill time, in seconds.
        traffic_intensity: The queue's load over the speed available to it at the mean loads.
        omitted_fraction: The fraction of the root's load that passes an element outside the tree.
    """

    stations: Elements
    next_station: IntArray
    loads: FloatArray
    flows: RecordArray
    traffic: tuple[TrafficClass, ...]
    priority: int | None
    ingress_count: int
    resample_sizes: bool
    mean_size: float
    relaxation_times: FloatArray
    traffic_intensity: float
    omitted_fraction: float

    @property
    def is_measured(self) -> BoolArray:
        """Whether each flow joins the measured queue."""
        is_in_queue = np.array([self.priority in (None, each.priority) for each in self.traffic])
        return is_in_queue[self.flows["traffic"]] & (self.flows["ingress"] != NO_INGRESS)


def build_overflow_channel(
    network: RoutedNetwork,
    queue_model: QueueModel,
    element: int,
    priority: int | None,
    resample_sizes: bool,
) -> OverflowChannel:
    """Build the channel of one queue.

    Args:
        network: The routed network.
        queue_model: The analytic model of all its elements.
        element: The element of the queue.
        priority: That of the classes in the queue, or None if the element has one queue.
        resample_sizes: Whether each link draws a new size for a message.
    """
    ingresses = network.ingresses
    visits = network.sum_along_paths(ingresses.element == element)
    routes = network.expand_routes(np.flatnonzero(visits))
    hops = routes.incidence.indices
    root_position = np.flatnonzero(ingresses.element[hops] == element)
    route = np.searchsorted(routes.incidence.indptr, root_position, "right") - 1
    demand = routes.demand[route]
    root_ingress = hops[root_position]
    # The rate that each route offers to one member, before any upstream loss.
    rate = network.demand_rate[demand] * routes.probability[route]
    rate /= network.elements.member_count[element]
    load = rate * network.ingress_service_times[root_ingress]

    elements, next_station, entry_station, entry_position = _grow_tree(
        network, hops, root_position, load / load.sum(), resample_sizes
    )
    hazard = np.append(0, np.cumsum(-np.log(ingresses.admission_probability[hops])))
    rate *= np.exp(hazard[routes.incidence.indptr[route]] - hazard[entry_position])
    is_omitted = ingresses.previous_element[hops[entry_position]] != NO_PREVIOUS_ELEMENT

    traffic = network.study.traffic
    is_dedicated = np.array([each.arrivals.requires_dedicated_source for each in traffic])
    source = np.where(is_dedicated[ingresses.traffic[root_ingress]], demand, -1)
    (station, ingress, source), group = np.unique(
        [entry_station, root_ingress, source], axis=1, return_inverse=True
    )
    first_ingress, stop_ingress = np.searchsorted(ingresses.element, [element, element + 1])
    flows = np.zeros(len(station), OVERFLOW_FLOW_DTYPE)
    flows["station"] = station
    flows["ingress"] = ingress - first_ingress
    flows["traffic"] = ingresses.traffic[ingress]
    flows["rate"] = np.bincount(group, rate)
    batch_position = queue_model.mean_batch_position[element, flows["traffic"]]
    flows["mean_batch_position"] = batch_position / network.elements.member_count[element]
    flows["source_rate"] = np.maximum(network.demand_rate[source], flows["rate"]) * (source >= 0)

    exit_flows = _list_exit_flows(network, queue_model, elements, next_station, flows)
    stations = network.elements.select_rows(elements)
    stations.member_count[:] = 1
    stations.loss_probability[ROOT_STATION] = 0
    relaxation_times = queue_model.relaxation_time[elements].max(axis=1)
    class_index = next(i for i in flows["traffic"] if priority in (None, traffic[i].priority))
    return OverflowChannel(
        stations=stations,
        next_station=next_station,
        loads=queue_model.loads[elements],
        flows=np.concatenate([flows, exit_flows]),
        traffic=traffic,
        priority=priority,
        ingress_count=int(stop_ingress - first_ingress),
        resample_sizes=resample_sizes,
        mean_size=network.mean_size,
        relaxation_times=relaxation_times + queue_model.buffer_fill_time[elements],
        traffic_intensity=float(queue_model.finite_buffer.traffic_intensity[element, class_index]),
        omitted_fraction=float(load @ is_omitted / load.sum()),
    )


def _grow_tree(
    network: RoutedNetwork,
    hops: IntArray,
    root_position: IntArray,
    load_fraction: FloatArray,
    resample_sizes: bool,
) -> tuple[IntArray, IntArray, IntArray, IntArray]:
    """Follow the routes upstream from the root, and add the branches with the most load first.

    Returns:
        Each station's element and successor, and each route's entry station and position in `hops`.
    """
    ingresses = network.ingresses
    root = int(ingresses.element[hops[root_position[0]]])
    rates = network.arrival_rates.sum(axis=1)
    # An element that only adds cost is bypassed: the branch continues upstream of it.
    is_bypassed = rates > MIN_PRUNED_RATE_RATIO * rates[root]
    is_bypassed &= ~network.elements.has_multiple_queues
    is_bypassed |= network.elements.member_count > 1
    if resample_sizes:
        is_bypassed |= _has_poisson_output(network)
    elements = [root]
    next_station = [NO_STATION]
    entry_station = np.zeros(len(root_position), int)
    entry_position = root_position.copy()
    position = root_position.copy()
    branches: list[tuple[float, int, IntArray]] = []

    def add_branches(routes: IntArray, min_fraction: float) -> None:
        previous = ingresses.previous_element[hops[position[routes]]]
        for element in np.unique(previous[previous != NO_PREVIOUS_ELEMENT]).tolist():
            members = routes[previous == element]
            if (fraction := load_fraction[members].sum()) >= min_fraction:
                branches.append((fraction, element, members))

    add_branches(np.arange(len(position)), MIN_UPSTREAM_FRACTION)
    while branches and len(elements) < MAX_OVERFLOW_STATIONS:
        branches.sort(key=lambda branch: branch[:2])
        _, element, routes = branches.pop()
        position[routes] -= 1
        if not is_bypassed[element]:
            next_station.append(entry_station[routes[0]])
            entry_station[routes] = len(elements)
            entry_position[routes] = position[routes]
            elements.append(element)
        add_branches(routes, MIN_DEEP_UPSTREAM_FRACTION)
    return np.array(elements), np.array(next_station), entry_station, entry_position


def _has_poisson_output(network: RoutedNetwork) -> BoolArray:
    """Return by element whether Burke's theorem applies, given that sizes are resampled."""
    traffic = network.study.traffic
    is_markovian = all(
        each.size == traffic[0].size
        and each.size.kind == "exponential"
        and each.arrivals.mean_length == 1
        and not each.arrivals.requires_dedicated_source
        for each in traffic
    )
    elements = network.elements
    is_plain = ~elements.has_finite_buffer & ~elements.has_multiple_queues
    return is_markovian & is_plain & (elements.overhead_time == 0)


def _list_exit_flows(
    network: RoutedNetwork,
    queue_model: QueueModel,
    elements: IntArray,
    next_station: IntArray,
    flows: RecordArray,
) -> RecordArray:
    """List the flows that complete each upstream station's arrival rates, and exit after it."""
    ingresses = network.ingresses
    total_rates = network.arrival_rates[elements]
    admitted_rates = network.sum_by_element(ingresses.rate * ingresses.admission_probability)
    admission = divide_safely(admitted_rates[elements], total_rates)
    rates = np.zeros_like(total_rates)
    np.add.at(rates, (flows["station"], flows["traffic"]), flows["rate"])
    rows = []
    for station in range(len(elements) - 1, ROOT_STATION, -1):
        rates[next_station[station]] += rates[station] * admission[station]
        exit_rates = total_rates[station] - rates[station]
        element = elements[station]
        for traffic in np.flatnonzero(exit_rates > 1e-6 * total_rates[station]).tolist():
            rate = exit_rates[traffic]
            count = 1
            is_dedicated = queue_model.traffic[traffic].arrivals.requires_dedicated_source
            if is_dedicated:
                count = max(round(rate / queue_model.source_rate[element, traffic]), 1)
                count = min(count, _MAX_EXIT_SOURCE_COUNT)
            position = queue_model.mean_batch_position[element, traffic]
            row = station, NO_INGRESS, traffic, rate / count, position, is_dedicated * rate / count
            rows += [row] * count
    return np.array(rows, OVERFLOW_FLOW_DTYPE)
