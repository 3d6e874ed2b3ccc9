"""The channel model against the naive reference model, message by message."""

import numpy as np
import pytest

from tests import naive
from tests.background.helpers import build_longest_channel
from tests.kernels.helpers import run_reference_model
from tests.studies import QUEUES, TRAFFIC, build_mesh
from tests.vchannel.helpers import trace_channel


def assert_matches_reference(trace):
    outcomes = zip(trace.messages, run_reference_model(trace.messages), trace.is_probe, strict=True)
    expected = [
        (creation_time, outcome.departure_time, sum(outcome.waits), outcome.lost)
        for (creation_time, _), outcome, is_probe in outcomes
        if is_probe and outcome.departure_time < trace.end_time
    ]
    delivered = [times for *times, is_lost in expected if not is_lost]
    creation_times, delivery_times, waiting_times = np.transpose(delivered)
    probes = trace.probes
    assert len(delivered) > 30
    np.testing.assert_array_equal(probes["creation_time"], creation_times)
    delays = probes["time"] - probes["creation_time"]
    np.testing.assert_allclose(delays, delivery_times - creation_times, rtol=1e-9)
    # `waiting_time` is a float32.
    np.testing.assert_allclose(probes["waiting_time"], waiting_times, rtol=1e-5, atol=1e-12)
    assert trace.lost_probe_count == len(expected) - len(delivered)


@pytest.mark.parametrize("traffic", TRAFFIC)
@pytest.mark.parametrize(
    ("background", "window_count"),
    [("feeders", 1), ("feeders", 7), ("feeders", 400), ("poisson", 7)],
)
def test_fifo_channel_matches_reference(traffic, background, window_count):
    channel = build_longest_channel(build_mesh(traffic, load=0.9), background)
    trace = trace_channel(channel, 16_000, window_count)
    has_upstream_queues = any(isinstance(hops[0].station, tuple) for _, hops in trace.messages)
    assert has_upstream_queues == (background == "feeders")
    assert np.count_nonzero(trace.probes["waiting_time"]) > 30
    assert_matches_reference(trace)


@pytest.mark.parametrize("queue_config", QUEUES)
@pytest.mark.parametrize("window_count", [1, 100])
def test_buffers_and_schedulers_match_reference(queue_config, window_count):
    has_finite_buffer = "buffer" in QUEUES[queue_config]
    study = build_mesh("mixed", load=1.5 if has_finite_buffer else 0.9, **QUEUES[queue_config])
    trace = trace_channel(build_longest_channel(study), 15_000, window_count)
    assert (trace.lost_probe_count > 0) == has_finite_buffer
    assert_matches_reference(trace)


def test_reference_model_matches_worked_example():
    first, second = naive.simulate_messages(
        [
            (0, [naive.Hop("a", 3, propagation=10), naive.Hop("b", 5)]),
            (1, [naive.Hop("a", 1, propagation=10), naive.Hop("b", 2)]),
        ]
    )
    assert first == (18, [0, 0], False)
    assert second == (20, [2, 4], False)


@pytest.mark.parametrize(
    ("rules", "expected_departures"),
    [
        (naive.QueueConfig(), [2, 4, 6, 8, 10]),
        (naive.QueueConfig(messages=3), [2, 4, 6, None, None]),
        (naive.QueueConfig("priority"), [2, 8, 10, 4, 6]),
        (naive.QueueConfig("priority", bytes=250), [2, 8, None, 4, 6]),
        # GPS finish times: 2.3, 5 and 7.7 in queue 1; 8 and 10 in queue 0.
        (naive.QueueConfig("wfq", weights=(1, 3)), [2, 4, 6, 8, 10]),
        # GPS finish times: 3.7 and 6.3 in queue 0; 5, 8 and 10 in queue 1.
        (naive.QueueConfig("wfq", weights=(3, 1)), [2, 8, 10, 4, 6]),
        (naive.QueueConfig("drr", weights=(1, 1), quantum=2), [2, 4, 8, 6, 10]),
    ],
)
def test_reference_schedulers_match_worked_examples(rules, expected_departures):
    arrivals = [(0, 1), (0.5, 1), (0.5, 1), (1, 0), (1, 0)]
    messages = [(time, [naive.Hop("a", 2, 0, 100, queue, rules)]) for time, queue in arrivals]
    departures = [
        None if outcome.lost else outcome.departure_time
        for outcome in naive.simulate_messages(messages)
    ]
    assert departures == expected_departures
