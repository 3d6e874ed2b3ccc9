"""Saving, reading and resuming runs, and the rejection of other files."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from types import ModuleType

import pandas as pd
import pytest

import modelsynth
import netstrata.methods
from tests.modelsynth import helpers
from tests.modelsynth.helpers import (
    FLY_PATH,
    JUMP_PROCESS_MODEL,
    REPOSITORY_ROOT,
    count_saved_steps,
    load_component,
    load_text,
    wait_until,
    write_file,
)


def assert_same_history(history, other):
    pd.testing.assert_frame_equal(history.frame(), other.frame(), check_exact=True)
    pd.testing.assert_frame_equal(history.switches(), other.switches(), check_exact=True)
    assert history.to_dict() == other.to_dict()


def execute_sql(database, script):
    with closing(sqlite3.connect(database)) as connection:
        connection.executescript(script)


def test_values_round_trip_exactly(tmp_path):
    values = [0.1 + 0.2, 1, 1.0, True, "1", 'é"\n', 2**70, -1e999, float("nan"), (), (1, (2.0,))]

    def get_value(time):
        return values[round(time)]

    body = "state x = 0 process p { slow on { x = get_value(time) } }"
    load_component(tmp_path, body, methods=[get_value]).run(
        len(values), database=tmp_path / "run.db"
    )
    assert repr(modelsynth.read(tmp_path / "run.db").frame()["x"].tolist()[2:]) == repr(values)


@pytest.mark.parametrize(
    ("text", "until"), [(JUMP_PROCESS_MODEL, 1.5), (FLY_PATH.read_text(), 3)], ids=["", "fly"]
)
def test_run_resumes_from_any_step(tmp_path, text, until):
    model = load_text(tmp_path, text, methods=helpers)
    database = tmp_path / "run.db"
    expected = model.run(until)
    model.run(until, database=database)
    for last in [*range(12), *range(expected.steps - 12, expected.steps + 1)]:
        execute_sql(
            database,
            f"""BEGIN; DELETE FROM steps WHERE id > {last}; DELETE FROM changes WHERE step > {last};
                DELETE FROM switches WHERE step > {last}; COMMIT""",
        )
        assert_same_history(model.run(until, database=database), expected)


def test_killed_run_resumes_to_the_same_result(tmp_path):
    file = write_file(tmp_path, JUMP_PROCESS_MODEL)
    database = tmp_path / "run.db"
    script = f"""import modelsynth, tests.modelsynth.helpers as helpers
