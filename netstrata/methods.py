"""The estimator as methods for models. See docs/models.md.

A model holds plain values, so a network is a specification of its study, and its state is the
growth of its demands and two lists with an entry per link: `sizes`, the factors on the study's
capacities, and `up`. The two directions of a link have one entry.

Model databases store each method's `fingerprint` and the digest of the study. Neither may change
between releases, or stored runs cannot resume.
"""

import functools
import hashlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import netstrata
from modelsynth import convert_to_value, method
from netstrata.analysis.queueing.reduced_load import solve_reduced_load_fixed_point
from netstrata.common.errors import InputError
from netstrata.common.text import quote_value, suggest_alternative
from netstrata.design import edits
from netstrata.network import topology
from netstrata.network.routed_network import route_study
from netstrata.network.study import ArrivalProcess, Study

type NetworkSpec = Sequence[Any]  # the source, a digest of its study, and the options for reading
type IntervalTuple = tuple[float, float, float]

# Only options that keep a method pure: none reads a clock or writes a file.
_ESTIMATE_OPTIONS = ("precision", "confidence", "max_work", "seed", "weight", "pilot")
_LOAD_OPTIONS = (
    *("load", "capacity", "delay", "buffer", "routing"),
    *("nodes", "demands", "both_ways", "size"),
)
_INFINITE = (math.inf,) * 3
_UNKNOWN = (math.nan,) * 3
# Part of the stored digest format: this text never follows a renamed class or field.
_TRAFFIC_RECORD_FORMAT = (
    "Traffic(name={!r}, size=Sizes(kind={!r}, bytes={!r}, weights={!r}), "
    "arrivals=Arrivals({}), priority={!r}, deadline={!r})"
)


@method(fingerprint="f31c701483e77795")
def network(source: str, *options: Any) -> NetworkSpec:
    """A network for the other methods: a file or a TopoHub name, then pairs of an option of
    netstrata.load and its value."""
    return source, _compute_digest(_load_source(source, options)), *options


@method(fingerprint="ce7db92e518540d1")
def link_names(network: NetworkSpec) -> list[str]:
    """The name of each link, in the order of every list of links."""
    return topology.list_duplex_link_names(_load_verified_study(network))


@method(fingerprint="528c2c199cc3e99b")
def link_capacities(network: NetworkSpec) -> list[float]:
    """The capacity of each link in bit/s, in its faster direction."""
    links = _load_verified_study(network).links
    return _reduce_by_duplex_link(links.capacity, topology.index_duplex_links(links))


@method(fingerprint="c7bc71cf2da8da26")
def link_loads(
    network: NetworkSpec, growth: float, sizes: Sequence[float], up: Sequence[bool]
) -> list[float]:
    """The utilization offered to each link in its busier direction. Nothing is simulated."""
    study = _load_verified_study(network)
    duplex_index = topology.index_duplex_links(study.links)
    degraded = _apply_state(study, growth, sizes, up)
    loads = np.zeros(len(duplex_index))
    if len(degraded.surviving_demands):
        routed = route_study(degraded.study)
        loads[np.array(up, bool)[duplex_index]] = routed.loads[: routed.link_count]
    return _reduce_by_duplex_link(loads, duplex_index)


@method(fingerprint="20d4316bc65801a1")
def estimate(
    network: NetworkSpec, growth: float, sizes: Sequence[float], up: Sequence[bool], *options: Any
) -> tuple[IntervalTuple, IntervalTuple, IntervalTuple]:
    """The mean and p99 of delay in seconds, and the loss, each as [value, low, high].
    Packets with no route left are lost. With no steady state, the times are inf. Options
    come in pairs of a name and a value."""
    return _estimate_state(*map(convert_to_value, (network, growth, sizes, up, options)))


@functools.lru_cache(4096)  # runs of one model under several policies fraction many of their states
def _estimate_state(
    network: NetworkSpec,
    growth: float,
    sizes: Sequence[float],
    up: Sequence[bool],
    options: Sequence[Any],
) -> tuple[IntervalTuple, IntervalTuple, IntervalTuple]:
    study = _load_verified_study(network)
    settings = _parse_option_pairs(options, _ESTIMATE_OPTIONS)
    degraded = _apply_state(study, growth, sizes, up)
    if not len(degraded.surviving_demands):
        return _UNKNOWN, _UNKNOWN, (1.0, 1.0, 1.0)
    if solve_reduced_load_fixed_point(route_study(degraded.study))[1].is_unstable.any():
        return _INFINITE, _INFINITE, _UNKNOWN
    metrics = netstrata.estimate(degraded.study, **settings).network
    mean, p99, loss = ((f.value, f.low, f.high) for f in (metrics.mean, metrics.p99, metrics.loss))
    message_rates = route_study(study).demand_rate
    unreachable_fraction = message_rates[degraded.is_unreachable].sum() / message_rates.sum()
    value, low, high = (
        unreachable_fraction + (1 - unreachable_fraction) * fraction for fraction in loss
    )
    return mean, p99, (value, low, high)


