"""The estimation domains, in this order: each stratum, each traffic class, and the network."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from netstrata.common.arrays import FloatArray, IntArray
from netstrata.common.numerics import divide_safely

# A demand that delivers at most this fraction of its messages is starved, and has no delay.
MIN_DELIVERED_FRACTION = 1e-3
_CHUNK_DEMAND_COUNT = 50_000


@dataclass(frozen=True, eq=False)
class Domains:
    """The assignment of demands to domains, and their weights.

    Attributes:
        stratum_index: The stratum of each demand.
        stratum_traffic_class: The traffic class of each stratum.
        demand_rate: The rate of each demand, in messages/s.
        is_message_weighted: Whether messages have equal weights; otherwise demands do.
        delivered_fraction: The fraction of each demand's messages that are delivered.
    """

    stratum_index: IntArray
    stratum_traffic_class: IntArray
    demand_rate: FloatArray
    is_message_weighted: bool
    delivered_fraction: FloatArray

    @property
    def stratum_count(self) -> int:
        return len(self.stratum_traffic_class)

    @property
    def domain_count(self) -> int:
        return len(self.stratum_membership)

    @cached_property
    def stratum_membership(self) -> FloatArray:
        """The indicator matrix, with a row per domain and a column per stratum."""
        traffic_classes = np.arange(self.stratum_traffic_class.max() + 1)
        traffic_rows = traffic_classes[:, None] == self.stratum_traffic_class
        return np.vstack([np.eye(self.stratum_count), traffic_rows, np.ones(self.stratum_count)])

    def with_delivered_fraction(self, fraction: FloatArray) -> "Domains":
        """Return a copy in which each demand delivers `fraction` of its messages."""
        return replace(self, delivered_fraction=fraction)

    @property
    def sent_weight(self) -> FloatArray:
        """Each demand's weight in a fraction of the sent messages."""
        return self.demand_rate if self.is_message_weighted else np.ones(len(self.demand_rate))

    @cached_property
    def delay_weight(self) -> FloatArray:
        """Each demand's weight in a delay metric."""
        if not self.is_message_weighted:
            # The offset keeps the mean of a starved stratum defined.
            return (self.delivered_fraction > MIN_DELIVERED_FRACTION) + 1e-30
        if (self.delivered_fraction == 1).all():
            return self.demand_rate  # This saves a copy.
        return self.demand_rate * self.delivered_fraction

    def sum_by_domain(self, per_demand: FloatArray) -> FloatArray:
        """Sum `per_demand` by domain. A NaN affects only the domains that contain it."""
        return self._sum_strata(self.sum_by_stratum(per_demand))

    def sum_by_stratum(self, per_demand: FloatArray) -> FloatArray:
        """Sum `per_demand` by stratum."""
        return self._sum_weighted(per_demand, 1.0)

    def average_by_domain(
        self, per_demand: FloatArray, weight: FloatArray | None = None
    ) -> FloatArray:
        """Average `per_demand` by domain, with `weight` (default: `delay_weight`)."""
        weight = self.delay_weight if weight is None else weight
        sums = self._sum_strata(self._sum_weighted(per_demand, weight))
        return divide_safely(sums, self.sum_by_domain(weight))

    def reduce_by_domain(self, ufunc: np.ufunc, per_demand: FloatArray) -> FloatArray:
        """Reduce `per_demand` by domain with `ufunc`, which is `np.fmin` or `np.fmax`."""
        per_stratum = np.full(self.stratum_count, np.nan)
        ufunc.at(per_stratum, self.stratum_index, per_demand.astype(float, copy=False))
        return ufunc.reduce(np.where(self.stratum_membership, per_stratum, np.nan), axis=1)

    def _sum_strata(self, per_stratum: FloatArray) -> FloatArray:
        return np.where(self.stratum_membership, per_stratum, 0).sum(axis=1)

    def _sum_weighted(self, values: FloatArray, weights: FloatArray | float) -> FloatArray:
        """Sum by stratum in chunks, which avoids temporary arrays with an entry per demand."""
        sums = np.zeros(self.stratum_count)
        weights = np.broadcast_to(weights, values.shape)
        for start in range(0, len(values), _CHUNK_DEMAND_COUNT):
            chunk = slice(start, start + _CHUNK_DEMAND_COUNT)
            sums += np.bincount(
                self.stratum_index[chunk], values[chunk] * weights[chunk], len(sums)
            )
        return sums
