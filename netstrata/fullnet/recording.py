"""Kernels that accumulate completion records into sums and histograms."""

import numpy as np

from netstrata.analysis.output.histograms import get_bin_index
from netstrata.analysis.output.network_statistics import (
    COMPLETED_COUNT,
    DELAY_SUM,
    DELIVERED_COUNT,
    DOMAIN_HISTOGRAM_BITS,
    EXCESS_PROPAGATION_SUM,
    IN_TIME_COUNT,
    LATE_COUNT,
    LOSSLESS_PAIR_COUNT,
    LOST_BYTES,
    LOST_COUNT,
    SQUARED_DELAY_SUM,
    SUM_COLUMN_COUNT,
)
from netstrata.common.arrays import FloatArray, Index, IntArray, RecordArray
from netstrata.common.jit import jit_inline, jit_without_refcount
from netstrata.common.prefetch import prefetch_element
from netstrata.common.record_copy import copy_record

_PREFETCH_DISTANCE = 12  # records
_MAX_CACHED_DEMANDS = 2000  # up to this count, the accumulators fit in the CPU cache
_MIN_GROUPED_DEMANDS = 20_000
_RANGE_COUNT_BITS = 8


def group_by_demand_range(completions: RecordArray, demand_count: int) -> RecordArray:
    """Return `completions` in ascending ranges of the `demand_count` demands, in stable order.

    With many demands, this makes `accumulate_completions` three times as fast, since it then
    accesses few memory pages at a time.
    """
    if demand_count < _MIN_GROUPED_DEMANDS:
        return completions
    grouped = np.empty_like(completions)
    shift = demand_count.bit_length() - _RANGE_COUNT_BITS
    _sort_by_range(completions, shift, np.zeros((1 << _RANGE_COUNT_BITS) + 1, np.uint64), grouped)
    return grouped


@jit_without_refcount
def _sort_by_range(
    completions: RecordArray, shift: int, offsets: IntArray, output: RecordArray
) -> None:
    """Sort by demand >> `shift` with a counting sort. `offsets` is a zeroed work array."""
    for completion in completions:
        offsets[(completion["demand"] >> shift) + 1] += np.uint64(1)
    for index in range(1, len(offsets)):
        offsets[index] += offsets[index - 1]
    for completion in completions:
        index = completion["demand"] >> shift
        copy_record(completion, output[offsets[index]])
        offsets[index] += np.uint64(1)


@jit_inline
def _prefetch_accumulators(
    completions: RecordArray,
    row: int,
    demands: RecordArray,
    sums: FloatArray,
    bits: int,
    histograms: IntArray,
) -> None:
    """Prefetch in two stages, because a record's bin index depends on its demand's row."""
    far_demand = completions[row + 2 * _PREFETCH_DISTANCE]["demand"]
    prefetch_element(demands, far_demand)
    prefetch_element(sums, far_demand * SUM_COLUMN_COUNT)
    prefetch_element(sums, far_demand * SUM_COLUMN_COUNT + LATE_COUNT)
    near = completions[row + _PREFETCH_DISTANCE]
    if not np.isnan(near["delay"]):
        bin_count = histograms.shape[1]
        bin_index = get_bin_index(near["delay"] / demands[near["demand"]]["floor"], bits, bin_count)
        prefetch_element(histograms, np.int64(near["demand"]) * bin_count + np.int64(bin_index))


@jit_without_refcount
def accumulate_completions(
    completions: RecordArray,
    demands: RecordArray,
    sums: FloatArray,
    bits: int,
    histograms: IntArray,
    domain_bounds: RecordArray,
    domain_histograms: FloatArray,
) -> None:
    """Add completion records to the accumulators of the current batch.

    Args:
        completions: Records of COMPLETION_RECORD_DTYPE.
        demands: Histogram floor, propagation, deadline, weights and domains, by demand.
        sums: The batch's sums, by demand. Updated in place.
        bits: Base-2 logarithm of the bins per octave in `histograms`.
        histograms: Counts of the delay above the minimum propagation, by demand. Updated in place.
        domain_bounds: Histogram origin and floor in seconds, by domain.
        domain_histograms: The batch's weighted delay counts, by domain. Updated in place.
    """
    for row, completion in enumerate(completions):
        if len(demands) > _MAX_CACHED_DEMANDS and row + 2 * _PREFETCH_DISTANCE < len(completions):
            _prefetch_accumulators(completions, row, demands, sums, bits, histograms)
        index = completion["demand"]
        delay = completion["delay"]
        demand = demands[index]
        excess = max(completion["propagation"] - demand["min_propagation"], 0.0)
        excess = min(excess, demand["max_excess_propagation"])
        total = delay + excess + demand["min_propagation"]
        if not np.isnan(demand["deadline"]):
            sums[index, IN_TIME_COUNT if total <= demand["deadline"] else LATE_COUNT] += 1
        sums[index, COMPLETED_COUNT] += 1
        if np.isnan(delay):
            sums[index, LOST_COUNT] += 1
            sums[index, LOST_BYTES] += completion["size"]
            continue
        sums[index, DELIVERED_COUNT] += 1
        sums[index, DELAY_SUM] += delay
        sums[index, EXCESS_PROPAGATION_SUM] += excess
        sums[index, SQUARED_DELAY_SUM] += (delay + excess) ** 2
        value = (delay + excess) / demand["floor"]
        histograms[index, get_bin_index(value, bits, histograms.shape[1])] += 1
        for level in range(3):  # stratum, traffic class, network
            domain = demand["domains"][level]
            value = (total - domain_bounds[domain]["origin"]) / domain_bounds[domain]["floor"]
            bin_index = get_bin_index(value, DOMAIN_HISTOGRAM_BITS, domain_histograms.shape[1])
            domain_histograms[domain, bin_index] += demand["weight"]


