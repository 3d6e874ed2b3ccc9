"""The generator of a node: it emits the messages of the node's sources in order of time."""

import numpy as np

from netstrata.common.jit import jit_inline
from netstrata.fullnet.windowed.state import WindowedState, select_edge
from netstrata.fullnet.windowed.turn_buffers import commit_message
from netstrata.kernels.sources import draw_next_message

MAX_GENERATED_COUNT = 4096  # per visit


@jit_inline
def _is_earlier(state: WindowedState, first: np.uint32, second: np.uint32) -> bool:
    return (state.sources[first]["time"], first) < (state.sources[second]["time"], second)


@jit_inline
def _sift_down(state: WindowedState, root: int, end: int) -> None:
    """Restore the heap in `source_heap[root:end]` after the time of its root has increased."""
    heap = state.source_heap
    source = heap[root]
    parent = root
    while 2 * parent - root + 1 < end:
        left = 2 * parent - root + 1
        is_right = left + 1 < end and _is_earlier(state, heap[left + 1], heap[left])
        child = left + is_right
        if _is_earlier(state, source, heap[child]):
            break
        heap[parent] = heap[child]
        parent = child
    heap[parent] = source


@jit_inline
def generate_messages(state: WindowedState, process: np.void, horizon: float) -> float:
    """Emit the messages of `process` before `horizon` (s), and return the time of its next one."""
    root = int(np.int64(process["first_input"]))
    end = int(np.int64(process["input_end"]))
    for _ in range(MAX_GENERATED_COUNT):
        index = state.source_heap[root]
        source = state.sources[index]
        if source["time"] >= horizon:
            break
        message_id = state.next_message_ids[index]
        state.next_message_ids[index] += np.uint64(1)
        demand = np.uint32(state.flow_demands[source["flow"]])
        first_edge = np.uint32(state.first_edges[demand]) if len(state.first_edges) else demand
        edge = select_edge(state, first_edge, message_id, len(state.fanouts) > 0)
        turn = state.turns[state.ingresses[edge["ingress"]]["turn"]]
        message = state.pool[turn["tail"]]
        message["time"] = message["creation_time"] = source["time"]
        message["id"] = message_id
        message["size"] = source["size"]
        message["demand"] = demand
        message["propagation"] = message["service_time"] = 0
        message["ingress"] = edge["ingress"]
        message["next_edge"] = edge["next_edge"]
        commit_message(turn, turn["tail"], state.pool, state.control[0], state.output_capacities)
        draw_next_message(source, state.flows, state.traffic_classes, state.sizes)
        if end > root + 1:
            _sift_down(state, root, end)
    return state.sources[state.source_heap[root]]["time"]
