"""The specification of a channel: one route, its upstream queues and their traffic.

A specification is self-contained, and small enough to send to a worker.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from netstrata.analysis.calibration_constants import (
    MAX_PRUNED_DELAY_FRACTION,
    MIN_FINITE_BUFFER_IDLE_FRACTION,
    MIN_PRUNED_RATE_RATIO,
    PROBE_UTILIZATION,
)
from netstrata.analysis.queueing.queue_model import QueueModel
from netstrata.background.cross_traffic import (
    CrossTraffic,
    CrossTrafficKey,
    average_upstream_covariates,
    build_poisson_cross_traffic,
    compute_station_rates,
    find_cross_traffic,
    subtract_probe_rate,
)
from netstrata.background.entry_points import EntryPoints, build_entry_points
from netstrata.common.arrays import BoolArray, FloatArray, IntArray
from netstrata.network.ingresses import NO_PREVIOUS_ELEMENT
from netstrata.network.routed_network import RoutedNetwork

type BackgroundModel = Literal["feeders", "poisson"]


@dataclass(frozen=True, eq=False)
class ChannelSpec:
    """The input of a channel simulation. Times are analytic estimates, in seconds.

    Attributes:
        stations: The route's elements in order, with their arrival rates in this channel.
        upstream_covariates: Mean upstream covariates of the probes' traffic class, by station.
        entry_points: The sources of all messages, and their upstream queues.
        probe_traffic_class: Traffic class of the probes, the measured messages of the route.
        probe_rate: Probes per second.
        resample_sizes: Whether each link draws a new size for a message.
        mean_size: Mean message size over the network, in bytes.
        min_delay: Sum of the minimum service times.
        analytic_delay: Mean waiting plus service time over the route.
        mean_relaxation_time: Sum of the stations' relaxation times, weighted by wait fraction.
        max_relaxation_time: Maximum over the stations and upstream queues.
        fill_time: Maximum buffer fill time, plus `analytic_delay`.
    """

    stations: QueueModel
    upstream_covariates: FloatArray
    entry_points: EntryPoints
    probe_traffic_class: int
    probe_rate: float
    resample_sizes: bool
    mean_size: float
    min_delay: float
    analytic_delay: float
    mean_relaxation_time: float
    max_relaxation_time: float
    fill_time: float

    @cached_property
    def hop_rate(self) -> float:
        """Message-hops per second of simulated time."""
        return float(self.stations.arrival_rates.sum() + self.entry_points.upstream_rate)

    @cached_property
    def has_dedicated_sources(self) -> bool:
        return bool(self.entry_points.flows["is_dedicated"].any())


def build_channel_spec(
    network: RoutedNetwork,
    queue_model: QueueModel,
    demand: int,
    ingresses: IntArray,
    background: BackgroundModel,
    resample_sizes: bool,
) -> ChannelSpec:
    """Build the channel of one route of a demand.

    Args:
        network: The routed network.
        queue_model: The analytic model of all its elements.
        demand: Index of the demand.
        ingresses: Ingress indices of the route, in order.
        background: "feeders" for routed cross traffic that passes its upstream queues, or
            "poisson" for independent one-hop cross traffic at each station.
        resample_sizes: Whether each link draws a new size for a message.
    """
    path = network.ingresses.element[ingresses]
    traffic = int(network.ingresses.traffic[ingresses[0]])
    build_flows = find_cross_traffic if background == "feeders" else build_poisson_cross_traffic
    flows = build_flows(network, path)

    # Other demands that start at the first station and traverse the whole path are also probes,
    # except with dedicated sources, where a message's delay depends on its demand's rate.
    probe_key = CrossTrafficKey(0, NO_PREVIOUS_ELEMENT, len(path) - 1, traffic)
    base_rate = flows[probe_key]
    demand_rate = network.demand_rate[demand]
    if network.study.traffic[traffic].arrivals.requires_dedicated_source:
        base_rate = min(base_rate, demand_rate)
    flows[probe_key] -= base_rate
    probe_rate = max(base_rate, _compute_target_probe_rate(network, queue_model, path, traffic))
    subtract_probe_rate(flows, len(path), traffic, probe_rate - base_rate)

    waits = queue_model.mean_waits[path, traffic]
    delay = (waits + network.mean_service_times[path, traffic]).sum()
    wait_fractions = waits / delay
    is_pruned = _select_pruned_stations(wait_fractions, network.arrival_rates[path].sum(axis=1))
    retained: CrossTraffic = defaultdict(
        float, {key: rate for key, rate in flows.items() if rate > 0}
    )
    if is_pruned.any():
        for key in [key for key in retained if is_pruned[key.entry_hop : key.exit_hop + 1].all()]:
            del retained[key]
    entry_points = build_entry_points(
        queue_model, path, retained, wait_fractions, probe_key, probe_rate, demand_rate
    )

    retained[probe_key] += probe_rate
    is_lossless = is_pruned[:, None] | queue_model.elements.retry[path, None]
    admission = np.where(is_lossless, 1, 1 - queue_model.blocking_probability[path])
    admission = admission * (1 - queue_model.elements.loss_probability[path, None])
    service_times = network.mean_service_times[:, traffic]
    relaxation_times = queue_model.relaxation_time[path]
    return ChannelSpec(
        stations=queue_model.select_elements(path, compute_station_rates(retained, admission)),
        upstream_covariates=average_upstream_covariates(retained, path, service_times, traffic),
        entry_points=entry_points,
        probe_traffic_class=traffic,
        probe_rate=probe_rate,
        resample_sizes=resample_sizes,
        mean_size=network.mean_size,
        min_delay=queue_model.min_service_times[path, traffic].sum(),
        analytic_delay=delay,
        mean_relaxation_time=wait_fractions @ relaxation_times[:, traffic],
        max_relaxation_time=max(relaxation_times.max(), entry_points.relaxation_time),
        fill_time=max(queue_model.buffer_fill_time[path].max(), entry_points.fill_time) + delay,
    )


def _compute_target_probe_rate(
    network: RoutedNetwork, queue_model: QueueModel, path: IntArray, traffic: int
) -> float:
    """Compute the rate at which probes use PROBE_UTILIZATION of the slowest element's time.

    The rate is bounded so that added probes use at most that fraction of any element's idle time.
    """
    service_times = network.mean_service_times[path, traffic]
    min_idle = MIN_FINITE_BUFFER_IDLE_FRACTION * queue_model.elements.has_finite_buffer[path]
    idle = np.maximum(1 - queue_model.loads[path], min_idle)
    max_rates = network.arrival_rates[path, traffic] + PROBE_UTILIZATION * idle / service_times
    return min(PROBE_UTILIZATION / service_times.max(), max_rates.min())


def _select_pruned_stations(wait_fractions: FloatArray, rates: FloatArray) -> BoolArray:
    """Select stations with high rates and negligible waits, whose cross traffic is omitted."""
    min_rate = MIN_PRUNED_RATE_RATIO * rates[wait_fractions.argmax()]
    indices: IntArray = np.flatnonzero(rates > min_rate)
    indices = indices[np.argsort(wait_fractions[indices] / rates[indices], kind="stable")]
    is_pruned = np.zeros(len(rates), bool)
    is_pruned[indices[np.cumsum(wait_fractions[indices]) <= MAX_PRUNED_DELAY_FRACTION]] = True
    return is_pruned
