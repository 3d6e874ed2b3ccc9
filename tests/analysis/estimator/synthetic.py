"""Estimator inputs drawn from exact M/M/1 distributions, with no simulation.

The network has disjoint links with one demand each. At utilization rho and mean service time s,
a packet's delay net of propagation is exponential with mean s / (1 - rho).
"""

from typing import NamedTuple

import numpy as np

import netstrata
from netstrata.analysis.estimator.means import StratifiedMeanEstimator
from netstrata.analysis.estimator.observations import CHANNEL_HISTOGRAM_BITS, ChannelSample
from netstrata.analysis.estimator.path_model import PathModel
from netstrata.analysis.estimator.route_mixtures import (
    FirstPhaseSample,
    RouteMixtures,
    build_domain_mixtures,
)
from netstrata.analysis.estimator.upstream_covariates import compute_upstream_covariates
from netstrata.analysis.output.domains import Domains
from netstrata.analysis.output.run_statistics import ChannelStatistics, PilotStatistics
from netstrata.analysis.queueing.queue_model import QueueModel
from netstrata.analysis.queueing.reduced_load import solve_reduced_load_fixed_point
from netstrata.common.arrays import FloatArray, IntArray
from netstrata.network.routed_network import RoutedNetwork, route_study

SERVICE_TIME = 1e-3
BATCH_COUNT = 32
HISTOGRAM_FLOOR = SERVICE_TIME / 64
OCTAVE_COUNT = 14


class Scenario(NamedTuple):
    network: RoutedNetwork
    queue_model: QueueModel
    domains: Domains
    utilizations: FloatArray
    mean_delays: FloatArray  # exact, net of propagation


class FittedEstimator(NamedTuple):
    model: PathModel
    domain_mixtures: RouteMixtures
    estimator: StratifiedMeanEstimator


def build_scenario(utilizations: FloatArray, stratum_index: IntArray, propagation=0.0) -> Scenario:
    links = []
    demands = []
    for index, delay in enumerate(np.broadcast_to(propagation, len(utilizations))):
        endpoints = {"source": f"source{index}", "target": f"target{index}"}
        links.append(endpoints | {"capacity": 8e6, "delay": float(delay)})
        demands.append(endpoints | {"rate": 8e6 * float(utilizations[index])})
    study = netstrata.load({"links": links, "demands": demands}, size="exponential:1000")
    network, queue_model = solve_reduced_load_fixed_point(route_study(study))
    stratum_traffic_class = np.zeros(stratum_index.max() + 1, int)
    domains = Domains(
        stratum_index, stratum_traffic_class, network.demand_rate, True, np.ones(len(links))
    )
    return Scenario(network, queue_model, domains, utilizations, SERVICE_TIME / (1 - utilizations))


