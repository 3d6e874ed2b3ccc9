"""Studies with more traffic classes than the regression has slopes for."""

import numpy as np
import pytest
from scipy.optimize import brentq

import netstrata
from netstrata.analysis.calibration_constants import MAX_CLASS_GROUP_COUNT
from netstrata.kernels.schedulers.wfq import approximate_fair_sharing
from netstrata.network.components import ClassLoads

CLASS_COUNT = 2 * MAX_CLASS_GROUP_COUNT


def test_many_priorities_match_cobhams_formula():
    sizes = 100 + 50 * np.arange(CLASS_COUNT)
    class_load = 0.6 / CLASS_COUNT
    study = {
        "links": [{"source": "a", "target": "b", "capacity": 8e6, "discipline": "priority"}],
        "traffic": {
            f"t{index}": {"size": f"fixed:{size}", "priority": index}
            for index, size in enumerate(sizes)
        },
        "demands": [
            {"source": "a", "target": "b", "rate": 8e6 * class_load, "traffic": f"t{index}"}
            for index in range(CLASS_COUNT)
        ],
    }
    service_times = sizes * 1e-6
    idle = 1 - class_load * np.arange(CLASS_COUNT + 1)
    expected = service_times + class_load * service_times.sum() / 2 / (idle[:-1] * idle[1:])
    result = netstrata.estimate(netstrata.load(study), workers=1)
    np.testing.assert_allclose(result.paths["mean"], expected, rtol=0.03)


@pytest.mark.parametrize("total_load", [0.5, 0.95, 1.5])
def test_fair_speed_solves_the_water_filling_equation(total_load):
    rng = np.random.default_rng(0)
    queue_loads = total_load * rng.dirichlet(np.full(12, 0.5), 3)
    queue_weights = rng.uniform(1, 5, queue_loads.shape)
    priorities = np.append(np.arange(12), [0, 0, 7])
    load = queue_loads[:, priorities] / np.bincount(priorities)[priorities]
    weights = queue_weights[:, priorities]
    loads = ClassLoads(load, queue_loads[:, priorities], load, weights, priorities)
    speed, _ = approximate_fair_sharing(loads)

    def compute_excess(level, element, queue):
        speeds = np.minimum(queue_loads[element], level * queue_weights[element])
        speeds[queue] = level * queue_weights[element, queue]  # it is always backlogged
        return speeds.sum() - 1

    levels = [
        [brentq(compute_excess, 0, 1, (row, queue)) for queue in priorities] for row in range(3)
    ]
    np.testing.assert_allclose(speed, weights * levels, rtol=1e-8)
