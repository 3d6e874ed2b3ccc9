"""Scaling of a study's demands or capacities to a target peak utilization."""

from dataclasses import replace

import numpy as np

from netstrata.common.errors import InputError
from netstrata.common.units import format_rate
from netstrata.network.routed_network import route_study
from netstrata.network.study import Study

# The defaults for generated demands, which have no absolute scale.
_DEFAULT_LOAD = 0.5
_DEFAULT_CAPACITY = 1e9


def scale_listed_demands(study: Study, load: float | None, origin: str, notes: list[str]) -> Study:
    """Scale the demands to a peak utilization, or choose the capacity for it if links have none.

    Args:
        study: The study, in which every link has a capacity or none has.
        load: The target peak utilization as a fraction, or None for no scaling.
        origin: The input's name in an error message.
        notes: Receives the assumptions.
    """
    if not np.isnan(study.links.capacity).all():
        if load is not None:
            study, factor = _scale_to_load(study, load)
            notes.append(f"Demands are scaled by {factor:.4g}, {_describe_load(load)}.")
        return study
    if load is None:
        raise InputError(
            f"{origin}: no link has a capacity. Give one, as in `capacity='10 Gb/s'`, "
            "or derive one from a peak utilization, as in `load=0.8`."
        )
    network = route_study(_set_capacity(study, 1.0))
    capacity = network.loads[: network.link_count].max() / load
    notes.append(f"Every link has a capacity of {format_rate(capacity)}, {_describe_load(load)}.")
    return _set_capacity(study, capacity)


def scale_generated_demands(study: Study, load: float | None, notes: list[str]) -> Study:
    """Scale generated demands to a peak utilization.

    Args:
        study: The study. If its links have no capacity, they get 1 Gb/s.
        load: The target peak utilization as a fraction, or None for 0.5.
        notes: Receives the assumptions.
    """
    if np.isnan(study.links.capacity).all():
        study = _set_capacity(study, _DEFAULT_CAPACITY)
        notes.append(f"Every link has a capacity of {format_rate(_DEFAULT_CAPACITY)}, the default.")
    study, _ = _scale_to_load(study, load or _DEFAULT_LOAD)
    total = format_rate(study.demands.rate.sum())
    target = _describe_load(load) if load else f"{_describe_load(_DEFAULT_LOAD)}, the default"
    notes.append(f"Demands are scaled to {total} in all, {target}.")
    return study


def _describe_load(load: float) -> str:
    return f"for a peak utilization of {100 * load:g}%"


def _set_capacity(study: Study, capacity: float) -> Study:
    capacities = np.full(len(study.links.source), capacity)
    return replace(study, links=study.links.with_capacity(capacities))


def _scale_to_load(study: Study, load: float) -> tuple[Study, float]:
    factor = load / route_study(study).loads.max()
    return replace(study, demands=replace(study.demands, rate=study.demands.rate * factor)), factor
