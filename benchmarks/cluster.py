"""Runs on real Dask processes on loopback: python -m benchmarks.cluster uneven|costs|interrupt

Run it on an idle Linux machine with two cores or more. Each worker is pinned to its own core.
"""

import argparse
import os
import signal
import tempfile
import threading
import time
from collections import Counter, defaultdict
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import psutil
from distributed import get_task_stream

import netstrata
from netstrata.execution.checkpoints import serialize_value
from netstrata.execution.cluster.dask_executor import MAX_BENCHMARK_COPIES, DaskExecutor
from netstrata.execution.cluster.placement import assign_task_batches
from netstrata.execution.cluster.task_serializer import MIN_SHARED_BYTES
from netstrata.execution.cluster.worker_registry import Worker
from netstrata.execution.runner import TaskRunner
from netstrata.solvers.planning import plan_estimate
from tests.clusters import LoopbackCluster, list_executing_keys, wait_until

THROTTLE_PERIOD = 0.03  # seconds
THROTTLED_SPEED = 1 / 3  # the fraction of each period in which a throttled worker runs
LAN_BYTES_PER_SECOND = 110e6  # gigabit Ethernet


class RoundTrace(NamedTuple):
    tasks: list
    results: list
    seconds: float
    predicted_seconds: float
    client_cpu_seconds: float


class RunTrace(NamedTuple):
    executor: DaskExecutor
    rounds: list[RoundTrace]
    seconds: float

    @property
    def round_seconds(self):
        return sum(each.seconds for each in self.rounds)


def load_large_study():
    return netstrata.load("gabriel/500/0", demands="gravity", capacity="10 Gb/s", load=0.8)


def trace_estimate(cluster, study, **options):
    """Run `estimate` on `cluster`, and return its RunTrace."""
    run_round = TaskRunner.run_round
    rounds = []

    def read_clocks(runner):
        return np.array([time.monotonic(), runner.cluster.predicted_seconds, time.process_time()])

    def trace_round(runner, tasks):
        start_times = read_clocks(runner)
        results = run_round(runner, tasks)
        rounds.append(RoundTrace(tasks, results, *(read_clocks(runner) - start_times)))
        return results

    start_time = time.monotonic()
    with mock.patch.object(TaskRunner, "run_round", autospec=True, side_effect=trace_round) as spy:
        netstrata.estimate(study, client=cluster.client, **options)
    return RunTrace(spy.call_args.args[0].cluster, rounds, time.monotonic() - start_time)


def add_worker(cluster, name, core_index):
    existing_names = list(cluster.get_worker_addresses())
    process = cluster.start_worker(name)
    os.sched_setaffinity(process.pid, {sorted(os.sched_getaffinity(0))[core_index]})
    cluster.wait_for_workers(name, *existing_names)
    return process


@contextmanager
def throttle_process(process):
    finished = threading.Event()

    def run_duty_cycle():
        while not finished.is_set():
            process.send_signal(signal.SIGSTOP)
            time.sleep(THROTTLE_PERIOD * (1 - THROTTLED_SPEED))
            process.send_signal(signal.SIGCONT)
            time.sleep(THROTTLE_PERIOD * THROTTLED_SPEED)

    thread = threading.Thread(target=run_duty_cycle)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()


def measure_uneven_workers(cluster):
    """Time one worker alone, and then together with a throttled one."""
    study = netstrata.load("sndlib/germany50", load=0.8)
    options = {"precision": 0.001, "max_work": 1e9}
    add_worker(cluster, "full", 0)
    netstrata.estimate(study, client=cluster.client, max_work=1e7)
    single = trace_estimate(cluster, study, **options)
    utilization = single.executor.cpu_seconds / single.round_seconds
    print(
        f"The single worker's CPU utilization: {utilization:.0%}. Under 90% means a busy machine."
    )
    throttled = add_worker(cluster, "throttled", 1)
    netstrata.estimate(study, client=cluster.client, max_work=1e7)
    with throttle_process(throttled):
        plan = plan_estimate(study, client=cluster.client, **options)
        both = trace_estimate(cluster, study, **options)
    print(plan)
    ideal = single.seconds / (1 + THROTTLED_SPEED)
    print(
        f"single {single.seconds:.1f} s, ideal {ideal:.1f} s, "
        f"both {both.seconds:.1f} s ({both.seconds / ideal - 1:+.1%})"
    )
    times = np.array([(each.seconds, each.predicted_seconds) for each in both.rounds])
    rows = {f"round {number}": row for number, row in enumerate(times, 1)}
    rows |= {"all rounds": times.sum(axis=0), "--plan": (times[0, 0], plan.predicted_seconds)}
    for name, (actual, predicted) in rows.items():
        print(
            f"{name}: {actual:.2f} s, predicted {predicted:.2f} s ({predicted / actual - 1:+.0%})"
        )


