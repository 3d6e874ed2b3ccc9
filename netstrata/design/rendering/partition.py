"""Tables of the cuts of a network."""

import math

import pandas as pd
from rich.console import RenderableType

from netstrata.common.units import format_rate, format_time
from netstrata.formatting.tables import build_table, format_percent

_MAX_LISTED_NODES = 3
_MAX_LISTED_NEIGHBORS = 4


def build_cut_table(cuts: pd.DataFrame, study_name: str) -> RenderableType:
    """Tabulate the `cuts` of the study `study_name`, one per row."""
    rows = [
        [
            number,
            cut.method,
            cut.blocks,
            format_rate(cut.traffic),
            format_percent(cut.traffic_share) if cut.traffic else "0",
            format_time(cut.lookahead) if math.isfinite(cut.lookahead) else "unlimited",
            cut.sync,
            f"{cut.speed_up:.2f}",
        ]
        for number, cut in enumerate(cuts.itertuples(), 1)
    ]
    headers = ["cut", "<method", "blocks", "traffic cut", "share", "lookahead", "<sync", "speed-up"]
    return build_table(f"{study_name}: cuts, with their predicted speed-ups", headers, rows)


def build_block_table(title: str, blocks: pd.DataFrame, between: pd.DataFrame) -> RenderableType:
    """Tabulate the blocks of one cut.

    Args:
        title: The table's title.
        blocks: One row per block: `nodes`, `work` and `worker`.
        between: Traffic from each block (row) to each other (column), in bit/s.
    """
    rows = []
    for block, (nodes, work, worker) in blocks.iterrows():
        rates = between.loc[block][between.loc[block] > 0]
        largest = rates.nlargest(_MAX_LISTED_NEIGHBORS)
        flows = [f"{format_rate(rate)} to {neighbor}" for neighbor, rate in largest.items()]
        flows += ["..."] * (len(rates) > _MAX_LISTED_NEIGHBORS)
        names = ", ".join(nodes[:_MAX_LISTED_NODES] + ["..."] * (len(nodes) > _MAX_LISTED_NODES))
        rows.append([block, len(nodes), format_percent(work), worker, "\n".join(flows), names])
    return build_table(title, ["block", "nodes", "work", "<worker", "sends", "<such as"], rows)
