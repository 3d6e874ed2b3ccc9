"""The control variates of a pilot on the event engine.

Each element has a control queue that receives the same messages at their creation times. Its input
is Poisson, so its mean waiting time is known analytically, and `analysis.estimator.ingress_waits`
regresses the observed deviation out of the element's measured waiting time. Where no formula is
exact for the control queue, the offered work is the control.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from netstrata.analysis.calibration_constants import MAX_CONTROL_QUEUE_BLOCKING
from netstrata.analysis.queueing.queue_model import QueueModel
from netstrata.analysis.queueing.reduced_load import solve_reduced_load_fixed_point
from netstrata.common.arrays import FloatArray, IntArray, RecordArray
from netstrata.common.jit import jit_inline, jit_without_refcount
from netstrata.fullnet.compiled_network import CompiledNetwork
from netstrata.fullnet.engine import EventEngine
from netstrata.fullnet.state import get_stream_counter, select_next_edge
from netstrata.kernels.station import draw_service_time, get_service_parameters, serve_fifo
from netstrata.network.routed_network import RoutedNetwork
from netstrata.network.study import FIFO

_LANE_COUNT = 32  # routes traced in lockstep
_CURSOR_DTYPE = np.dtype(
    [(name, "i8") for name in ("next_edge", "next_hop_count", "length", "traffic")]
)


class ControlQueueSpec(NamedTuple):
    """The known means of the control variates.

    Attributes:
        waits: Mean waiting time of the control queue in seconds, by station and traffic class.
            NaN where the offered work is the control.
        offered_loads: Work per second, by station. 0 where the control queue is used.
        service_times: Mean seconds, by station and traffic class. NaN if any message can be lost.
        station_element: Element index, by station.
    """

    waits: FloatArray
    offered_loads: FloatArray
    service_times: FloatArray
    station_element: IntArray


def plan_control_queues(network: RoutedNetwork, queue_model: QueueModel) -> ControlQueueSpec:
    """Choose the control variate of each element of `network`, given its `queue_model`."""
    unlimited = np.full(len(network.loads), np.inf)
    fifo_elements = network.elements._replace(
        max_messages=unlimited,
        max_bytes=unlimited,
        discipline=np.full(len(unlimited), FIFO),
        loss_probability=np.zeros(len(unlimited)),
    )
    offered, control_model = solve_reduced_load_fixed_point(
        replace(network, elements=fifo_elements).thin_rates(np.ones(len(network.ingresses.rate)))
    )
    is_inexact = [
        arrivals.requires_dedicated_source or (network.is_multipath and arrivals.mean_length > 1)
        for arrivals in (traffic.arrivals for traffic in network.study.traffic)
    ]
    has_control_queue = (
        (offered.arrival_rates @ is_inexact == 0)
        & (control_model.relaxation_time.max(axis=1) <= 4 * queue_model.relaxation_time.max(axis=1))
        & (queue_model.blocking_probability.max(axis=1) < MAX_CONTROL_QUEUE_BLOCKING)
        & ~control_model.is_unstable
    )
    element = network.elements.list_station_elements()
    service_times = network.mean_service_times * (np.nan if network.can_drop.any() else 1)
    return ControlQueueSpec(
        waits=np.where(has_control_queue[:, None], control_model.mean_waits, np.nan)[element],
        offered_loads=np.where(has_control_queue, 0, offered.loads)[element],
        service_times=service_times[element],
        station_element=element,
    )


class ControlQueues:
    """The control queues of one run.

    Args:
        spec: Result of `plan_control_queues`.
        network: The network, compiled for the event engine.
        engine: The run, at time 0.
        stratum_index: Stratum, by demand.
    """

    def __init__(
        self,
        spec: ControlQueueSpec,
        network: CompiledNetwork,
        engine: EventEngine,
        stratum_index: IntArray,
    ) -> None:
        model = (network.edges, engine.stations.states.copy(), *network.traffic_class_table)
        routes = np.empty((_LANE_COUNT, len(spec.offered_loads)), np.uint32)
        cursors = np.empty(_LANE_COUNT, _CURSOR_DTYPE)
        self._arguments = (*model, spec.waits, spec.service_times, stratum_index, routes, cursors)

    def serve_arrivals(
        self, arrivals: RecordArray, control_variate: FloatArray, stratum_sums: FloatArray
    ) -> None:
        """Update `control_variate` by station, and `stratum_sums`, for the external `arrivals`."""
        _simulate_control_queues(arrivals, *self._arguments, control_variate, stratum_sums)


@jit_inline
def _trace_routes(
    arrivals: RecordArray,
    edges: RecordArray,
    stations: RecordArray,
    routes: IntArray,
    cursors: RecordArray,
) -> None:
    """Write each arrival's elements to its row of `routes`, in lockstep to overlap cache misses."""
    for lane, arrival in enumerate(arrivals):
        cursors[lane]["next_edge"] = arrival["edge"]
        cursors[lane]["next_hop_count"] = 1
        cursors[lane]["length"] = 0
    has_advanced = True
    while has_advanced:
        has_advanced = False
        for lane, arrival in enumerate(arrivals):
            cursor = cursors[lane]
            if cursor["next_hop_count"]:
                edge = edges[select_next_edge(edges, stations, cursor, arrival["id"])]
                routes[lane, cursor["length"]] = edge["element"]
                cursor["traffic"] = edge["traffic"]
                cursor["next_edge"] = edge["next_edge"]
                cursor["next_hop_count"] = edge["next_hop_count"]
                cursor["length"] += 1
                has_advanced = True


@jit_without_refcount
def _simulate_control_queues(
    arrivals: RecordArray,
    edges: RecordArray,
    control_queues: RecordArray,
    traffic_classes: RecordArray,
    sizes: RecordArray,
    control_waits: FloatArray,
    mean_service_times: FloatArray,
    stratum_index: IntArray,
    routes: IntArray,
    cursors: RecordArray,
    control_variate: FloatArray,
    stratum_sums: FloatArray,
) -> None:
    """Serve `arrivals` at the control queues, and update `control_variate` and `stratum_sums`."""
    for index, arrival in enumerate(arrivals):
        lane = index % _LANE_COUNT
        if not lane:
            group = arrivals[index : index + _LANE_COUNT]
            _trace_routes(group, edges, control_queues, routes, cursors)
        traffic = cursors[lane]["traffic"]
        traffic_class = traffic_classes[traffic]
        service_deviation = 0.0
        for element in routes[lane, : cursors[lane]["length"]]:
            queue = control_queues[element]
            counter = get_stream_counter(queue, arrival["id"])
            parameters = get_service_parameters(queue)
            service = draw_service_time(parameters, arrival["size"], traffic_class, sizes, counter)
            wait, queue["busy_until"] = serve_fifo(queue["busy_until"], arrival["time"], service)
            mean_wait = control_waits[element, traffic]
            control_variate[element] += service if np.isnan(mean_wait) else wait - mean_wait
            service_deviation += service - mean_service_times[element, traffic]
        if not np.isnan(service_deviation):
            stratum_sums[stratum_index[arrival["demand"]], 1] -= service_deviation
