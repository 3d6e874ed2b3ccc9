"""The findings of a report, as sentences."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from netstrata.common.text import format_count
from netstrata.common.units import format_time
from netstrata.design.rendering.growth import format_checks
from netstrata.formatting.tables import format_percent
from netstrata.results.rendering import describe_interval, format_metric, has_possible_loss
from netstrata.results.result import Result
from netstrata.visualization.reporting.report_data import ReportData


class Finding(NamedTuple):
    """A row of `Report.findings`."""

    topic: str
    finding: str
    alarm: bool = False


def list_findings(data: ReportData) -> list[Finding]:
    """List the findings in `data`, alarms first."""
    findings = [_describe_utilization(data), *_describe_objective(data)]
    if data.result:
        findings += _describe_estimate(data.result)
    if failures := data.failures:
        text = failures.summary
        if len(failures.scenarios) < data.duplex_link_count:
            text += f" These are the busiest of {data.duplex_link_count:,} links."
        is_alarm = bool((failures.scenarios["status"] != "ok").any())
        findings.append(Finding("Link failures", text, is_alarm))
    if validation := data.validation:
        tables = (validation.classes, validation.kleinrock_check)
        count = sum(int((~table["agrees"]).sum()) for table in tables)
        outcome = format_count(count, "group") if count else "no group"
        text = (
            "The estimate differs significantly from whole-network simulation or from Kleinrock's "
            f"exact values in {outcome} of paths."
        )
        findings.append(Finding("Validation", text, not validation.agrees))
    if data.run.note:
        findings.append(Finding("Precision", data.run.note, alarm=True))
    return sorted(findings, key=lambda finding: not finding.alarm)


def _describe_utilization(data: ReportData) -> Finding:
    links = data.description.links
    nodes = data.description.nodes
    peak_load = data.description.peak_load
    link = links.loc[links["load"].idxmax()]
    if link["load"] == peak_load:
        busiest = f"link {link['source']} -> {link['target']}"
    else:
        busiest = f"node {nodes.loc[nodes['load'].idxmax(), 'name']}"
    text = f"The busiest element is {busiest}, at {peak_load:.1%} utilization."
    if overloaded_count := int((links["load"] >= 1).sum() + (nodes["load"] >= 1).sum()):
        text += f" Utilization is 100% or more at {format_count(overloaded_count, 'element')}."
    if not data.result:
        text += " Queues would grow without bound, so there is no delay to estimate."
    return Finding("Utilization", text, bool(overloaded_count) or not data.result)


def _describe_objective(data: ReportData) -> Iterator[Finding]:
    if check := data.objective_check:
        verdict = "Met" if check.is_met else "Missed" if check.is_violated else "Inconclusive"
        text = f"{verdict}. The {'; the '.join(format_checks(check.table))}."
        if len(data.violations):
            text += f" Not shown to meet it: {format_count(len(data.violations), 'demand')}."
        yield Finding("Target", text, not check.is_met)
    if data.headroom:
        yield Finding("Growth", data.headroom.summary)


def _describe_estimate(result: Result) -> Iterator[Finding]:
    network = result.network
    row = result.with_network().iloc[-1].to_dict()
    mean, p99 = (describe_interval(row, metric) for metric in ("mean", "p99"))
    text = f"The mean is {mean}, and the p99 {p99}."
    net_mean = network.mean.value - network.propagation
    if network.propagation:
        text += f" Of the mean, {format_time(net_mean)} is wait and service, the rest propagation."
    if not math.isnan(network.kleinrock):
        error = (network.kleinrock - network.mean.value) / net_mean
        text += (
            f" Kleinrock's formula puts wait and service {format_percent(abs(error))} too "
            f"{'high' if error > 0 else 'low'}."
        )
    yield Finding("Delay", text)
    if has_possible_loss(result):
        yield Finding("Loss", f"Of the packets sent, {describe_interval(row, 'loss')} are lost.")
    if network.in_time:
        threshold = format_metric("in_time", result.deadline_share)
        misses = format_count(len(result.misses), "demand")
        text = f"In time: {describe_interval(row, 'in_time')}. Under {threshold}: {misses}."
        yield Finding("Deadlines", text, len(result.misses) > 0)

    bottleneck = result.elements.nlargest(1, "blame").iloc[0]
    text = f"Of all waiting, {format_percent(bottleneck['blame'])} is at {bottleneck['element']}."
    yield Finding("Bottleneck", text)
    for path in result.paths.dropna(subset="p99").nlargest(1, "p99").to_dict("records"):
        p99 = describe_interval(path, "p99")
        text = f"{path['source']} > {path['target']} has the highest p99: {p99}."
        yield Finding("Slowest path", text)
