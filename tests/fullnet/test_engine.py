"""The event engine against the naive reference model, message by message."""

import pytest

from tests.fullnet.helpers import assert_matches_reference, run_engine
from tests.studies import QUEUES, TRAFFIC, build_mesh


@pytest.mark.parametrize("traffic", TRAFFIC)
@pytest.mark.parametrize("delay", [0, 5e-3])
def test_traffic_models_match_the_reference(traffic, delay):
    study = build_mesh(traffic, load=0.9, delay=delay, own_paths=True)
    assert_matches_reference(run_engine(study, 8000, step_count=5))


@pytest.mark.parametrize("queues", QUEUES)
@pytest.mark.parametrize("delay", [0, 5e-3])
def test_buffers_and_schedulers_match_the_reference(queues, delay):
    is_finite = "buffer" in QUEUES[queues]
    study = build_mesh("mixed", load=1.5 if is_finite else 0.9, delay=delay, **QUEUES[queues])
    trace = run_engine(study, 8000, step_count=5)
    assert bool(trace.loss_counts) == is_finite
    assert_matches_reference(trace)


@pytest.mark.parametrize(("traffic", "fields"), [("bursts", {}), ("mixed", QUEUES["wfq"])])
def test_pool_growth_preserves_messages(traffic, fields):
    study = build_mesh(traffic, delay=0.05, **fields)
    trace = run_engine(study, 12_000, step_count=2, small_pool=True)
    assert trace.has_pool_grown
    assert_matches_reference(trace)


def test_results_are_independent_of_step_count_and_log_flushes():
    study = build_mesh("mixed", delay=1e-3)
    single_step = run_engine(study, 45_000, step_count=1)
    multi_step = run_engine(study, 45_000, step_count=50)
    assert single_step.delays == multi_step.delays
    assert single_step.message_hops == multi_step.message_hops == pytest.approx(45_000, rel=0.1)
