"""The interface of a metric."""

from abc import ABC, abstractmethod
from typing import Literal

from netstrata.analysis.estimator.estimated_metrics import EstimationContext
from netstrata.analysis.output.intervals import IntervalArray
from netstrata.analysis.output.simulated_metrics import MeasurementContext
from netstrata.common.arrays import FloatArray


class Metric(ABC):
    """A reported quantity: its schema, its estimator and its measurement.

    Attributes:
        name: The column name and JSON key.
        unit: "time" for seconds, or "fraction" for a value in [0, 1].
        is_higher_better: Whether an increase is an improvement.
        has_path_interval: Whether the path table has the confidence limits besides the value.
        is_hidden_if_zero: Whether text omits the metric if its upper confidence limit is 0.
        includes_propagation: Whether a route's propagation delay adds to the metric.
        is_zero_without_drops: Whether it is exactly 0 in a network that cannot drop a message.
    """

    name: str
    unit: Literal["time", "fraction"]
    is_higher_better = False
    has_path_interval = True
    is_hidden_if_zero = False
    includes_propagation = False
    is_zero_without_drops = False

    def is_applicable(self, deadlines: FloatArray) -> bool:
        """Return whether a run with these `deadlines` (seconds or NaN, by traffic class) has it."""
        return True

    @abstractmethod
    def estimate_interval(self, context: EstimationContext) -> IntervalArray:
        """Estimate the metric from the fitted path model, for each route mixture of `context`."""

    @abstractmethod
    def measure_interval(self, context: MeasurementContext) -> IntervalArray:
        """Measure the metric from recorded statistics, for each domain or demand of `context`."""
