"""The statistics that a whole-network simulation records, and their binning and weights."""

from dataclasses import dataclass

import numpy as np

from netstrata.analysis.output.domains import MIN_DELIVERED_FRACTION, Domains
from netstrata.analysis.output.histograms import choose_histogram_range
from netstrata.analysis.queueing.effective_bandwidth import SizeTables
from netstrata.analysis.queueing.loss_bounds import bound_overflow_losses
from netstrata.analysis.queueing.path_delays import compute_burst_factor, compute_mg1_delay
from netstrata.analysis.queueing.queue_model import QueueModel
from netstrata.common.arrays import FloatArray, IntArray, RecordArray
from netstrata.network.routed_network import RoutedNetwork

# The columns of the sums. Those before COMPLETED_COUNT cover only delivered messages. DELAY_SUM
# excludes propagation. Excess propagation is relative to the demand's minimum, or to 0 in a domain.
# SQUARED_DELAY_SUM includes it. A message with a deadline counts as either in time or late.
(
    DELIVERED_COUNT,
    DELAY_SUM,
    EXCESS_PROPAGATION_SUM,
    SQUARED_DELAY_SUM,
    COMPLETED_COUNT,
    LOST_COUNT,
    LOST_BYTES,
    IN_TIME_COUNT,
    LATE_COUNT,
    SUM_COLUMN_COUNT,
) = range(10)
# Pairs of columns are packed as a lower triangle. Without loss and deadlines, the columns from
# LOST_COUNT on are zero, and a demand's cross products omit their pairs.
PAIR_COUNT = SUM_COLUMN_COUNT * (SUM_COLUMN_COUNT + 1) // 2
LOSSLESS_PAIR_COUNT = LOST_COUNT * (LOST_COUNT + 1) // 2
DOMAIN_HISTOGRAM_BITS = 7
_DEMAND_DTYPE = np.dtype(
    [
        ("floor", "f8"),
        ("min_propagation", "f8"),
        ("max_excess_propagation", "f8"),
        ("deadline", "f8"),
        ("weight", "f8"),
        ("sent_weight", "f8"),
        ("domains", "i4", 3),
    ],
    align=True,
)
_BOUNDS_DTYPE = np.dtype([("origin", "f8"), ("floor", "f8")])
# The total over all demands' histograms. With many demands, the bins get wider.
_MAX_TOTAL_BIN_COUNT = 24e6
# The service time of a multipath demand's fastest route, relative to the mean of its routes.
_MIN_ROUTE_SERVICE_RATIO = 1 / 8
# The mean of a lost message of exponential size, at most, relative to the mean size.
_LOST_SIZE_FACTOR = 10
# Lowers the effective minimum of an exponential time to below its p0.1.
_EXPONENTIAL_FLOOR_RATIO = 1 / 32


@dataclass(frozen=True, eq=False)
class MeasurementConfig:
    """The binning and the weights of the recorded messages. Times are in seconds.

    Attributes:
        domains: The estimation domains.
        demands: Per demand, the histogram floor, propagation bounds, deadline, weights and domains.
        domain_bounds: Per domain, the origin and the floor of its histogram.
        histogram_bits: The base-2 logarithm of the bins per octave in a demand's histogram.
        bin_count: The number of bins in a demand's histogram.
        domain_bin_count: The number of bins in a domain's histogram.
        burst_factor: Per demand, the number of messages that count as one independent message.
        relaxation_time: Per demand, the wait-weighted relaxation time of its queues.
        can_lose: Per demand, whether a message can be dropped.
        propagation: Per demand, the mean propagation delay.
        loss_bound: Per demand, an analytic upper bound on the loss.
        message_sizes: Per demand, the mean size and a limit on a lost message's mean, in bytes.
    """

    domains: Domains
    demands: RecordArray
    domain_bounds: RecordArray
    histogram_bits: int
    bin_count: int
    domain_bin_count: int
    burst_factor: FloatArray
    relaxation_time: FloatArray
    can_lose: FloatArray
    propagation: FloatArray
    loss_bound: FloatArray
    message_sizes: FloatArray

    @property
    def pair_count(self) -> int:
        """The number of cross products that a demand needs."""
        is_lossless = not self.can_lose.any() and np.isnan(self.demands["deadline"]).all()
        return LOSSLESS_PAIR_COUNT if is_lossless else PAIR_COUNT