def _parse_option_pairs(options: Sequence[Any], valid_names: Sequence[str]) -> dict[str, Any]:
    if len(options) % 2:
        raise InputError(f'Give each option as a name and a value, as in "{valid_names[0]}", 0.5.')
    for name in options[::2]:
        if name not in valid_names:
            raise InputError(
                f"Unknown option {quote_value(name)}. {suggest_alternative(name, valid_names)}"
            )
    return dict(zip(options[::2], options[1::2], strict=True))


def _load_source(source: str, options: Sequence[Any]) -> Study:
    return netstrata.load(source, **_parse_option_pairs(options, _LOAD_OPTIONS))


def _load_verified_study(network: NetworkSpec) -> Study:
    if isinstance(network, str) or len(network) < 2:
        raise InputError('Give a network as made by network("sndlib/polska", "load", 0.5).')
    source, digest, *options = network
    study = _load_source(source, options)
    if (actual_digest := _compute_digest(study)) != digest:
        raise InputError(
            f"{source} differs from the study that the run began with: expected digest {digest}, "
            f"got {actual_digest}. Restore the file, or use a new database."
        )
    return study


def _format_arrivals(arrivals: ArrivalProcess) -> str:
    """Format the four fields that every stored digest has, then any other parameters."""
    fields = {"kind": arrivals.kind, "mean_length": 1.0, "mean_on": math.inf, "mean_off": 0.0}
    return ", ".join(f"{name}={value!r}" for name, value in (fields | arrivals.parameters).items())


def _compute_digest(study: Study) -> str:
    """Hash the study in the stored format, which is independent of class and field names.

    Numbers count to single precision, since their last bits may differ between machines. A new
    field of the study may enter the digest only where it differs from its default.
    """
    records = [
        _TRAFFIC_RECORD_FORMAT.format(
            *(traffic.name, traffic.size.kind, traffic.size.bytes, traffic.size.weights),
            _format_arrivals(traffic.arrivals),
            *(traffic.priority, traffic.deadline),
        )
        for traffic in study.traffic
    ]
    traffic_text = ", ".join(records) + ("," if len(records) == 1 else "")
    header = f"(({traffic_text}), {study.routing!r}, {study.demands.paths!r})"
    digest = hashlib.sha256(header.encode())
    links = study.links
    for column in (
        *(links.source, links.target, links.capacity, links.delay, links.weight),
        *(links.buffers, links.discipline, links.queue_weights),
        *(study.demands.source, study.demands.target, study.demands.rate, study.demands.traffic),
        *(study.nodes.service_rate, study.nodes.buffers),
    ):
        digest.update(np.array(column, np.float32).tobytes())
    for name in links.list_nondefault_fields():
        if name != "srlg":  # it affects no method's result
            digest.update(name.encode() + np.array(getattr(links, name), np.float32).tobytes())
    return digest.hexdigest()[:16]


def _apply_state(
    study: Study, growth: float, sizes: Sequence[float], up: Sequence[bool]
) -> topology.DegradedStudy:
    duplex_index = topology.index_duplex_links(study.links)
    count = duplex_index.max() + 1
    factors = np.array(sizes, float)
    if factors.shape != (count,) or np.shape(up) != (count,):
        raise InputError(f"{study.name} has {count} links. Give a size and an `up` for each.")
    if not (np.isfinite(factors) & (factors > 0)).all():
        raise InputError("Each size must be a factor above 0. A failed link has `up` false.")
    upgraded = edits.with_capacities(study, study.links.capacity * factors[duplex_index])
    failed = np.flatnonzero(~np.array(up, bool)[duplex_index])
    return topology.remove_elements(edits.scale_demands(upgraded, growth), links=failed)


def _reduce_by_duplex_link(values: np.ndarray, duplex_index: np.ndarray) -> list[float]:
    maxima = np.zeros(duplex_index.max() + 1)
    np.maximum.at(maxima, duplex_index, values)
    return maxima.tolist()
