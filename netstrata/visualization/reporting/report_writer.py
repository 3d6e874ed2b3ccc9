"""`report`, which runs the analyses and writes the page, and its result."""

from dataclasses import dataclass
from os import PathLike
from typing import Any, Unpack

import pandas as pd
from rich.console import Group, RenderableType

from netstrata.common.atomic_files import open_atomically
from netstrata.common.errors import InputError
from netstrata.design.design_result import DesignResult
from netstrata.design.objectives import TargetKeywords
from netstrata.formatting.tables import build_bullet_list
from netstrata.io.readers.text import as_path
from netstrata.network.study import Study
from netstrata.results.rendering import build_run_footer
from netstrata.visualization.reporting.findings import list_findings
from netstrata.visualization.reporting.page import render_page
from netstrata.visualization.reporting.report_data import collect_report_data

_HTML_SUFFIXES = (".html", ".htm")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Report(DesignResult):
    """The summary of a written report.

    Attributes:
        findings: The `topic`, the `finding` and whether it is an `alarm`, as on the page.
    """

    findings: pd.DataFrame

    def build_view(self) -> RenderableType:
        """Render the findings and the run record."""
        lines = list(self.findings["topic"] + ": " + self.findings["finding"])
        return Group(*build_bullet_list("Findings", lines), build_run_footer(self.run))

    def _serialize_fields(self) -> dict[str, Any]:
        return {"findings": self.findings.to_dict("records")}


def report(
    study: Study,
    path: str | PathLike[str],
    *,
    failures: int = 100,
    validate: bool = False,
    **keywords: Unpack[TargetKeywords],
) -> Report:
    """Estimate a study, sweep its utilization, fail its busiest links, and write an HTML page.

    Args:
        study: The network and its demands.
        path: The file to write, ending in .html or .htm.
        failures: The maximum number of links to fail, one at a time. Default: 100.
        validate: Also check the estimate against a whole-network simulation. Default: False.
        **keywords: Those of `estimate`, and optionally a target as for `headroom`. With a target,
            the page says whether it is met, and by how much the demands can grow.
    """
    output_path = as_path(path)
    if output_path.suffix.lower() not in _HTML_SUFFIXES:
        raise InputError(f"Cannot write {output_path}: end the report's name with .html.")
    with open_atomically(output_path) as file:
        data = collect_report_data(study, failures, validate, keywords)
        findings = pd.DataFrame(list_findings(data))
        file.write(render_page(data, findings))
    return Report(findings=findings, assumptions=data.assumptions, run=data.run)
