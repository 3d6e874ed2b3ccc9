"""The default tolerance on small, large and mixed time scales."""

import pytest

import modelsynth
from tests.modelsynth.helpers import FLY_PATH, load_text

CLOCKS_MODEL = """
component Clock {
    state count = 0, period = 1.0, start = 0.0
    process ticking {
        slow idle  slow waiting  fast tick { count = count + 1 }
        idle -> waiting at start  waiting -> tick after period  tick -> waiting
    }
}
complex Clocks {
    state unit = 1.0, start = 0.0, periods = [1.25, 0.5, 3]
    part clocks: Clock[3](period = periods[index] * unit, start = start)
}
model Clocks step 1
"""


def get_counts(history):
    return [history.characteristics[f"clocks[{index}].count"] for index in range(3)]


@pytest.mark.parametrize(
    ("unit", "step", "start"),
    [
        (1e-9, 1e-6, 0),
        (1e-30, 1e-31, 0),
        (1e-12, 1e9, 0),
        (1e-9, 1, 10),
        (1e15 / 7, 1e15, 0),
        (1e-2, 1e7, 3e7),
    ],
)
def test_clock_counts_are_exact_in_one_run_and_in_pieces(tmp_path, unit, step, start):
    model = load_text(tmp_path, CLOCKS_MODEL, step=step, initial={"unit": unit, "start": start})
    assert get_counts(model.run(start + 100.1 * unit)) == [80, 200, 33]
    for duration in 7.3, 30, 100.1:
        history = model.run(start + duration * unit, database=tmp_path / "run.db")
    assert get_counts(history) == [80, 200, 33]


@pytest.mark.parametrize("unit", [1e-13, 0.1, 1e13 / 7])
def test_events_that_differ_by_rounding_are_simultaneous(tmp_path, unit):
    history = load_text(tmp_path, CLOCKS_MODEL, step=1000 * unit, initial={"unit": unit}).run(
        300 * unit
    )
    assert get_counts(history) == [240, 600, 100]
    ticks = history.switches().query("element == 'tick'")
    assert ticks["time"].nunique() == 600 + 240 // 2


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_zeno_sequence_converges_in_any_time_unit(tmp_path, unit):
    velocities = {"left.velocity": 1 / unit, "right.velocity": -2 / unit, "fly.velocity": 5 / unit}
    text = FLY_PATH.read_text().replace("tolerance 1e-9", "")
    model = load_text(tmp_path, text, step=unit, initial=velocities | {"right.position": 6})
    assert model.run(3 * unit).characteristics["fly.distance"] == pytest.approx(10, rel=1e-9)


@pytest.mark.parametrize("offset", [1e4, 1e6])
@pytest.mark.parametrize("speed", [7.3, 15.1, 41.7])
def test_zeno_sequence_converges_with_large_state_values(tmp_path, offset, speed):
    initial = dict.fromkeys(["left.position", "fly.position"], offset)
    initial |= {"right.position": offset + 20, "fly.velocity": speed}
    text = FLY_PATH.read_text().replace("tolerance 1e-9", "")
    history = load_text(tmp_path, text, initial=initial).run(3)
    assert history.characteristics["fly.distance"] == pytest.approx(2 * speed, rel=1e-8)


def test_predicted_nanosecond_events_are_exact_at_a_late_time(tmp_path):
    text = """component C {
            state phase = 0.0, count = 0
            process p {
                slow idle  slow rising { phase = phase + dt * 1e9 }
                fast tick { phase = 0.0  count = count + 1 }
                idle -> rising at 10  rising -> tick in (1 - phase) / 1e9  tick -> rising
            }
        }
        model C step 1"""
    assert load_text(tmp_path, text).run(10 + 100.5e-9).characteristics["count"] == 100


def test_database_keeps_its_tolerance(tmp_path):
    database = tmp_path / "run.db"
    explicit = load_text(tmp_path, CLOCKS_MODEL, tolerance=0.3)
    explicit.run(1, database=database)
    resumed = load_text(tmp_path, CLOCKS_MODEL).run(9, database=database)
    assert resumed.switches().equals(explicit.run(9).switches())
    assert not resumed.switches().equals(load_text(tmp_path, CLOCKS_MODEL).run(9).switches())
    with pytest.raises(modelsynth.ModelError, match=r"settings \(tolerance\)"):
        load_text(tmp_path, CLOCKS_MODEL, tolerance=0.2).run(10, database=database)
