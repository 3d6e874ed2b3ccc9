"""Tables and summary of a capacity design."""

import math

import pandas as pd
from rich.console import RenderableType

from netstrata.common.units import format_rate
from netstrata.design.catalogue import KEEP_OPTION_NAME
from netstrata.formatting.tables import build_table

_MAX_LISTED_LINKS = 20


def summarize_sizing(cost: float, baselines: dict[str, float], objective: str) -> str:
    """Describe the cost of a design.

    Args:
        cost: Total price of the design.
        baselines: Cost of each baseline rule, or NaN if it does not meet the objective.
        objective: Description of the objective.
    """
    baseline_costs = "; ".join(
        f"{rule}: {'none meets it' if math.isnan(amount) else format_price(amount)}"
        for rule, amount in baselines.items()
    )
    return f"For {objective}, the cost is {format_price(cost)} ({baseline_costs})."


def build_link_tables(links: pd.DataFrame) -> list[RenderableType]:
    """Tabulate the most expensive `links`, and the total of each bundle."""
    links = links.sort_values(["price", "load"], ascending=False)
    upgraded = links[links["modules"] != KEEP_OPTION_NAME]
    rows = [
        [
            f"{link.source} - {link.target}",
            format_rate(link.rate),
            link.modules,
            f"{link.load:.1%}",
            format_price(link.price),
        ]
        for link in upgraded.head(_MAX_LISTED_LINKS).itertuples()
    ]
    title = "Links"
    if len(upgraded) > _MAX_LISTED_LINKS:
        title += f": the {_MAX_LISTED_LINKS} most expensive of {len(upgraded):,}"
    headers = ["<link", "traffic", "<modules", "util.", "price"]
    tables = [build_table(title, headers, rows)] if rows else []
    totals = links.groupby("modules", sort=False)["price"].agg(["size", "sum"])
    orders = [[name, f"{count:,}", format_price(cost)] for name, count, cost in totals.itertuples()]
    return [*tables, build_table("To buy", ["<modules", "links", "cost"], orders)]


def format_price(amount: float) -> str:
    """Format `amount` to six significant digits, or as an integer from 100,000."""
    return f"{amount:,.0f}" if amount >= 1e5 else f"{amount:,.6g}"
