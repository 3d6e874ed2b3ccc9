"""Build a `Result` from a problem and a solver's metrics."""

from collections.abc import Iterable
from typing import Protocol

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from netstrata.analysis.output.domains import Domains
from netstrata.analysis.output.intervals import IntervalArray
from netstrata.analysis.queueing.path_delays import compute_kleinrock_delay
from netstrata.common.arrays import BoolArray, FloatArray, IntArray
from netstrata.results.breakdown import compute_breakdown
from netstrata.results.element_table import build_element_table
from netstrata.results.metric_types.base import Metric
from netstrata.results.metrics import RunRecord, get_interval_columns, order_columns, select_metrics
from netstrata.results.result import Result
from netstrata.results.tails import select_tail_levels
from netstrata.solvers.measurement import Measurement
from netstrata.solvers.problem import Problem


class MetricSource(Protocol):
    """A solver's state. `demands` selects the rows, and None selects the domains."""

    @property
    def domains(self) -> Domains: ...

    def compute_metrics(
        self, metrics: Iterable[Metric], demands: IntArray | None
    ) -> tuple[dict[str, IntervalArray], FloatArray]: ...

    def compute_tail(
        self, demands: IntArray | None, levels: Iterable[float]
    ) -> dict[float, IntervalArray]: ...

    def is_simulated(self, demands: IntArray) -> BoolArray: ...

    def get_ingress_waits(self) -> FloatArray: ...

    def list_caveats(self) -> list[str]: ...


def build_result(problem: Problem, provider: MetricSource, run: RunRecord) -> Result:
    """Compute the tables by path class and traffic class, and defer the others.

    Args:
        problem: The problem that was solved.
        provider: The source of the metric values.
        run: The cost and the precision of the run.
    """
    study = problem.network.study
    metrics = select_metrics(problem.options.percentiles)
    if problem.metric_names is not None:
        names = {"mean", "loss", *problem.metric_names}
        metrics = tuple(metric for metric in metrics if metric.name in names)
    tables = _TableBuilder(problem, provider, metrics)
    classes, traffic, network_table = tables.build_domain_tables()
    return Result(
        study=study,
        run=run,
        assumptions=[*study.assumptions, *_list_assumptions(problem), *provider.list_caveats()],
        metrics=metrics,
        classes=classes,
        traffic=traffic,
        network_table=network_table,
        named_demands=problem.named_demands,
        deadline_share=problem.options.deadline_share,
        provider=tables,
    )


