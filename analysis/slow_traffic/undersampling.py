"""Find the traffic that a run of a given length would miss: slow sources and rare large batches.

A run's own variance estimate cannot reveal an event that the run did not contain, so the test is
analytic. A batch is a burst, or a single message.
"""

from typing import NamedTuple

import numpy as np

from netstrata.analysis.calibration_constants import (
    MAX_RARE_BATCH_FRACTION,
    MIN_OBSERVED_EVENTS,
    MIN_RARE_BATCH_SIZE_RATIO,
    MIN_RARE_DELAY_FRACTION,
    MIN_RUN_CORRELATION_TIMES,
    MIN_SLOW_LOAD_CHANGE,
    RARE_BATCH_MAX_RELATIVE_ERROR,
)
from netstrata.common.arrays import FloatArray
from netstrata.common.numerics import divide_safely
from netstrata.network.routed_network import RoutedNetwork
from netstrata.network.study import Study

_MIN_IDLE_FRACTION = 0.05  # keeps the sensitivity of an overloaded element finite
_PEAK_NORM_ORDER = 8  # the p-norm of an element's source rates approximates their maximum


class UndersampledTraffic(NamedTuple):
    """The traffic that a run would miss. Traffic classes are indices in `Study.traffic`.

    Attributes:
        slow_classes: The classes whose sources change their rate too few times.
        burst_classes: The classes whose bursts are too long and too few.
        rare_sizes: By class, the indices in `SizeDistribution.bytes` of its rare large sizes.
    """

    slow_classes: list[int]
    burst_classes: list[int]
    rare_sizes: dict[int, list[int]]

    @property
    def is_empty(self) -> bool:
        return not any(self)

    def format_sources(self, study: Study) -> str:
        """Name the sources for a note, as in "the on-off periods of traffic class 'backup'"."""
        parts = [("on-off periods", index) for index in self.slow_classes]
        parts += [("long bursts", index) for index in self.burst_classes]
        for index, entries in self.rare_sizes.items():
            size = max(study.traffic[index].size.bytes[entry] for entry in entries)
            parts.append((f"rare {size:,.0f}-byte packets", index))
        return " and ".join(
            f"the {kind} of traffic class '{study.traffic[index].name}'" for kind, index in parts
        )


def find_undersampled_traffic(network: RoutedNetwork, duration: float) -> UndersampledTraffic:
    """Find the traffic of `network` that affects delay but is too rare in `duration` seconds."""
    idle_fraction = np.maximum(1 - network.loads, _MIN_IDLE_FRACTION)
    burst_classes = []
    rare_sizes: dict[int, list[int]] = {}
    for traffic_index, entry in _find_rare_batches(network, duration, idle_fraction):
        if network.study.traffic[traffic_index].arrivals.mean_length > 1:
            burst_classes.append(traffic_index)
        else:
            rare_sizes.setdefault(traffic_index, []).append(entry)
    slow_classes = _find_slow_classes(network, duration, idle_fraction)
    return UndersampledTraffic(slow_classes, burst_classes, rare_sizes)


def _find_slow_classes(
    network: RoutedNetwork, duration: float, idle_fraction: FloatArray
) -> list[int]:
    processes = [traffic.arrivals for traffic in network.study.traffic]
    modulations = [
        approximate(**process.parameters)
        if (approximate := process.model.approximate_modulation)
        else (0.0, 0.0)
        for process in processes
    ]
    off_on_ratio, correlation_time = np.array(modulations).T
    if not off_on_ratio.any():
        return []

    def sum_rate_powers(order: int) -> FloatArray:
        admission = np.ones(len(network.ingresses.rate))
        rates = network.propagate_to_ingresses(network.demand_rate**order, admission, order)
        return network.sum_by_element(rates)

    # By element and class: the load changes, relative to the idle fraction.
    sensitivity = network.mean_service_times / idle_fraction[:, None]
    max_rate = sum_rate_powers(_PEAK_NORM_ORDER) ** (1 / _PEAK_NORM_ORDER)
    squared_rates = sum_rate_powers(2)
    peak_change = sensitivity * max_rate * off_on_ratio
    rms_change = sensitivity * np.sqrt(squared_rates * off_on_ratio)
    is_significant = np.maximum(peak_change, rms_change) > MIN_SLOW_LOAD_CHANGE

    cycle_time = divide_safely(correlation_time * (1 + off_on_ratio) ** 2, off_on_ratio)
    source_count = divide_safely(squared_rates, max_rate**2)
    is_missed = source_count * duration < MIN_OBSERVED_EVENTS * cycle_time
    is_missed |= duration < MIN_RUN_CORRELATION_TIMES * correlation_time
    return np.flatnonzero((is_significant & is_missed).any(axis=0)).tolist()