modelsynth.load({str(file)!r}, methods=helpers).run(200, database={str(database)!r})"""
    environment = os.environ | {"DRIFT_SECONDS": "0.005"}
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=REPOSITORY_ROOT, env=environment
    ) as process:
        try:
            wait_until(lambda: count_saved_steps(database) > 20)
        finally:
            process.kill()
    assert 0 < modelsynth.read(database).time < 200
    model = modelsynth.load(file, methods=helpers)
    assert_same_history(model.run(200, database=database), model.run(200))


def apply_drift(x, forcing, dt):
    return x


@pytest.mark.parametrize(
    ("old", "new", "options", "difference"),
    [
        ("0.7", "0.8", {}, r"components \(Jumper\)"),
        ("[*].jumps", "[*].wait", {}, "lists"),
        ("Jumper[4]", "Jumper[5]", {}, "instances"),
        ("", "", {"step": 0.25}, r"settings \(step\)"),
        ("", "", {"initial": {"seed": 2}}, "initial value of seed"),
        ("", "", {"initial": {"seed": 1.0}}, "initial value of seed"),
        ("", "", {"methods": [apply_drift]}, r"methods \(apply_drift\)"),
    ],
)
def test_database_of_different_model_is_rejected(tmp_path, old, new, options, difference):
    database = tmp_path / "run.db"
    load_text(tmp_path, JUMP_PROCESS_MODEL, methods=helpers).run(1, database=database)
    before = database.read_bytes()
    other = load_text(
        tmp_path, JUMP_PROCESS_MODEL.replace(old, new), **{"methods": helpers} | options
    )
    with pytest.raises(modelsynth.ModelError, match=f"another model.*{difference}"):
        other.run(2, database=database)
    assert database.read_bytes() == before


def test_changed_closure_constant_is_rejected(tmp_path):
    def run_with_rate(rate):
        def grow_value(x):
            return x * rate

        body = "state x = 1 process p { slow on { x = grow_value(x) } }"
        return load_component(tmp_path, body, methods=[grow_value]).run(
            1, database=tmp_path / "run.db"
        )

    assert run_with_rate(2).to_dict() == run_with_rate(2).to_dict()
    with pytest.raises(modelsynth.ModelError, match=r"methods \(grow_value\)"):
        run_with_rate(3)


def test_resume_ignores_formatting_and_rejects_earlier_until(tmp_path):
    database = tmp_path / "run.db"
    load_text(tmp_path, JUMP_PROCESS_MODEL, methods=helpers).run(1, database=database)
    model = load_text(
        tmp_path, "# a comment" + JUMP_PROCESS_MODEL.replace("\n", "\n\n "), methods=helpers
    )
    assert_same_history(model.run(3, database=database), model.run(3))
    with pytest.raises(modelsynth.ModelError, match="already reached time 3"):
        model.run(2, database=database)


def test_concurrent_writer_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr("modelsynth.runtime.recorder._FLUSH_INTERVAL", -1)
    model = modelsynth.load(FLY_PATH)
    database = tmp_path / "run.db"
    with pytest.raises(modelsynth.ModelError, match="Another run"):
        model.run(3, database=database, progress=lambda _: model.run(3, database=database))
    assert_same_history(modelsynth.read(database), model.run(3))


@pytest.mark.parametrize("kind", ["text", "byte", "sqlite", "newer", "truncated"])
def test_invalid_file_is_rejected_and_unmodified(tmp_path, kind):
    file = tmp_path / "file"
    message = "not a model database"
    if kind in ("text", "byte"):
        file.write_text(JUMP_PROCESS_MODEL if kind == "text" else "x")
    elif kind == "sqlite":
        execute_sql(file, "CREATE TABLE steps (id); PRAGMA user_version = 1")
    else:
        modelsynth.load(FLY_PATH).run(1, database=file)
    if kind == "newer":
        execute_sql(file, "PRAGMA user_version = 2")
        message = "format 2.*Upgrade"
    if kind == "truncated":
        file.write_bytes(file.read_bytes()[:9000])
        message = "malformed"
    before = file.read_bytes()
    for open_database in (
        modelsynth.read,
        lambda file: modelsynth.load(FLY_PATH).run(2, database=file),
    ):
        with pytest.raises(modelsynth.ModelError, match=message):
            open_database(file)
    assert file.read_bytes() == before


def test_read_does_not_create_file(tmp_path):
    with pytest.raises(modelsynth.ModelError, match="no such file"):
        modelsynth.read(tmp_path / "run.db")
    assert not list(tmp_path.iterdir())


def test_format_1_still_opens_and_resumes(tmp_path):
    """The fixtures represent released databases, and must never be regenerated."""
    directory = Path(__file__).parents[1]
    database = tmp_path / "run.db"
    execute_sql(database, (directory / "format-1.sql").read_text())
    frame = modelsynth.read(database).frame("tanks[*].level", "log.seen")
    assert frame.iloc[-1].tolist() == [1.0, 1.0, 0.0, (1.0, 0.0)]
    model = modelsynth.load(directory / "format-1.lccd")
    assert_same_history(model.run(3, database=database), model.run(3))


def test_format_1_resumes_with_user_and_estimator_methods(tmp_path, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[1])
    database = tmp_path / "run.db"
    execute_sql(database, Path("format-1-methods.sql").read_text())
    module = ModuleType("growth")
    exec(Path("format-1-methods.txt").read_text(), vars(module))
    model = modelsynth.load("format-1-methods.lccd", methods=[netstrata.methods, module])
    history = model.run(2, database=database)
    assert history.characteristics["loads"] == pytest.approx([1.125**4 / 8, 1.125**4 / 4])
    # The current fingerprint is a stored format too: later releases must accept this value.
    with closing(sqlite3.connect(database)) as connection:
        fingerprints = dict(connection.execute("SELECT * FROM methods"))
    assert fingerprints["grow"] == "6e2362e99dea0c440bbf0035663fbda2"
    module.LIMITS["growth"] = 5.0
    with pytest.raises(modelsynth.ModelError, match=r"methods \(grow\)"):
        model.run(3, database=database)
