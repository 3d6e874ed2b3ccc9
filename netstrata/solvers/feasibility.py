"""Checks that a routed study has a steady state, and that a run can reach it."""

import numpy as np

from netstrata.analysis.queueing.queue_model import QueueModel
from netstrata.common.arrays import FloatArray
from netstrata.common.errors import InputError
from netstrata.fullnet.compiled_network import MAX_IN_FLIGHT_COUNT, MAX_RUN_DELAYS
from netstrata.network.routed_network import RoutedNetwork

_MAX_LISTED_ELEMENTS = 8
_MAX_PEAK_LOAD = 1e9
# Filling a buffer may take this many message-hops, whatever the budget.
_MIN_FILL_BUDGET = 1e7
# The message-hops that a run must reach before its timestamps lose their resolution.
_MIN_RUN_HOPS = 4000


def require_load_in_range(network: RoutedNetwork) -> None:
    """Raise InputError if the offered peak load of `network` can only be a unit error."""
    if network.loads.max() > _MAX_PEAK_LOAD:
        raise InputError(
            f"{network.study.name}: {network.get_element_name(int(network.loads.argmax()))} has a "
            f"load of {network.loads.max():.3g}, over the limit of {_MAX_PEAK_LOAD:g}. "
            "Check the units of rates and capacities."
        )


def require_stable(network: RoutedNetwork, queue_model: QueueModel) -> None:
    """Raise InputError if an unlimited queue of `network` is overloaded in `queue_model`."""
    loads = queue_model.loads
    unstable = sorted(np.flatnonzero(queue_model.is_unstable).tolist(), key=lambda i: -loads[i])
    if not unstable:
        return
    lines = [
        f"  {network.get_element_name(element)}: utilization {loads[element]:.1%}"
        for element in unstable[:_MAX_LISTED_ELEMENTS]
    ]
    if len(unstable) > len(lines):
        lines.append(f"  and {len(unstable) - len(lines)} more")
    raise InputError(
        f"{network.study.name} has no steady state. These queues grow without bound:\n"
        + "\n".join(lines)
        + "\nRaise their capacity, give them a `buffer`, or scale the demands with `load=0.8`."
    )


def require_short_transient(
    network: RoutedNetwork, queue_model: QueueModel, max_work: float
) -> None:
    """Raise InputError if an overloaded buffer takes too much of the budget to fill.

    Args:
        network: The routed study.
        queue_model: The queues of its elements.
        max_work: The budget in message-hops.
    """
    element = int(queue_model.buffer_fill_time.argmax())
    work = queue_model.buffer_fill_time[element] * network.ingresses.rate.sum()
    if work > max(max_work / 4, _MIN_FILL_BUDGET):
        raise InputError(
            f"{network.study.name}: {network.get_element_name(element)} is overloaded, and its "
            f"buffer takes {work:.1e} packet-hops to fill. Reduce the buffer, or set "
            f"`max_work={20 * work:.0e}`."
        )


def require_backlog_in_memory(network: RoutedNetwork, queue_model: QueueModel) -> None:
    """Raise InputError if `network` queues more messages, by `queue_model`, than a run holds."""
    admitted_rates = network.arrival_rates * (1 - queue_model.blocking_probability)
    backlog = (admitted_rates * queue_model.mean_waits).sum(axis=1)
    if backlog.sum() > MAX_IN_FLIGHT_COUNT / 2:
        raise InputError(
            f"{network.study.name}: about {backlog.max():.1e} packets would wait at "
            f"{network.get_element_name(int(backlog.argmax()))}, and a run queues at most "
            f"{MAX_IN_FLIGHT_COUNT / 2:.0e}. Reduce its utilization or its buffer."
        )


def require_time_resolution(network: RoutedNetwork, mean_delays: FloatArray) -> None:
    """Raise InputError if timestamps cannot resolve the `mean_delays` of `network`, in seconds."""
    hop_interval = 1 / network.ingresses.rate.sum()
    if MAX_RUN_DELAYS * mean_delays.min() < _MIN_RUN_HOPS * hop_interval:
        raise InputError(
            f"{network.study.name}: the shortest mean path delay, {mean_delays.min():.3g} s, is "
            f"below {_MIN_RUN_HOPS / MAX_RUN_DELAYS:g} of the {hop_interval:.3g} s between "
            f"packet-hops, so timestamps cannot resolve it (the peak load is "
            f"{network.loads.max():.3g}). Check the units of rates and capacities."
        )
