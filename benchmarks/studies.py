"""The studies of the accuracy benchmark, each named network:capacities:traffic:load[:features].

capacities  equal    one capacity for all links
            modules  each link the smallest of 1, 2, 4 ... 32 units that its traffic fits
            slow     a random quarter of the links 100 times slower than the rest
            tiers    skewed demands, and each link the smallest of 1, 10 or 100 units that fits
features    fibre    real propagation delays (otherwise none)
            nodes    every node processes messages, the busiest at the same load
            buffer=N, bytes=N, retry=N
                     link buffers of N messages or bytes that drop, or of N messages that retry
            priority, wfq, drr
                     a quarter of each demand is voice of 200 bytes, served first or at 3:2
            ecmp     an even split over all minimum-hop routes

Studies with queueing features, or on-off or periodic traffic, also have a deadline.
A study's name seeds its random choices, and names its file of reference values.
"""

import zlib
from dataclasses import replace

import numpy as np

import netstrata
from netstrata.analysis.queueing.path_delays import compute_mg1_delay
from netstrata.analysis.queueing.reduced_load import solve_reduced_load_fixed_point
from netstrata.network.routed_network import route_study
from netstrata.network.study import (
    DISCIPLINES,
    ArrivalProcess,
    Demands,
    SizeDistribution,
    TrafficClass,
)

SIZES = {
    "fixed": "fixed:1000",
    "exp": "exponential:1000",
    "imix": "imix",
    "bursts": "imix",
    "onoff": "imix",
    "periodic": "fixed:1000",
}
ARRIVALS = {
    "bursts": ArrivalProcess("bursts", 5.0),
    "onoff": ArrivalProcess("onoff", mean_on=0.002, mean_off=0.008),
    "periodic": ArrivalProcess("periodic"),
}
MODULES = {"modules": 2.0 ** np.arange(6), "tiers": 10.0 ** np.arange(3)}

# The estimator's constants were calibrated on these studies.
TUNING = """
sndlib/abilene:equal:bursts:0.7 sndlib/atlanta:modules:imix:0.9 sndlib/polska:equal:exp:0.6:nodes
sndlib/nobel-us:slow:fixed:0.8:fibre sndlib/germany50:tiers:imix:0.8 gabriel/30/7:modules:bursts:0.8
gabriel/60/7:equal:fixed:0.95 gabriel/80/7:equal:imix:0.4:fibre gabriel/40/7:slow:bursts:0.6
gabriel/50/7:modules:exp:0.7 gabriel/25/7:modules:imix:1.1:bytes=20000
sndlib/atlanta:equal:imix:0.9:wfq:buffer=20 gabriel/30/8:equal:bursts:0.7:ecmp:fibre
sndlib/polska:equal:onoff:0.8 gabriel/20/7:equal:periodic:0.8 gabriel/20/8:equal:exp:0.7:retry=10
""".split()  # noqa: SIM905

# Its accuracy is evaluated on these.
HELD_OUT = """
sndlib/cost266:equal:imix:0.8:fibre sndlib/cost266:modules:fixed:0.6 sndlib/france:equal:exp:0.9
sndlib/france:slow:bursts:0.7 sndlib/geant:equal:bursts:0.5:fibre sndlib/geant:tiers:exp:0.7
sndlib/giul39:modules:imix:0.5 sndlib/india35:equal:fixed:0.95 sndlib/india35:slow:imix:0.4
sndlib/janos-us:equal:bursts:0.8 sndlib/janos-us:modules:exp:0.9:fibre
sndlib/janos-us-ca:equal:fixed:0.3 sndlib/newyork:modules:bursts:0.6
sndlib/nobel-eu:equal:imix:0.95 sndlib/nobel-eu:slow:exp:0.8:fibre
sndlib/nobel-germany:equal:fixed:0.7:nodes sndlib/nobel-germany:modules:bursts:0.9
sndlib/norway:equal:exp:0.3 sndlib/pioro40:modules:fixed:0.9 sndlib/sun:equal:imix:0.6:nodes
sndlib/ta1:tiers:fixed:0.6 sndlib/ta2:equal:exp:0.7 sndlib/zib54:modules:imix:0.8
sndlib/zib54:equal:bursts:0.3 gabriel/15/0:equal:bursts:0.95 gabriel/15/1:modules:exp:0.95
gabriel/20/0:slow:fixed:0.9 gabriel/20/1:tiers:bursts:0.5 gabriel/25/0:equal:imix:0.3:fibre
gabriel/30/0:modules:fixed:0.8:fibre gabriel/35/0:equal:exp:0.8:nodes gabriel/40/0:tiers:imix:0.7
gabriel/45/0:equal:bursts:0.7 gabriel/50/0:slow:imix:0.95 gabriel/60/0:modules:exp:0.4
gabriel/70/0:equal:fixed:0.5 gabriel/80/0:modules:bursts:0.7 gabriel/90/0:equal:exp:0.9:fibre
gabriel/100/1:modules:imix:0.7 gabriel/125/0:equal:bursts:0.8 gabriel/150/0:equal:fixed:0.8
gabriel/150/1:equal:imix:0.6
""".split()  # noqa: SIM905
HELD_OUT_QUEUES = """
sndlib/cost266:equal:imix:1.3:buffer=32 sndlib/france:modules:exp:1.0:buffer=8:fibre
gabriel/40/1:equal:fixed:0.9:buffer=4 gabriel/60/1:equal:bursts:1.1:bytes=30000
sndlib/janos-us:equal:imix:0.85:priority gabriel/30/1:modules:exp:1.2:priority:buffer=16
sndlib/nobel-eu:equal:bursts:0.7:wfq sndlib/geant:equal:imix:1.2:wfq:buffer=64:fibre
gabriel/25/1:modules:imix:0.8:drr sndlib/norway:equal:fixed:0.8:ecmp
gabriel/50/1:equal:imix:1.1:ecmp:buffer=24:fibre sndlib/nobel-germany:equal:onoff:0.7
gabriel/35/1:equal:onoff:0.9:buffer=40 sndlib/sun:equal:periodic:0.85
gabriel/15/2:equal:periodic:0.6:priority sndlib/ta1:equal:imix:0.8:retry=20
gabriel/30/2:equal:fixed:0.7:retry=6
""".split()  # noqa: SIM905


