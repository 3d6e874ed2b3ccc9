"""A linear surrogate of costly functions of a path, with its leave-one-out error by stratum."""

from dataclasses import dataclass

import numpy as np

from netstrata.analysis.calibration_constants import MIN_SURROGATE_STRATUM_SAMPLES
from netstrata.analysis.estimator.surrogate_features import PathFeatures
from netstrata.common.arrays import BoolArray, FloatArray, IntArray

_RIDGE_PENALTY = 1e-7  # per sample, on standardized regressors, some of which are collinear
_RANGE_MARGIN = 0.1  # the fraction of a variable's sampled range by which it may be exceeded


@dataclass(frozen=True, eq=False)
class Surrogate:
    """A least squares fit with common slopes, and an intercept per stratum.

    Attributes:
        slopes: Shape (regressor, response).
        intercepts: Shape (stratum, response).
        error: The RMS leave-one-out error, shape (stratum, response). It is infinite in a stratum
            with too few samples.
        bounds: The lower and upper limits of the nonlinear variables, shape (2, variable).
    """

    slopes: FloatArray
    intercepts: FloatArray
    error: FloatArray
    bounds: FloatArray

    def predict_responses(self, features: PathFeatures, stratum_index: IntArray) -> FloatArray:
        """Predict the paths with `features` in `stratum_index`, shape (path, response)."""
        responses = self.intercepts[stratum_index]
        splits = np.cumsum([block.shape[1] for block in features.blocks])[:-1]
        for block, slopes in zip(features.blocks, np.split(self.slopes, splits), strict=True):
            responses += block @ slopes
        return responses

    def is_in_range(self, features: PathFeatures) -> BoolArray:
        """Return whether each path's `features` are within the range of the sample's."""
        low, high = self.bounds
        return ((low <= features.nonlinear) & (features.nonlinear <= high)).all(axis=1)


def fit_surrogate(
    features: PathFeatures, responses: FloatArray, stratum_index: IntArray, stratum_count: int
) -> Surrogate:
    """Fit the surrogate to a sample of paths.

    Args:
        features: The sample's features.
        responses: Finite values, shape (path, response).
        stratum_index: Shape (path,).
        stratum_count: The number of strata.
    """
    counts = np.bincount(stratum_index, minlength=stratum_count)[:, None]

    def average_by_stratum(values: FloatArray) -> FloatArray:
        sums = np.zeros((stratum_count, values.shape[1]))
        np.add.at(sums, stratum_index, values)
        return sums / np.maximum(counts, 1)

    design = np.hstack(features.blocks)
    design_means = average_by_stratum(design)
    response_means = average_by_stratum(responses)
    design -= design_means[stratum_index]
    responses = responses - response_means[stratum_index]
    # The offset keeps a regressor that is constant up to rounding from being amplified.
    penalty = _RIDGE_PENALTY * len(design) * (design.var(axis=0) + 1e-6)
    influence = np.linalg.inv(design.T @ design + np.diag(penalty)) @ design.T
    slopes = influence @ responses
    leverage = np.einsum("ij,ji->i", design, influence)[:, None] + 1 / counts[stratum_index]
    residuals = (responses - design @ slopes) / np.maximum(1 - leverage, 1e-6)
    error = np.sqrt(average_by_stratum(residuals**2))
    low = features.nonlinear.min(axis=0)
    high = features.nonlinear.max(axis=0)
    margin = _RANGE_MARGIN * (high - low) + 1e-9
    return Surrogate(
        slopes=slopes,
        intercepts=response_means - design_means @ slopes,
        error=np.where(counts >= MIN_SURROGATE_STRATUM_SAMPLES, error, np.inf),
        bounds=np.array([low - margin, high + margin]),
    )