class _TableBuilder:
    """The `PathProvider` that computes tables from a solver's state."""

    def __init__(self, problem: Problem, source: MetricSource, metrics: tuple[Metric, ...]) -> None:
        self._source = source
        self._domains = source.domains
        self._metrics = [metric for metric in metrics if metric.is_applicable(problem.deadlines)]
        self._tail_levels = select_tail_levels(metrics)
        self._network = problem.network
        self._study = problem.network.study
        self._traffic_names = np.array([traffic.name for traffic in self._study.traffic], object)
        self._offered = problem.offered_network
        self._kleinrock = compute_kleinrock_delay(self._offered)
        self._kleinrock += self._offered.propagation

    def build_domain_tables(self) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
        """Build the tables of the path classes, of the traffic classes and of the network."""
        domains = self._domains
        names = self._traffic_names
        hops = self._network.hop_counts
        delivered_rate = domains.sum_by_domain(domains.demand_rate * domains.delivered_fraction)
        intervals, propagation = self._source.compute_metrics(self._metrics, None)
        table = pd.DataFrame(
            {
                "least_hops": np.floor(domains.reduce_by_domain(np.fmin, hops)).astype(int),
                "most_hops": np.ceil(domains.reduce_by_domain(np.fmax, hops)).astype(int),
                "paths": domains.sum_by_domain(np.ones(len(hops))).astype(int),
                "traffic": [*names[domains.stratum_traffic_class], *names, ""],
                "traffic_share": delivered_rate / delivered_rate[-1],
                **_convert_to_columns(intervals),
                "propagation": propagation,
                "kleinrock": domains.average_by_domain(self._kleinrock),
            }
        )
        table = table[order_columns(table)]
        classes = table[: domains.stratum_count].copy()
        classes.insert(0, "id", np.arange(1, len(classes) + 1))
        busiest = _find_busiest_demands(domains)
        examples = [self._network.get_path_node_names(demand) for demand in busiest]
        classes.insert(classes.columns.get_loc("traffic_share") + 1, "example", examples)
        return classes, table[len(classes) : -1].set_index("traffic").reset_index(), table[-1:]

    def build_path_table(self, demands: IntArray | None) -> pd.DataFrame:
        if demands is None:
            if isinstance(self._source, Measurement):  # it builds a histogram for each demand
                return pd.concat(map(self.build_path_table, self._network.iter_demand_chunks()))
            demands = np.arange(len(self._network.demand_rate))
        with threadpool_limits(1):
            intervals, _ = self._source.compute_metrics(self._metrics, demands)
        columns = _convert_to_columns(intervals)
        names = [
            name
            for metric in self._metrics
            for name in get_interval_columns(metric.name)[: 3 if metric.has_path_interval else 1]
        ]
        split = names.index("loss") + 1  # The position of `kleinrock` is part of the CSV format.
        node_names = np.array(self._study.nodes.name, object)
        labels = self._study.demands.name
        return pd.DataFrame(
            {
                "source": node_names[self._study.demands.source[demands]],
                "target": node_names[self._study.demands.target[demands]],
                "traffic": self._traffic_names[self._study.demands.traffic[demands]],
                "class": self._domains.stratum_index[demands] + 1,
                "hops": self._network.hop_counts[demands],
                "rate": self._study.demands.rate[demands],
                **{name: columns[name] for name in names[:split]},
                "kleinrock": self._kleinrock[demands],
                "simulated": self._source.is_simulated(demands),
                **{name: columns[name] for name in names[split:]},
                **({} if labels is None else {"name": labels[demands]}),
            },
            index=demands,
            copy=False,
        )

    def build_tail_table(self, demands: IntArray | None) -> pd.DataFrame:
        if demands is None:
            rows = slice(self._domains.stratum_count, -1)
            names = self._traffic_names
        else:
            rows = slice(None)
            names = self._traffic_names[self._study.demands.traffic[demands]]
        with threadpool_limits(1):
            quantiles = self._source.compute_tail(demands, self._tail_levels)
        tables = []
        for level, quantile in quantiles.items():
            delay = IntervalArray(*(array[rows] for array in quantile))
            columns = _convert_to_columns({"delay": delay})
            tables.append(pd.DataFrame({"traffic": names, "level": level, **columns}))
        return pd.concat(tables).sort_index(kind="stable")

    def build_element_table(self) -> pd.DataFrame:
        waits = self._source.get_ingress_waits()
        return build_element_table(self._network, self._offered.loads, waits)

    def build_path_breakdown(self, demands: IntArray) -> pd.DataFrame:
        weights = self._domains.delay_weight[demands]
        mean = np.average(self.build_path_table(demands)["mean"], weights=weights)
        return self._build_breakdown(demands, float(mean))

    def build_class_breakdown(self, class_id: int, mean: float) -> pd.DataFrame:
        demands = np.flatnonzero(self._domains.stratum_index == class_id - 1)
        table = self._build_breakdown(demands, mean)
        return table.sort_values("total", ascending=False, ignore_index=True)

    def _build_breakdown(self, demands: IntArray, mean: float) -> pd.DataFrame:
        waits = self._source.get_ingress_waits()
        weights = self._domains.delay_weight
        return compute_breakdown(self._network, self._offered.loads, waits, demands, weights, mean)


def _find_busiest_demands(domains: Domains) -> IntArray:
    """Return the first demand of the highest rate in each stratum."""
    max_rates = domains.reduce_by_domain(np.fmax, domains.demand_rate)
    candidates = np.flatnonzero(domains.demand_rate == max_rates[domains.stratum_index])
    busiest = np.full(domains.stratum_count, len(domains.demand_rate))
    np.minimum.at(busiest, domains.stratum_index[candidates], candidates)
    return busiest


def _convert_to_columns(intervals: dict[str, IntervalArray]) -> dict[str, FloatArray]:
    return {
        column: array
        for name, interval in intervals.items()
        for column, array in zip(get_interval_columns(name), interval, strict=True)
    }


def _list_assumptions(problem: Problem) -> list[str]:
    assumptions = []
    if problem.options.resample_sizes:
        assumptions.append("Each link resamples a packet's size, as Kleinrock assumes.")
    names = ", ".join(traffic.name for traffic in problem.network.study.traffic if traffic.deadline)
    if names and problem.options.deadline is not None:
        assumptions.append(
            f"The deadline option is not used for traffic classes with their own: {names}."
        )
    return assumptions
