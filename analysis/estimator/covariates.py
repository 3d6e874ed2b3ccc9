"""The covariates of some routes, and the design matrix of each regression on them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from netstrata.analysis.calibration_constants import MEASURED_SHAPE_FACTOR, MIN_RESIDUAL_SCALE
from netstrata.analysis.estimator.regression import DesignMatrix
from netstrata.common.arrays import FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class Covariates:
    """Dimensionless covariates with a row per route, from `CovariateBuilder`.

    Attributes:
        shape_terms: A polynomial in the concentration and the correlation of the route's waits.
        wait_fraction: Mean wait / mean delay, shape (route,).
        additive_terms: Sums of ingress terms. Column 0 is analytic wait / mean delay.
        multipath_terms: Terms in the route's probability within its demand; none if single-path.
        random_effects: Loadings on the effects of the congested elements.
        residual_scale: The scale s_i of the route's own random effect, shape (route,).
        stratum_index: The route's stratum, whose effect also has that scale, shape (route,).
        stratum_count: The number of strata.
    """

    shape_terms: FloatArray
    wait_fraction: FloatArray
    additive_terms: FloatArray
    multipath_terms: FloatArray
    random_effects: FloatArray
    residual_scale: FloatArray
    stratum_index: IntArray
    stratum_count: int

    @cached_property
    def mean_design(self) -> DesignMatrix:
        """The design for the mean. Measured waits are additive, so their shape matters little."""
        scale = self.additive_terms[:, 0] + MEASURED_SHAPE_FACTOR * self.wait_fraction
        fixed_effects = np.hstack([self.additive_terms, self.shape_terms * scale[:, None]])
        return self._build_design(fixed_effects, self.random_effects, self.residual_scale)

    @cached_property
    def discrepancy_design(self) -> DesignMatrix:
        """The design for the discrepancies between the pilot's means and the regression's."""
        shape_terms = self.shape_terms * self.wait_fraction[:, None]
        fixed_effects = np.hstack([shape_terms, self.additive_terms, self.multipath_terms])
        return self._build_design(fixed_effects, self.random_effects, self.residual_scale)

    @cached_property
    def tail_design(self) -> DesignMatrix:
        """The design for quantiles and jitter, which depend more on waits than the mean does.

        It has an intercept, since their baselines are inexact even without waiting.
        """
        scale = 1 / np.sqrt(self.wait_fraction[:, None] + MIN_RESIDUAL_SCALE)
        shape_terms = self.shape_terms * self.wait_fraction[:, None]
        fixed_effects = np.hstack([shape_terms, self.additive_terms, 1 / scale]) * scale
        return self._build_design(
            fixed_effects, self.random_effects * scale, self.residual_scale * scale[:, 0]
        )

    def _build_design(
        self, fixed_effects: FloatArray, random_effects: FloatArray, scale: FloatArray
    ) -> DesignMatrix:
        return DesignMatrix(
            fixed_effects, random_effects, scale, self.stratum_index, self.stratum_count
        )
