"""On-off arrivals: evenly spaced while on, with exponential periods of `mean_on` and `mean_off`."""

import math

import numpy as np

from netstrata.common import units
from netstrata.common.jit import jit_inline, jit_without_refcount
from netstrata.common.random_streams import advance_counter, draw_exponential, draw_uniform
from netstrata.io.schema import MAX_TIME, NumericField
from netstrata.network.components import ARRIVAL_MODELS, ArrivalModel

MIN_MEAN_ON = 1e-12  # seconds; keeps the peak rate finite
# The sum of more off-periods than this between two messages is drawn from a normal distribution.
_MAX_EXACT_PERIOD_COUNT = 50


@jit_without_refcount
def _consume_on_time(source: np.void, on_time: float) -> None:
    """Advance the source until it has been on for `on_time` seconds."""
    source["time"] += on_time
    period_count = on_time / source["mean_on"]
    if period_count > _MAX_EXACT_PERIOD_COUNT:
        radius = math.sqrt(2 * draw_exponential(advance_counter(source)))
        normal = radius * math.cos(math.tau * draw_uniform(advance_counter(source)))
        off_count = max(period_count + normal * math.sqrt(2 * period_count), 0)
        source["time"] += source["mean_off"] * off_count
        return
    while on_time > source["remaining_on_time"]:
        on_time -= source["remaining_on_time"]
        source["time"] += source["mean_off"] * draw_exponential(advance_counter(source))
        source["remaining_on_time"] = source["mean_on"] * draw_exponential(advance_counter(source))
    source["remaining_on_time"] -= on_time


@jit_inline
def _start_source(source: np.void) -> None:
    mean_on = source["mean_on"]
    mean_off = source["mean_off"]
    source["interval"] /= 1 + mean_off / mean_on  # the spacing at the peak rate
    source["remaining_on_time"] = mean_on * draw_exponential(advance_counter(source))
    if draw_uniform(advance_counter(source)) < mean_off / (mean_on + mean_off):
        source["time"] = mean_off * draw_exponential(advance_counter(source))
    _consume_on_time(source, source["interval"] * draw_uniform(advance_counter(source)))


@jit_inline
def _advance_source(source: np.void) -> None:
    _consume_on_time(source, source["interval"])


def _approximate_modulation(mean_on: float, mean_off: float) -> tuple[float, float]:
    off_on_ratio = mean_off / mean_on
    return off_on_ratio, mean_off / (1 + off_on_ratio)


ARRIVAL_MODELS.register_component(
    ArrivalModel(
        name="onoff",
        code=2,
        parameters={
            "mean_on": NumericField(units.TIME, strict=True, magnitudes=(MIN_MEAN_ON, MAX_TIME)),
            "mean_off": NumericField(units.TIME, magnitudes=(0.0, MAX_TIME)),
        },
        start_source=_start_source,
        advance_source=_advance_source,
        source_fields={"remaining_on_time": "f8"},
        approximate_modulation=_approximate_modulation,
        get_on_off_periods=lambda mean_on, mean_off: (mean_on, mean_off),
    )
)
