"""The surrogate's fit, its leave-one-out error and its range."""

import numpy as np
import pytest

from netstrata.analysis.estimator.surrogate import fit_surrogate
from netstrata.analysis.estimator.surrogate_features import PathFeatures


def build_features(values):
    return PathFeatures(values, [values[:, :1], values[:, 1:]])


def test_error_is_that_of_refitting_without_each_path():
    rng = np.random.default_rng(0)
    values = rng.random((45, 3))
    stratum_index = np.repeat([0, 1, 2], [20, 20, 5])
    responses = values[:, :1] ** 3 + values[:, 1:2] + stratum_index[:, None]
    surrogate = fit_surrogate(build_features(values), responses, stratum_index, 4)

    design = np.hstack([values, np.eye(3)[stratum_index]])
    errors = [
        design[row] @ np.linalg.lstsq(np.delete(design, row, 0), np.delete(responses, row))[0]
        - responses[row, 0]
        for row in range(40)
    ]
    expected = np.sqrt(np.square(errors).reshape(2, 20).mean(axis=1))
    assert surrogate.error[:, 0] == pytest.approx([*expected, np.inf, np.inf], rel=1e-4)


def test_linear_response_is_reproduced_and_outliers_are_out_of_range():
    values = np.random.default_rng(1).random((100, 2))
    slopes = np.array([[2.0], [-1.0]])
    surrogate = fit_surrogate(build_features(values), values @ slopes + 3, np.zeros(100, int), 1)
    queries = build_features(np.array([[0.5, 0.25], [0.5, 2.0]]))
    predictions = surrogate.predict_responses(queries, np.zeros(2, int))
    assert predictions[:, 0] == pytest.approx([3.75, 2], rel=1e-5)
    assert surrogate.is_in_range(queries).tolist() == [True, False]