def draw_packets(rng, utilization: float, packet_count: int) -> tuple[FloatArray, FloatArray]:
    """Return independent waits and delays, with a row per batch."""
    shape = (BATCH_COUNT, packet_count // BATCH_COUNT)
    is_queued = rng.random(shape) < utilization
    waits = is_queued * rng.exponential(SERVICE_TIME / (1 - utilization), shape)
    return waits, waits + rng.exponential(SERVICE_TIME, shape)


def build_tallies(waits: FloatArray) -> FloatArray:
    """By batch: the packet count, three power sums, the count of positive waits, and no loss."""
    columns = [np.ones_like(waits), waits, waits**2, waits**2 * waits, waits > 0]
    columns += [0 * waits] * 2
    return np.column_stack([column.sum(axis=1) for column in columns])


def build_sample(
    scenario: Scenario, demand: int, waits: FloatArray, delays: FloatArray
) -> ChannelSample:
    octave_starts = 2.0 ** np.arange(OCTAVE_COUNT)
    bin_edges = np.outer(
        octave_starts, 1 + np.arange(2**CHANNEL_HISTOGRAM_BITS) / 2**CHANNEL_HISTOGRAM_BITS
    ).ravel()
    bin_indices = np.searchsorted(bin_edges[1:], delays / HISTOGRAM_FLOOR, side="right")
    histogram = np.array([np.bincount(row, minlength=len(bin_edges)) for row in bin_indices])
    sums = np.column_stack([waits.sum(axis=1), delays.sum(axis=1), (delays**2).sum(axis=1)])
    duration = waits.size / scenario.network.demand_rate[demand]
    tallies = build_tallies(waits)[:, None]
    losses = np.zeros(BATCH_COUNT)
    statistics = ChannelStatistics(
        sums, histogram, losses, tallies, HISTOGRAM_FLOOR, duration, waits.size
    )
    ingresses = scenario.network.get_first_route_ingresses(demand)
    elements = scenario.network.ingresses.element[ingresses]
    stations = scenario.queue_model.select_elements(
        elements, scenario.queue_model.arrival_rates[elements]
    )
    first_hop_covariates = compute_upstream_covariates(
        np.zeros(1, int), np.full(1, SERVICE_TIME), np.zeros(1)
    ).T
    return ChannelSample(ingresses, stations, first_hop_covariates, 0, statistics)


def draw_samples(
    rng, scenario: Scenario, packet_count: int, wait_factor=1.0
) -> list[ChannelSample]:
    """Return a channel sample per demand, whose waits are `wait_factor` times those of M/M/1."""
    samples = []
    for demand, utilization in enumerate(scenario.utilizations):
        waits, delays = draw_packets(rng, utilization, packet_count)
        extra_waits = (wait_factor - 1) * waits
        samples.append(build_sample(scenario, demand, waits + extra_waits, delays + extra_waits))
    return samples


def draw_pilot(rng, scenario: Scenario, duration: float, delay_factors=1.0) -> PilotStatistics:
    """`delay_factors` scales each demand's delays but not its waits, which is model error."""
    network = scenario.network
    demand_count = len(scenario.utilizations)
    tallies = np.zeros((BATCH_COUNT, len(network.ingresses.rate), 7))
    stratum_sums = np.zeros((BATCH_COUNT, scenario.domains.stratum_count, 2))
    demand_sums = np.zeros((demand_count, 3))
    for demand, factor in enumerate(np.broadcast_to(delay_factors, demand_count)):
        packet_count = int(duration * network.demand_rate[demand])
        waits, delays = draw_packets(rng, scenario.utilizations[demand], packet_count)
        tallies[:, network.get_first_route_ingresses(demand)[0]] = build_tallies(waits)
        sums = np.column_stack([np.full(BATCH_COUNT, delays.shape[1]), factor * delays.sum(axis=1)])
        stratum_sums[:, scenario.domains.stratum_index[demand]] += sums
        demand_sums[demand, :2] = sums.sum(axis=0)
    controls = np.zeros((BATCH_COUNT, len(network.loads)))
    packet_count = int(demand_sums[:, 0].sum())
    return PilotStatistics(tallies, controls, stratum_sums, demand_sums, duration, packet_count)


def fit_estimator(scenario: Scenario, samples: list[ChannelSample], pilot=None) -> FittedEstimator:
    network = scenario.network
    demands = np.arange(len(samples))
    routes = network.expand_routes(demands)
    samples_by_key = dict(zip(routes.key.tolist(), samples, strict=True))
    model = PathModel(network, scenario.queue_model, scenario.domains, pilot, samples_by_key, False)
    first_phase_sample = FirstPhaseSample(demands, np.ones(len(demands)))
    domain_mixtures = build_domain_mixtures(
        model, model.domains, first_phase_sample, model.compute_path_properties(routes)
    )
    return FittedEstimator(model, domain_mixtures, StratifiedMeanEstimator(model, domain_mixtures))


def compute_domain_means(scenario: Scenario, values: FloatArray) -> FloatArray:
    """Packet-weighted means of `values`: for each stratum, the traffic class and the network."""
    stratum_index = scenario.domains.stratum_index
    weights = scenario.utilizations
    stratum_means = np.bincount(stratum_index, weights * values) / np.bincount(
        stratum_index, weights
    )
    return np.append(stratum_means, [np.average(values, weights=weights)] * 2)