def _find_rare_batches(
    network: RoutedNetwork, duration: float, idle_fraction: FloatArray
) -> list[tuple[int, int]]:
    """List the (traffic class, size index) pairs that are rare and significant at some link."""
    keys, columns = _tabulate_batches(network.study)
    size, squared_size, batches_per_message = columns
    links = np.flatnonzero(network.loads[: network.link_count] > 0)
    message_rates = network.arrival_rates[links]
    total_rate = message_rates.sum(axis=1, keepdims=True)
    batch_rates = message_rates[:, [traffic for traffic, _ in keys]] * batches_per_message
    seconds_per_byte = network.elements.seconds_per_byte[links, None]
    # The terms of the Pollaczek-Khinchine formula.
    waits = batch_rates * squared_size * seconds_per_byte**2 / (2 * idle_fraction[links, None])

    def sum_from_size(values: FloatArray, min_size: FloatArray) -> FloatArray:
        order = np.argsort(size)
        tail_sums = np.cumsum(values[:, order[::-1]], axis=1)[:, ::-1]
        return tail_sums[:, np.searchsorted(size[order], min_size)]

    # Similar and larger batches of all classes are pooled, since they sample the same effect.
    pooled_rate = sum_from_size(batch_rates, size / 2)
    pooled_wait = sum_from_size(waits, size / 2)
    service_time = network.loads[links, None] / total_rate
    # A still larger batch is removed first, so it must not mask this one.
    smaller_wait = waits.sum(axis=1, keepdims=True) - pooled_wait
    delay_fraction = pooled_wait / (pooled_wait + np.maximum(smaller_wait, 0) + service_time)
    required_count = MIN_OBSERVED_EVENTS + (delay_fraction / RARE_BATCH_MAX_RELATIVE_ERROR) ** 2
    is_rare = (
        (batch_rates > 0)
        & (pooled_rate < MAX_RARE_BATCH_FRACTION * total_rate)
        & (size * seconds_per_byte > MIN_RARE_BATCH_SIZE_RATIO * service_time)
        & (delay_fraction > MIN_RARE_DELAY_FRACTION)
        & (pooled_rate * duration < required_count)
    )
    return [keys[column] for column in np.flatnonzero(is_rare.any(axis=0))]


def _tabulate_batches(study: Study) -> tuple[list[tuple[int, int]], FloatArray]:
    """Return the batch types, and their mean bytes, mean squared bytes and count per message."""
    keys = []
    rows = []
    for index, traffic in enumerate(study.traffic):
        sizes = traffic.size
        length = traffic.arrivals.mean_length
        if length > 1 or sizes.kind == "exponential":
            mean = sizes.compute_moment(1)
            second_moment = length * (sizes.compute_moment(2) + 2 * (length - 1) * mean**2)
            keys.append((index, 0))
            rows.append((length * mean, second_moment, 1 / length))
        else:
            keys += [(index, entry) for entry in range(len(sizes.bytes))]
            rows += [(x, x**2, p) for x, p in zip(sizes.bytes, sizes.weights, strict=True)]
    return keys, np.array(rows).T
