"""Runs compared with closed forms and hand-computed event times, and run-time faults."""

import numpy as np
import pytest

import modelsynth
from tests.modelsynth.helpers import FLY_PATH, MARKET_PATH, load_component, load_text


@pytest.mark.parametrize("until", [2, 2.5, 1000])
@pytest.mark.parametrize("step", [0.007, 0.1, 5])
def test_fly_distance_matches_closed_form(until, step):
    history = modelsynth.load(FLY_PATH, step=step).run(until)
    assert history.time == pytest.approx(2, abs=1e-8)
    assert history.characteristics["fly.distance"] == pytest.approx(30, abs=1e-6)
    turns = history.switches().query("element == 'turning'")["time"]
    np.testing.assert_allclose(turns[:20], 2 - 0.5 ** np.arange(20), atol=1e-9)


@pytest.mark.parametrize("seed", range(20))
def test_random_zeno_sequence_converges(seed):
    rng = np.random.default_rng(seed)
    left, right, separation = rng.uniform(1, 10, 3)
    speed = max(left, right) * (1 + 10 ** rng.uniform(-2, 2))
    initial = {"left.velocity": left, "right.velocity": -right, "right.position": separation}
    history = modelsynth.load(FLY_PATH, initial=initial | {"fly.velocity": speed}).run(10)
    expected = speed * separation / (left + right)
    assert history.characteristics["fly.distance"] == pytest.approx(expected, abs=speed * 2e-9)


@pytest.mark.parametrize("restitution", [0.1, 0.5, 0.9])
def test_bouncing_ball_stops_at_zeno_time(tmp_path, restitution):
    body = f"""state speed = 1.0, lands = 2.0
        process p {{
            slow flying slow resting
            fast bouncing {{ speed = speed * {restitution} lands = time + 2 * speed }}
            flying -> bouncing at lands
            bouncing -> flying
            flying -> resting at lands + 2 * speed * {restitution} / (1 - {restitution})
        }}"""
    history = load_component(tmp_path, body).run(30)
    last = history.switches().iloc[-1]
    assert (history.time, last["element"]) == (30, "resting")
    assert last["time"] == pytest.approx(2 / (1 - restitution), abs=1e-8)


def test_market_shares_match_their_closed_form():
    frame = modelsynth.load(MARKET_PATH).run(10).frame("shares[*].value")
    shares = frame.groupby("time").last()
    sales = np.array([70, 25, 5]) * np.exp(np.outer(shares.index, [0.02, 0.1, 0.4]))
    assert len(shares) == 41
    np.testing.assert_allclose(shares, sales / sales.sum(axis=1, keepdims=True), rtol=1e-12)


def test_at_after_in_and_when_events_occur_at_expected_times(tmp_path):
    body = """state x = 0.0
        process clock { slow on { x = x + 2 * dt } }
        process p {
            slow a slow b slow c slow d
            a -> b at 0.3  b -> c after 0.4  c -> d in (2.5 - x) / 2  d -> stop when x > 4.5
        }"""
    history = load_component(tmp_path, body).run(9)
    assert history.switches().query("process == 'p'")["time"].tolist() == pytest.approx(
        [0, 0.3, 0.7, 1.25, 3]  # a condition is evaluated at the end of a step
    )
    assert history.frame()["time"].unique() == pytest.approx([0, 0.3, 0.7, 1, 1.25, 2, 3])


def test_elements_read_previous_state_and_their_own_writes(tmp_path):
    body = """state a = 1, b = 2, c = 0
        process p { slow on { a = b  let twice = 2 * a  c = twice } }
        process q { slow on { b = a } }"""
    assert load_component(tmp_path, body).run(1).characteristics == {"a": 2, "b": 1, "c": 4}


def test_fast_targets_precede_slow_targets(tmp_path):
    body = """state open = true
        process guard { slow a fast close { open = false } slow b  a -> close at 1  close -> b }
        process guest { slow out slow inside  out -> inside at 1 if open else inf }"""
    assert "inside" not in set(load_component(tmp_path, body).run(2).switches()["element"])


