"""Which checkpoint entries are reused, and which are recomputed."""

import os
import pickle
import zlib

import numpy as np
import pytest

import netstrata
from netstrata.execution.checkpoints import compute_content_keys
from netstrata.execution.runner import TaskRunner
from netstrata.execution.versions import get_versions
from tests.clusters import FunctionTask, drop_cpu_seconds
from tests.studies import RING

CALLS = []


def record_call(*arguments):
    CALLS.append(arguments)
    return np.array(arguments)


def run_tasks(directory, *numbers):
    """Run a task per number, and return the numbers whose tasks were computed."""
    CALLS.clear()
    tasks = [FunctionTask(record_call, (number,)) for number in numbers]
    results = TaskRunner(workers=1, checkpoint=directory).run_round(tasks)
    assert np.ravel(results).tolist() == list(numbers)
    return sorted(number for (number,) in CALLS)


def test_only_new_tasks_are_run(tmp_path):
    assert run_tasks(tmp_path, 1, 2, 2) == [1, 2]
    assert run_tasks(tmp_path, 3, 2, 1) == [3]


def test_version_change_invalidates_entries(tmp_path, monkeypatch):
    for name in get_versions():
        run_tasks(tmp_path, 1)
        monkeypatch.setitem(get_versions(), name, "0.0")
        assert run_tasks(tmp_path, 1) == [1]


def test_truncated_corrupt_or_misnamed_entry_is_recomputed(tmp_path):
    run_tasks(tmp_path, 2)
    (other,) = tmp_path.iterdir()
    run_tasks(tmp_path, 1)
    (file,) = set(tmp_path.iterdir()) - {other}
    intact = file.read_bytes()
    truncated = [intact[:length] for length in range(0, len(intact), 9)]
    flipped = intact[:-12] + bytes([intact[-12] ^ 1]) + intact[-11:]
    for content in (*truncated, flipped, bytes(len(intact)), other.read_bytes()):
        file.write_bytes(content)
        assert run_tasks(tmp_path, 1) == [1]
        assert run_tasks(tmp_path, 1) == []


def test_entry_that_would_run_code_is_recomputed(tmp_path):
    class DirectoryMaker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    run_tasks(tmp_path, 1)
    (file,) = tmp_path.iterdir()
    file.write_bytes(file.stem.encode() + b"\n" + zlib.compress(pickle.dumps(DirectoryMaker())))
    assert run_tasks(tmp_path, 1) == [1]
    assert not (tmp_path / "made").exists()


def test_equal_tasks_return_separate_copies(tmp_path):
    tasks = [FunctionTask(record_call, (1,))] * 2
    runner = TaskRunner(workers=1, checkpoint=tmp_path)
    first, second = runner.run_round(tasks)
    first += 1
    assert second.tolist() == runner.run_round(tasks)[0].tolist() == [1]


def test_keys_depend_on_values_and_not_on_memory_layout():
    padded = np.dtype([("small", "u1"), ("large", "f8")], align=True)
    clean = np.zeros(2, padded)
    dirty = np.full(32, 7, np.uint8).view(padded)
    dirty["small"] = dirty["large"] = 0
    square = np.arange(4.0).reshape(2, 2)

    def count_distinct_keys(*values):
        return len(
            set(compute_content_keys(FunctionTask(record_call, (value,)) for value in values))
        )

    assert (
        count_distinct_keys(clean, dirty)
        == count_distinct_keys(square, np.asfortranarray(square))
        == 1
    )
    assert count_distinct_keys([square, square], [square, square.copy()]) == 1
    assert (
        count_distinct_keys(square, square.T, square.ravel(), square.view(int), square + 1e-15) == 5
    )


@pytest.mark.parametrize("method", [netstrata.estimate, netstrata.simulate])
def test_changed_study_or_seed_does_not_reuse_entries(method, tmp_path):
    def run_solver(load=0.5, **options):
        study = netstrata.load(RING, load=load)
        return drop_cpu_seconds(method(study, max_work=2e6, **options).to_dict())

    first = run_solver(checkpoint=tmp_path)
    mtimes = {file: file.stat().st_mtime_ns for file in tmp_path.iterdir()}
    assert run_solver(checkpoint=tmp_path) == first == run_solver()
    assert {file: file.stat().st_mtime_ns for file in tmp_path.iterdir()} == mtimes
    for change in ({"seed": 1}, {"load": 0.5001}, {"resample_sizes": True}):
        assert run_solver(checkpoint=tmp_path, **change) == run_solver(**change) != first


def test_checkpoint_path_that_is_a_file_is_rejected(cli, tmp_path):
    (tmp_path / "taken").write_text("mine")
    process = cli("estimate", RING, "--checkpoint", tmp_path / "taken")
    assert (process.exit_code, (tmp_path / "taken").read_text()) == (2, "mine")