@jit_inline
def _compute_two_sum(first: float, second: float) -> tuple[float, float]:
    """Return the rounded sum and its exact rounding error (Knuth's TwoSum)."""
    total = first + second
    rounded_second = total - first
    return total, (first - (total - rounded_second)) + (second - rounded_second)


@jit_inline
def _add_compensated(
    sums: FloatArray, errors: FloatArray, row: Index, column: int, value: float
) -> None:
    sums[row, column], error = _compute_two_sum(sums[row, column], value)
    errors[row, column] += error


@jit_inline
def _flush_demand(
    sums: FloatArray,
    index: int,
    column_count: int,
    demands: RecordArray,
    demand_sums: FloatArray,
    cross_products: FloatArray,
    domain_sums: FloatArray,
    rounding_errors: FloatArray,
) -> None:
    """Move the first `column_count` of `sums` to the demand `index` and to its stratum."""
    demand = demands[index]
    for first in range(column_count):
        demand_sums[index, first] += sums[first]
        for second in range(first + 1):
            cross_products[index, first * (first + 1) // 2 + second] += sums[first] * sums[second]
    # Domain sums include the minimum propagation, which demand sums omit.
    shift = demand["min_propagation"]
    delay_sum = sums[DELAY_SUM] + sums[EXCESS_PROPAGATION_SUM]
    sums[SQUARED_DELAY_SUM] += 2 * shift * delay_sum + shift**2 * sums[DELIVERED_COUNT]
    sums[EXCESS_PROPAGATION_SUM] += shift * sums[DELIVERED_COUNT]
    stratum = np.uint64(demand["domains"][0])
    for column in range(column_count):
        weight = demand["weight"] if column < COMPLETED_COUNT else demand["sent_weight"]
        _add_compensated(domain_sums, rounding_errors, stratum, column, weight * sums[column])
        sums[column] = 0


@jit_inline
def _sum_strata(strata: IntArray, domain_sums: FloatArray, rounding_errors: FloatArray) -> None:
    """Add the sums of each stratum to those of its traffic class and of the network."""
    for row in range(len(strata)):
        stratum = strata[row, 0]
        for column in range(SUM_COLUMN_COUNT):
            for domain in strata[row, 1:]:
                value = domain_sums[stratum, column]
                _add_compensated(domain_sums, rounding_errors, domain, column, value)
                rounding_errors[domain, column] += rounding_errors[stratum, column]


@jit_without_refcount
def flush_batch(
    batch_sums: FloatArray,
    demands: RecordArray,
    strata: IntArray,
    demand_sums: FloatArray,
    cross_products: FloatArray,
    domain_sums: FloatArray,
    rounding_errors: FloatArray,
) -> None:
    """Add a finished batch to the demand and domain accumulators, in place.

    Args:
        batch_sums: The batch's sums, by demand. Reset to zero.
        demands: Propagation, weights and domains, by demand.
        strata: The distinct rows of `demands["domains"]`.
        demand_sums: Sums over all batches, by demand.
        cross_products: Packed lower triangle of the batch sums' outer products, by demand.
        domain_sums: The batch's weighted sums, by domain. Zero on entry.
        rounding_errors: Compensation terms of `domain_sums`.
    """
    arrays = (demands, demand_sums, cross_products, domain_sums, rounding_errors)
    for index, sums in enumerate(batch_sums):
        if sums[COMPLETED_COUNT] == 0:
            continue
        # A constant column count lets the compiler unroll the loops.
        if cross_products.shape[1] == LOSSLESS_PAIR_COUNT:
            _flush_demand(sums, index, LOST_COUNT, *arrays)
        else:
            _flush_demand(sums, index, SUM_COLUMN_COUNT, *arrays)
    _sum_strata(strata, domain_sums, rounding_errors)