def build_measurement_config(
    network: RoutedNetwork,
    queue_model: QueueModel,
    domains: Domains,
    deadlines: FloatArray,
    resample_sizes: bool = False,
) -> MeasurementConfig:
    """Choose the histogram ranges and the weights from the analytic model.

    Args:
        network: The routed network.
        queue_model: Its analytic queue model.
        domains: The estimation domains, with the expected delivered fractions.
        deadlines: The deadline of each traffic class, in seconds; NaN for none.
        resample_sizes: Whether each link draws a new size for a message. Default False.
    """
    queue_index = network.ingresses.element_class_index
    traffic_class = network.study.demands.traffic
    analytic_delay = compute_mg1_delay(network, queue_model)
    min_propagation, max_propagation = network.compute_propagation_range()
    min_delay = network.sum_along_paths(queue_model.min_service_times[queue_index])
    if network.is_multipath:
        min_delay *= _MIN_ROUTE_SERVICE_RATIO
    is_exponential = np.array([each.size.kind == "exponential" for each in network.study.traffic])
    has_exponential_time = is_exponential[traffic_class] | network.elements.processing_time.any()
    min_delay[has_exponential_time] *= _EXPONENTIAL_FLOOR_RATIO
    max_delay = max_propagation - min_propagation
    max_delay += queue_model.histogram_range_factor * analytic_delay

    demands = np.zeros(len(traffic_class), _DEMAND_DTYPE)
    demands["floor"], octaves = choose_histogram_range(min_delay, max_delay)
    demands["min_propagation"] = min_propagation
    has_range = max_propagation > min_propagation * (1 + 1e-9)
    demands["max_excess_propagation"] = np.where(has_range, np.inf, 0)
    demands["deadline"] = deadlines[traffic_class]
    demands["sent_weight"] = demands["weight"] = domains.sent_weight / domains.demand_rate
    if not domains.is_message_weighted:
        delivered = np.maximum(domains.delivered_fraction, MIN_DELIVERED_FRACTION)
        demands["weight"] *= domains.delay_weight / delivered
    demands["domains"][:, 0] = domains.stratum_index
    demands["domains"][:, 1] = domains.stratum_count + traffic_class
    demands["domains"][:, 2] = domains.domain_count - 1

    bounds = np.empty(domains.domain_count, _BOUNDS_DTYPE)
    bounds["origin"] = domains.reduce_by_domain(np.fmin, min_propagation)
    low = domains.reduce_by_domain(np.fmin, min_delay)
    high = domains.reduce_by_domain(np.fmax, min_propagation + max_delay) - bounds["origin"]
    bounds["floor"], domain_octaves = choose_histogram_range(low, high)

    bits = int(np.clip(np.log2(_MAX_TOTAL_BIN_COUNT / octaves / len(demands)), 3, 7))
    weighted_relaxation = (queue_model.mean_waits * queue_model.relaxation_time)[queue_index]
    ingress_bound = bound_overflow_losses(network, resample_sizes) + network.ingress_random_loss
    sizes = SizeTables.from_traffic(network.study.traffic, np.arange(len(network.study.traffic)))
    return MeasurementConfig(
        domains=domains,
        demands=demands,
        domain_bounds=bounds,
        histogram_bits=bits,
        bin_count=octaves << bits,
        domain_bin_count=domain_octaves << DOMAIN_HISTOGRAM_BITS,
        burst_factor=compute_burst_factor(network.study),
        relaxation_time=network.sum_along_paths(weighted_relaxation) / analytic_delay,
        can_lose=network.sum_along_paths(network.can_drop) > 0,
        propagation=network.propagation,
        loss_bound=network.sum_along_paths(ingress_bound),
        message_sizes=np.array([sizes.mean, sizes.bound_size(_LOST_SIZE_FACTOR)])[:, traffic_class],
    )


@dataclass(eq=False)
class NetworkStatistics:
    """The accumulators of a whole-network simulation, whose size is independent of its length.

    Attributes:
        domain_sums: The weighted sums, by batch and domain.
        domain_histograms: The weighted delay histograms, by batch and domain.
        demand_sums: The sums, by demand.
        demand_cross_products: The products of each pair of a demand's sums, summed over batches.
        demand_histograms: The histograms of delay plus excess propagation, by demand.
        ingress_tallies: The wait statistics, by ingress.
        duration: The measured simulation time, in seconds.
        message_hops: The simulated work.
    """

    domain_sums: FloatArray
    domain_histograms: FloatArray
    demand_sums: FloatArray
    demand_cross_products: FloatArray
    demand_histograms: IntArray
    ingress_tallies: FloatArray
    duration: float
    message_hops: int

    def merge_replication(self, other: "NetworkStatistics", first_batch: int) -> None:
        """Add the replication `other` to the batches from index `first_batch`, or append it."""
        batches = slice(first_batch, first_batch + len(other.domain_sums))
        if batches.stop > len(self.domain_sums):
            self.domain_sums = np.concatenate([self.domain_sums, other.domain_sums])
            self.domain_histograms = np.concatenate(
                [self.domain_histograms, other.domain_histograms]
            )
        else:
            self.domain_sums[batches] += other.domain_sums
            self.domain_histograms[batches] += other.domain_histograms
        self.demand_sums += other.demand_sums
        self.demand_cross_products += other.demand_cross_products
        self.demand_histograms += other.demand_histograms
        self.ingress_tallies += other.ingress_tallies
        self.duration += other.duration
        self.message_hops += other.message_hops
