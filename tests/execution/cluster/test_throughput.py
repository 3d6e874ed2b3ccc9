"""Speed estimates from timings."""

import pytest

from netstrata.execution.cluster.throughput import ThroughputModel


def test_untimed_pair_is_estimated_from_the_timed_ones():
    throughput = ThroughputModel()
    throughput.record_timing("channel", "fast", 8, 1)
    throughput.record_timing("channel", "slow", 2, 1)
    throughput.record_timing("pilot", "fast", 1, 1)
    speeds = throughput.estimate_speeds(["channel", "pilot"], ["fast", "slow", "new"])
    assert speeds[0] == pytest.approx([8, 2, 4])
    assert speeds[1, 1] < speeds[1, 0] == 1


def test_estimate_follows_a_worker_that_slows_down():
    throughput = ThroughputModel()
    for speed in [9] * 1000 + [3] * 15:
        throughput.record_timing("channel", "desktop", speed, 1)
    assert throughput.estimate_speeds(["channel"], ["desktop"]) == pytest.approx(3, rel=0.05)