@pytest.mark.parametrize(("separation", "times"), [(0.0009, [1, 1]), (0.0011, [1, 1.0011])])
def test_event_within_the_tolerance_is_due(tmp_path, separation, times):
    body = f"""process p {{ slow a slow b a -> b at 1 }}
               process q {{ slow a slow b a -> b at {1 + separation} }}"""
    switches = load_component(tmp_path, body, tolerance=0.001).run(2).switches()
    assert switches.query("element == 'b'")["time"].tolist() == times


def test_discontinuity_records_values_before_and_after(tmp_path):
    body = "state n = 0 process p { slow a fast b { n = n + 1 } a -> b after 1 b -> a }"
    rows = load_component(tmp_path, body).run(3).frame().groupby("time")["n"]
    assert (rows.first().tolist(), rows.last().tolist()) == ([0, 0, 1, 2], [0, 1, 2, 3])


def test_long_event_cascade_is_not_an_infinite_loop(tmp_path):
    text = """component Domino {
            input pushed state down = false
            process p { slow up fast falling { down = true } slow lying
                        up -> falling when pushed  falling -> lying }
        }
        complex Row {
            part row: Domino[6000](down = index == 0)
            wire row[max(index - 1, 0)].down -> row[*].pushed
        }
        model Row step 1"""
    assert all(load_text(tmp_path, text).run(0).characteristics.values())


@pytest.mark.parametrize(
    ("body", "fault", "message"),
    [
        (
            "process p { slow a { x = 1 } } process q { slow b slow c { x = 2 } b -> c at 2 }",
            modelsynth.TwoWriters,
            "at time 2, p.a and q.c both write x",
        ),
        (
            "process p { slow a fast f { x = 1 } a -> f after 2 f -> a }"
            "process q { slow a fast f { x = 1 } a -> f at 2 f -> a }",
            modelsynth.TwoWriters,
            "p.f and q.f",
        ),
        (
            "process p { slow a slow b slow c a -> b at 2 a -> c after 2 }",
            modelsynth.TwoSwitches,
            "at time 2, p has both a -> b .* and a -> c",
        ),
        (
            "process p { slow a slow b fast f { x = 1 } a -> f at 2 f -> a a -> b when x == 1 }",
            modelsynth.TwoSwitches,
            "a -> f .* and a -> b",
        ),
        (
            "process p { slow a fast f { x = x + 1 } a -> f at 2 f -> a }",
            modelsynth.EventLoop,
            "time is still 2 ",
        ),
        (
            "process p { slow a slow b a -> b at 2 b -> b after 1e-15 }",
            modelsynth.EventLoop,
            "p.b -> b",
        ),
        (
            "process p { slow a fast f a -> f at 2 f -> a when x > 0 }",
            modelsynth.Fault,
            "no switch is due.* p.f",
        ),
        (
            "process p { slow a { x = 1 / (2 - time) } }",
            modelsynth.Fault,
            r"lccd:1:\d+: '/' raised ZeroDivisionError.* p.a, at time 2",
        ),
        (
            "process p { slow a a -> stop at inf if time < 2 else inf - inf }",
            modelsynth.Fault,
            "needs a time, but got nan",
        ),
        (
            "process p { slow a slow b a -> b at 2 b -> a in x + 5 }",
            modelsynth.Fault,
            "`in 5` never decreases",
        ),
        (
            "process p { slow a a -> stop when time == 2 and 0.5 }",
            modelsynth.Fault,
            "needs true or false",
        ),
    ],
)
def test_fault_reports_cause_and_preserves_steps(tmp_path, body, fault, message):
    with pytest.raises(fault, match=message):
        load_component(tmp_path, "state x = 0 " + body).run(5, database=tmp_path / "run.db")
    assert modelsynth.read(tmp_path / "run.db").time == pytest.approx(2)


def test_method_results_are_converted_to_values(tmp_path):
    def make_arrays():
        return np.float32(0.5), np.arange(2)

    def return_none():
        pass

    body = "state a = 0, b = 0 process p { slow on { a, b = %s() } }"
    values = (
        load_component(tmp_path, body % "make_arrays", methods=[make_arrays]).run(1).characteristics
    )
    assert repr(values) == "{'a': 0.5, 'b': (0, 1)}"
    with pytest.raises(modelsynth.Fault, match="not NoneType"):
        load_component(tmp_path, body % "return_none", methods=[return_none]).run(1)
