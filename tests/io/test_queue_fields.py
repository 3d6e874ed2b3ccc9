"""Buffers, disciplines, arrivals and the routing rule."""

import numpy as np
import pytest

from netstrata import InputError, load, sweep
from netstrata.network.routed_network import route_study
from netstrata.network.study import DRR, FIFO, WFQ, ArrivalProcess


def build_document():
    onoff = {"kind": "onoff", "mean_on": "2 ms", "mean_off": 0.008}
    return {
        "nodes": [
            {"name": "A", "service_rate": 1e4, "buffer": 3, "overflow": "retry"},
            {"name": "B"},
            {"name": "C"},
        ],
        "links": [
            {"source": "A", "target": "B", "discipline": "wfq", "weights": [5, 0, 2], "buffer": 1},
            {"source": "B", "target": "C", "discipline": "DRR", "buffer": "1 KiB"},
            {"source": "C", "target": "B"},
        ],
        "traffic": {
            "bulk": {"priority": 2, "arrivals": onoff},
            "voice": {"deadline": "5 ms", "arrivals": "periodic"},
        },
        "demands": [
            {"source": "A", "target": "C", "rate": 1e5, "traffic": name}
            for name in ("bulk", "voice")
        ],
    }


def test_link_values_override_the_buffer_option():
    study = load(build_document(), capacity=1e6, buffer=20)
    links = study.links
    bulk, voice = study.traffic
    assert links.buffers.max_messages.tolist() == [1, 1, np.inf, np.inf, 20, 20]
    assert links.buffers.max_bytes[::2].tolist() == [np.inf, 1024, np.inf]
    assert study.nodes.buffers.overflow_policy.tolist() == [True, False, False]
    assert links.discipline[::2].tolist() == [WFQ, DRR, FIFO]
    assert links.queue_weights[::2].tolist() == [[2, 5], [1, 1], [1, 1]]
    assert bulk.arrivals == ArrivalProcess("onoff", mean_on=0.002, mean_off=0.008)
    assert bulk.priority == 2
    assert (voice.arrivals.kind, voice.deadline) == ("periodic", 0.005)
    assert "The buffer holds 20 packets on 1 link that had none." in study.assumptions


def test_routing_and_overload():
    assert any("leaves 1 idle" in note for note in load(build_document(), load=0.5).assumptions)
    ecmp = build_document() | {"routing": "ecmp"}
    assert load(ecmp, capacity=1e6).routing == "ecmp"
    study = load(ecmp, capacity=1e6, routing="shortest", load=1.3)
    assert "The routing option, shortest, replaces the source's ecmp." in study.assumptions
    assert route_study(study).loads.max() == pytest.approx(1.3)


@pytest.mark.parametrize(
    "fields",
    [
        {"deadline": 1e308},
        {"arrivals": {"kind": "bursts", "mean_length": 1e308}},
        {"arrivals": {"kind": "onoff", "mean_on": 1e308, "mean_off": 1}},
        {"arrivals": {"kind": "onoff", "mean_on": 1e-308, "mean_off": 1}},
        {"arrivals": {"kind": "onoff", "mean_on": 1, "mean_off": 1e308}},
    ],
)
def test_extreme_traffic_parameters_are_rejected(fields):
    document = build_document()
    document["traffic"]["voice"] = fields
    with pytest.raises(InputError, match="outside the supported range"):
        load(document, capacity=1e6)


def test_extreme_delay_option_is_rejected():
    with pytest.raises(InputError, match=r"delay.* outside the supported range"):
        load(build_document(), capacity=1e6, delay=1e308)


@pytest.mark.parametrize("setting", ["delay", "burst"])
def test_extreme_sweep_values_are_rejected(setting):
    with pytest.raises(InputError, match=f"{setting}.* outside the supported range"):
        sweep(load(build_document(), capacity=1e6), setting, [1e308])


def test_every_reference_study_loads(shared):
    for file in (shared / "reference").glob("*.json"):
        if ".expected" not in file.suffixes:
            assert load(file).links.queue_weights.min() > 0
