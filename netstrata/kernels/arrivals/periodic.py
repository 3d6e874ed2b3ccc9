"""Periodic arrivals: evenly spaced messages, from a uniformly distributed phase."""

import numpy as np

from netstrata.common.jit import jit_inline
from netstrata.common.random_streams import COUNTER_INCREMENT, advance_counter, draw_uniform
from netstrata.network.components import ARRIVAL_MODELS, ArrivalModel


@jit_inline
def _start_source(source: np.void) -> None:
    # Skip two draws, so that the phase is that of an on-off source with mean_off = 0.
    source["stream"] += COUNTER_INCREMENT + COUNTER_INCREMENT
    source["time"] = source["interval"] * draw_uniform(advance_counter(source))


@jit_inline
def _advance_source(source: np.void) -> None:
    source["time"] += source["interval"]


ARRIVAL_MODELS.register_component(
    ArrivalModel(
        name="periodic",
        code=3,
        start_source=_start_source,
        advance_source=_advance_source,
        get_on_off_periods=lambda: (1.0, 0.0),
    )
)