def build_study(name):
    """Build the study that `name` specifies."""
    topology, capacities, traffic, load, *features = name.split(":")
    features = dict(feature.partition("=")[::2] for feature in features)
    load = float(load)
    message_limit = features.get("buffer", features.get("retry"))
    study = netstrata.load(
        topology,
        demands="gravity" if topology.startswith("gabriel") else None,
        capacity="100 Mb/s",
        delay=None if "fibre" in features else 0,
        size=SIZES[traffic],
        load=load,
        buffer=f"{features['bytes']} B" if "bytes" in features else message_limit,
    )
    if traffic in ARRIVALS:
        study = replace(study, traffic=(replace(study.traffic[0], arrivals=ARRIVALS[traffic]),))
    study = _add_queueing_features(study, features)
    study = _assign_capacities(study, capacities, np.random.default_rng(zlib.crc32(name.encode())))
    study = _scale_rates(study, load / route_study(study).loads.max())
    if "nodes" in features:
        unit_loads = route_study(_set_service_rate(study, 1.0)).loads[len(study.links.source) :]
        study = _set_service_rate(study, unit_loads.max() / load)
    if traffic in ("onoff", "periodic") or features.keys() - {"fibre", "nodes"}:
        network, queue_model = solve_reduced_load_fixed_point(route_study(study))
        deadline = 1.5 * np.median(compute_mg1_delay(network, queue_model) + network.propagation)
        study = replace(study, traffic=tuple(replace(t, deadline=deadline) for t in study.traffic))
    return replace(study, name=name)


def _scale_rates(study, factor):
    return replace(study, demands=replace(study.demands, rate=study.demands.rate * factor))


def _set_service_rate(study, rate):
    rates = np.full(len(study.nodes.name), rate)
    return replace(study, nodes=replace(study.nodes, service_rate=rates))


def _assign_capacities(study, capacities, rng):
    if capacities == "tiers":
        mass = rng.lognormal(0, 1.2, len(study.nodes.name))
        study = _scale_rates(study, mass[study.demands.source] * mass[study.demands.target])
    link_count = len(study.links.source)
    factors = np.ones(link_count)
    if capacities == "slow":
        factors[rng.random(link_count) < 0.25] = 0.01
    elif capacities in MODULES:
        modules = MODULES[capacities] / MODULES[capacities][-1]
        loads = route_study(study).loads[:link_count]
        factors = modules[np.searchsorted(modules, loads / loads.max())]
    return replace(study, links=replace(study.links, capacity=study.links.capacity * factors))


def _add_queueing_features(study, features):
    links = study.links
    ones = np.ones(len(links.source))
    if "retry" in features:
        links = replace(links, buffers=links.buffers._replace(overflow_policy=ones.astype(np.int8)))
    if "ecmp" in features:
        study = replace(study, routing="ecmp")
        links = replace(links, weight=ones)
    for discipline in features.keys() & DISCIPLINES:
        codes = np.full(len(ones), DISCIPLINES.index(discipline))
        links = replace(links, discipline=codes, queue_weights=np.outer(ones, [2, 3]))
        data = replace(study.traffic[0], name="data", priority=1)
        voice = TrafficClass("voice", SizeDistribution("fixed", (200.0,)))
        demands = Demands(
            source=np.tile(study.demands.source, 2),
            target=np.tile(study.demands.target, 2),
            rate=np.outer([0.75, 0.25], study.demands.rate).ravel(),
            traffic=np.repeat([0, 1], len(study.demands.rate)),
        )
        study = replace(study, traffic=(data, voice), demands=demands)
    return replace(study, links=links)
