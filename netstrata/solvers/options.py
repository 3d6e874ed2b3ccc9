"""The options of the solvers: their keywords, defaults and valid ranges."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, cast

from netstrata.background.channel import BackgroundModel
from netstrata.common.arguments import require_between, require_choice, require_integer
from netstrata.common.errors import InputError
from netstrata.common.text import suggest_alternative
from netstrata.execution.runner import ExecutionKeywords
from netstrata.results.metric_types.percentile import parse_percentiles

# The relative half-width of a stratum's mean may be this many times that of the network's.
STRATUM_PRECISION_FACTOR = 3
# Nearer to 0 or 1, rounding makes the quantile of (1 + confidence) / 2 zero or infinite.
_MIN_CONFIDENCE = 1e-12
_MAX_CONFIDENCE = 1 - 1e-12
# No budget reaches a finer precision, and the variance limit, its square, must not underflow.
_MIN_PRECISION = 1e-15


class SolverKeywords(ExecutionKeywords, total=False):
    """The keywords that `estimate` and `simulate` share. `estimate` documents each."""

    precision: float
    confidence: float
    max_work: float
    max_time: float | None
    weight: Literal["messages", "paths"]
    theta: float | None
    epsilon: float | None
    max_classes: int | None
    resample_sizes: bool
    paths: Sequence[tuple[str, str]]
    deadline: float | str | None
    deadline_share: float
    percentiles: Sequence[float]
    seed: int


class EstimateKeywords(SolverKeywords, total=False):
    """The keywords of `estimate`, which `validate` and the design studies also take."""

    background: BackgroundModel
    pilot: bool


@dataclass(frozen=True, kw_only=True)
class SolverOptions:
    """The validated options that determine a run's numbers. `estimate` documents each."""

    precision: float = 0.01
    confidence: float = 0.95
    max_work: float = 2e9
    max_time: float | None = None
    weight: Literal["messages", "paths"] = "messages"
    theta: float | None = None
    epsilon: float | None = None
    max_classes: int | None = None
    resample_sizes: bool = False
    paths: Sequence[tuple[str, str]] = ()
    deadline: float | str | None = None
    deadline_share: float = 0.99
    percentiles: Sequence[float] = ()
    seed: int = 0
    background: BackgroundModel = "feeders"
    pilot: bool = True

    def __post_init__(self) -> None:
        require_between("precision", self.precision, _MIN_PRECISION, 1, "0.01 means within 1%")
        require_between(
            "confidence", self.confidence, _MIN_CONFIDENCE, _MAX_CONFIDENCE, "0.95 means 95%"
        )
        require_between("max_work", self.max_work, 0, math.inf, "it counts packet-hops, as in 1e9")
        if self.max_time is not None:
            require_between("max_time", self.max_time, 0, math.inf, "it is in seconds")
        require_between("deadline_share", self.deadline_share, 0, 1, "0.99 means 99% in time")
        require_choice("weight", self.weight, ("messages", "paths"))
        require_choice("background", self.background, ("feeders", "poisson"))
        require_integer("seed", self.seed, 0)
        object.__setattr__(self, "percentiles", parse_percentiles(self.percentiles))
        if any(isinstance(pair, str) or len(pair) != 2 for pair in self.paths):
            raise InputError("`paths` must be a list of pairs, such as [('Berlin', 'Bremen')].")


def parse_keywords(
    keywords: Mapping[str, Any], keyword_type: type = EstimateKeywords
) -> tuple[SolverOptions, ExecutionKeywords]:
    """Split a call's keywords into its solver options and the arguments of its `TaskRunner`.

    Args:
        keywords: The keywords of the call.
        keyword_type: The TypedDict of the keywords that the call takes. Those that belong to
            neither the solver nor the runner are left to the caller.

    Raises:
        TypeError: A keyword is not in `keyword_type`.
    """
    valid_names = keyword_type.__annotations__
    for name in keywords.keys() - valid_names:
        raise TypeError(f"Unexpected keyword {name!r}. {suggest_alternative(name, valid_names)}")

    def select_keywords(names: Mapping[str, object]) -> dict[str, Any]:
        return {name: value for name, value in keywords.items() if name in names}

    options = SolverOptions(**select_keywords(SolverOptions.__annotations__))
    return options, cast(ExecutionKeywords, select_keywords(ExecutionKeywords.__annotations__))
