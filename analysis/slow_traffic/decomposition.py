"""Split a study's traffic into the part that a run samples and the part that it would miss."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from netstrata.analysis.calibration_constants import (
    CAPPED_BUFFER_MESSAGES,
    MIN_CAPPED_LOAD,
)
from netstrata.analysis.slow_traffic.undersampling import UndersampledTraffic
from netstrata.common.arrays import BoolArray, FloatArray
from netstrata.network.routed_network import RoutedNetwork, route_study
from netstrata.network.study import ArrivalProcess, Buffers, SizeDistribution, Study

# A demand that sends nothing in a state stays at this load, so that all states have the same rows.
_INACTIVE_LOAD = 1e-6
# A class with only rare sizes is represented by messages of this fraction of its mean size.
_PLACEHOLDER_SIZE_FRACTION = 1e-3


@dataclass(frozen=True, eq=False)
class TrafficDecomposition:
    """The common and the undersampled traffic. Arrays are by demand, rates in messages/s.

    Attributes:
        original: The routed study.
        common: The same routes, with no rare sizes, long bursts or slow on-off periods.
        mean_rate: The long-run rate of the messages of common size.
        mean_on: The mean on-period of a slow source, in seconds; otherwise infinite.
        mean_off: Its mean off-period, in seconds; otherwise 0.
        burst_length: The mean messages per burst where bursts are long; otherwise 0.
        rare_rate: The rate of the messages of rare size.
        rare_sizes: Their distribution, by traffic class.
    """

    original: RoutedNetwork
    common: RoutedNetwork
    mean_rate: FloatArray
    mean_on: FloatArray
    mean_off: FloatArray
    burst_length: FloatArray
    rare_rate: FloatArray
    rare_sizes: dict[int, SizeDistribution]

    @property
    def is_slow(self) -> BoolArray:
        return self.mean_off > 0

    @cached_property
    def on_probability(self) -> FloatArray:
        return 1 / (1 + self.mean_off / self.mean_on)

    @cached_property
    def on_rate(self) -> FloatArray:
        """The rate while on, without long bursts."""
        return self.mean_rate / self.on_probability * (self.burst_length == 0)

    def build_conditional_network(self, is_on: BoolArray) -> tuple[RoutedNetwork, BoolArray]:
        """Route the common traffic, given whether each demand `is_on`.

        An overloaded element gets a short buffer, which saturates its output at a low cost.

        Returns:
            The network, and whether each element's buffer was shortened.
        """
        common = self.common
        inactive_rate = _INACTIVE_LOAD / common.sum_along_paths(common.ingress_service_times)
        rate = np.where(is_on & (self.on_rate > 0), self.on_rate, inactive_rate)
        study = _set_message_rates(common.study, rate)
        network = route_study(study)
        elements = network.elements
        max_messages = CAPPED_BUFFER_MESSAGES * max(
            2 * each.arrivals.mean_length - 1 for each in study.traffic
        )
        max_bytes = max_messages * max(
            each.size.compute_moment(2) / each.size.compute_moment(1) for each in study.traffic
        )
        counts_bytes = np.isfinite(elements.max_bytes)
        is_long = np.where(
            counts_bytes, elements.max_bytes > max_bytes, elements.max_messages > max_messages
        )
        is_capped = is_long & (network.loads > MIN_CAPPED_LOAD)
        if not is_capped.any():
            return network, is_capped
        columns = (
            np.where(is_capped & ~counts_bytes, np.ceil(max_messages), elements.max_messages),
            np.where(is_capped & counts_bytes, max_bytes, elements.max_bytes),
            elements.overflow_policy,
        )
        count = network.link_count
        links = replace(study.links, buffers=Buffers(*(column[:count] for column in columns)))
        nodes = replace(study.nodes, buffers=Buffers(*(column[count:] for column in columns)))
        return route_study(replace(study, links=links, nodes=nodes)), is_capped


def decompose_traffic(network: RoutedNetwork, missed: UndersampledTraffic) -> TrafficDecomposition:
    """Separate the `missed` traffic of the offered `network`. Its slow classes must be on-off."""
    study = network.study
    traffic = list(study.traffic)
    mean_on = np.full(len(traffic), np.inf)
    mean_off, burst_length, rare_fraction = np.zeros((3, len(traffic)))
    rare_sizes = {}
    for index in missed.slow_classes:
        mean_on[index] = traffic[index].arrivals.parameters["mean_on"]
        mean_off[index] = traffic[index].arrivals.parameters["mean_off"]
        traffic[index] = replace(traffic[index], arrivals=ArrivalProcess("periodic"))
    for index in missed.burst_classes:
        burst_length[index] = traffic[index].arrivals.mean_length
        traffic[index] = replace(traffic[index], arrivals=ArrivalProcess())
    for index, entries in missed.rare_sizes.items():
        sizes = traffic[index].size
        is_rare = np.isin(np.arange(len(sizes.bytes)), entries)
        rare_sizes[index] = _select_sizes(sizes, is_rare)
        if np.array(sizes.weights)[~is_rare].any():
            rare_fraction[index] = np.dot(sizes.weights, is_rare)
            traffic[index] = replace(traffic[index], size=_select_sizes(sizes, ~is_rare))
        else:
            rare_fraction[index] = 1
            size = _PLACEHOLDER_SIZE_FRACTION * sizes.compute_moment(1)
            placeholder = SizeDistribution("fixed", (size,))
            traffic[index] = replace(traffic[index], size=placeholder, arrivals=ArrivalProcess())
    classes = study.demands.traffic
    common_study = replace(study, traffic=tuple(traffic))
    return TrafficDecomposition(
        original=network,
        common=route_study(_set_message_rates(common_study, network.demand_rate)),
        mean_rate=network.demand_rate * (1 - rare_fraction[classes]),
        mean_on=mean_on[classes],
        mean_off=mean_off[classes],
        burst_length=burst_length[classes],
        rare_rate=network.demand_rate * rare_fraction[classes],
        rare_sizes=rare_sizes,
    )


def _select_sizes(sizes: SizeDistribution, is_selected: BoolArray) -> SizeDistribution:
    weights = np.array(sizes.weights)[is_selected]
    return SizeDistribution(
        "fixed" if sizes.kind == "table" and len(weights) == 1 else sizes.kind,
        tuple(np.array(sizes.bytes)[is_selected].tolist()),
        tuple((weights / weights.sum()).tolist()),
    )


def _set_message_rates(study: Study, rate: FloatArray) -> Study:
    mean_bits = np.array([8 * traffic.size.compute_moment(1) for traffic in study.traffic])
    demands = replace(study.demands, rate=rate * mean_bits[study.demands.traffic])
    return replace(study, demands=demands)