def measure_costs(cluster):
    """Profile the 500-node study on one worker at two precisions, and project larger clusters."""
    study = load_large_study()
    scheduler = psutil.Process(cluster.scheduler.pid)
    add_worker(cluster, "only", 0)
    netstrata.estimate(study, client=cluster.client, max_work=2e7)
    for precision in (0.01, 0.003):
        start_cpu_seconds = sum(scheduler.cpu_times()[:2])
        with get_task_stream(cluster.client) as stream:
            trace = trace_estimate(cluster, study, precision=precision)
        scheduler_cpu_seconds = sum(scheduler.cpu_times()[:2]) - start_cpu_seconds
        profile = Counter()
        for record in stream.data:
            phase = "benchmarks" if record["key"].startswith(("benchmark", "shared")) else "tasks"
            profile[phase] += sum(step["stop"] - step["start"] for step in record["startstops"])
        profile["scheduling"] = trace.round_seconds - profile.total()
        profile["client"] = trace.seconds - trace.round_seconds
        print(f"\nPrecision {precision}: {trace.seconds:.2f} s")
        for phase, seconds in profile.items():
            print(f"  {phase}: {seconds:.2f} s, {seconds / trace.seconds:.1%}")
        print(f"  the worker had {trace.executor.cpu_seconds / profile['tasks']:.0%} of its core")

        shared_bytes, round_bytes = report_transfer_sizes(trace)
        overhead = scheduler_cpu_seconds + sum(each.client_cpu_seconds for each in trace.rounds)
        batch_overhead = overhead / len(stream.data)
        print(f"  {len(stream.data)} Dask tasks, {1e3 * batch_overhead:.1f} ms of overhead each")
        for worker_count in (16, 256):
            seconds = trace.seconds - profile["tasks"]
            seconds += project_rounds(
                trace, worker_count, batch_overhead, shared_bytes, round_bytes
            )
            speed_up = trace.seconds / seconds
            print(f"  projected for {worker_count} workers: {seconds:.1f} s, {speed_up:.1f} times")


def report_transfer_sizes(trace):
    """Print the sizes by task type. Return the bytes of shared fields, and each round's others."""
    sizes_by_type = defaultdict(list)
    shared_sizes = {}
    round_bytes = []
    for each in trace.rounds:
        round_bytes.append(0)
        for task, result in zip(each.tasks, each.results, strict=True):
            sizes = {
                id(value): len(serialize_value(value))
                for value in (type(task), *task.field_values.values())
                if id(value) not in shared_sizes
            }
            shared_sizes |= {key: size for key, size in sizes.items() if size >= MIN_SHARED_BYTES}
            sent_bytes = sum(size for size in sizes.values() if size < MIN_SHARED_BYTES)
            received_bytes = len(serialize_value(result))
            sizes_by_type[task.task_type].append((sent_bytes, received_bytes))
            round_bytes[-1] += sent_bytes + received_bytes
    for task_type, pairs in sizes_by_type.items():
        mean = np.mean(pairs, axis=0) / 1e3
        maximum = np.max(pairs, axis=0) / 1e3
        print(
            f"  {len(pairs)} {task_type} tasks, kB sent / received: "
            f"mean {mean[0]:.1f} / {mean[1]:.1f}, max {maximum[0]:.1f} / {maximum[1]:.1f}"
        )
    shared_bytes = sum(shared_sizes.values())
    all_pairs = np.concatenate(list(sizes_by_type.values()))
    sent, received = np.add(all_pairs.sum(axis=0), (shared_bytes, 0)) / len(all_pairs) / 1e3
    print(f"  shared: {shared_bytes / 1e3:.0f} kB; mean with it: {sent:.0f} / {received:.0f} kB")
    return shared_bytes, round_bytes


def project_rounds(trace, worker_count, batch_overhead, shared_bytes, round_bytes):
    """Return the projected seconds of all rounds, after sending the shared fields over one link.

    A round lasts as long as the slowest of the workers, the scheduler and its network link.
    """
    workers = [Worker(str(index), "", 1) for index in range(worker_count)]
    seconds = min(worker_count, MAX_BENCHMARK_COPIES) * shared_bytes / LAN_BYTES_PER_SECOND
    for each, byte_count in zip(trace.rounds, round_bytes, strict=True):
        assignments = assign_task_batches(each.tasks, workers, trace.executor.throughput)
        overhead = batch_overhead * sum(len(assignment.batches) for assignment in assignments)
        makespan = max(assignment.seconds for assignment in assignments)
        seconds += max(makespan, overhead, byte_count / LAN_BYTES_PER_SECOND)
    return seconds


def measure_interrupt_latency(cluster):
    """Time from Ctrl-C in a long run until the worker is idle and the command has exited."""
    add_worker(cluster, "only", 0)
    for solver in (netstrata.estimate, netstrata.simulate):
        solver(load_large_study(), client=cluster.client, max_work=2e7)
    study = ["gabriel/500/0", "--demands", "gravity", "--capacity", "10 Gb/s", "--load", 0.8]
    for command in (["estimate", "--precision", 0.001], ["simulate", "--messages", 1e10]):
        for flag, value in (("--workers", 2), ("--scheduler", cluster.address)):
            process = cluster.start_netstrata(*command, *study, flag, value)
            time.sleep(12)
            start_time = time.monotonic()
            process.send_signal(signal.SIGINT)
            wait_until(lambda: not list_executing_keys(cluster.client))
            idle = f"worker idle in {time.monotonic() - start_time:.2f} s, "
            is_partial = b"partial" in process.stdout.read()
            print(
                f"{command[0]} {flag}: {idle if flag == '--scheduler' else ''}"
                f"exit {process.wait()} in {time.monotonic() - start_time:.2f} s, "
                f"partial result: {is_partial}"
            )


def main():
    benchmarks = {
        "uneven": measure_uneven_workers,
        "costs": measure_costs,
        "interrupt": measure_interrupt_latency,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    run_benchmark = benchmarks[parser.parse_args().benchmark]
    with tempfile.TemporaryDirectory() as directory, LoopbackCluster(Path(directory)) as cluster:
        run_benchmark(cluster.connect_client())


if __name__ == "__main__":
    main()
