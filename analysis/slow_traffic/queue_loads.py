"""The load that each ingress's queue competes with, for many sets of rates at once."""

import numpy as np
from scipy import sparse

from netstrata.common.arrays import FloatArray
from netstrata.network.routed_network import RoutedNetwork
from netstrata.network.study import PRIORITY

# Nearer to a load of 1, a slow state ends before its wait converges.
_MIN_DRIFT = 0.01
_OVERLOAD_SLOPE = 10  # in service times per unit of load


class QueueLoads:
    """Maps arrival rates by ingress, in messages/s on the last axis, to the loads of `network`."""

    def __init__(self, network: RoutedNetwork) -> None:
        elements = network.elements
        element, traffic = network.ingresses.element_class_index
        priorities = np.array([each.priority for each in network.study.traffic])
        priority = priorities[traffic] * elements.has_multiple_queues[element]
        _, first, queue = np.unique(
            np.column_stack([element, priority]), axis=0, return_index=True, return_inverse=True
        )
        work = network.ingress_service_times / elements.member_count[element]
        self._to_queues = sparse.csr_array((work, (np.arange(len(queue)), queue)))
        self._queue = queue
        self._service_times = network.ingress_service_times
        queues = np.arange(len(first))
        membership = sparse.csr_array((np.ones(len(first)), (queues, element[first])))
        self._same_element = membership @ membership.T
        self._same_or_higher = sparse.triu(self._same_element, format="csr")
        weights = elements.queue_weights[element[first], traffic[first]]
        self._guaranteed_share = weights / (self._same_element @ weights)
        self._is_priority = elements.discipline[element[first]] == PRIORITY

    def compute_loads(self, rates: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return each ingress's element load, and its queue's, which is over 1 in overload."""
        own = rates @ self._to_queues
        total = own @ self._same_element
        shared = np.minimum(total, own / self._guaranteed_share)
        effective = np.where(self._is_priority, own @ self._same_or_higher, shared)
        return total[..., self._queue], effective[..., self._queue]

    def approximate_waits(self, element_load: FloatArray, queue_load: FloatArray) -> FloatArray:
        """Return M/D/1 waits in seconds, continued so that they increase with any load.

        Beyond its peak at a load of 1, the excess of a wait over the fluid limit decreases again.
        The result accumulates the absolute changes, so that it distinguishes the two sides.
        """
        excess = np.minimum(element_load, 1) / (2 * np.maximum(np.abs(1 - queue_load), _MIN_DRIFT))
        overloaded = 1 / _MIN_DRIFT - excess + _OVERLOAD_SLOPE * (queue_load - 1)
        return self._service_times * np.where(queue_load > 1, overloaded, excess)
