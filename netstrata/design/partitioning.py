"""The candidate partitions of a network into blocks, with their predicted speed-ups."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from rich.console import Group, RenderableType

from netstrata.analysis.queueing.reduced_load import solve_reduced_load_fixed_point
from netstrata.common.arrays import IntArray
from netstrata.common.errors import InputError
from netstrata.design.rendering.partition import build_block_table, build_cut_table
from netstrata.execution.partitioned import plan_selection
from netstrata.execution.partitioned.platform import find_platform
from netstrata.execution.runner import TaskRunner
from netstrata.formatting.tables import Renderable, build_bullet_list, escape_text
from netstrata.fullnet.compiled_network import compile_network
from netstrata.fullnet.decomposition.clustering import Dendrogram
from netstrata.fullnet.decomposition.cost_model import PartitionPlan
from netstrata.fullnet.decomposition.planner import PartitionPlanner
from netstrata.fullnet.windowed.sweep_plan import plan_exact_sweep
from netstrata.network.routed_network import route_study
from netstrata.network.study import Study
from netstrata.network.topology import require_study
from netstrata.solvers.feasibility import require_stable
from netstrata.solvers.replication_sampler import MAX_SIMULATED_DEMANDS

_DEFAULT_BLOCK_COUNTS = (2, 4)  # Listed even where the platform has too few threads for them.


@dataclass(frozen=True, eq=False)
class Cut:
    """One partition of the nodes into blocks.

    Attributes:
        method: "jump" for the dendrogram's largest jump, or "balanced".
        blocks: One row per block: its `nodes`, its fraction of the `work`, and its `worker`.
        between: Traffic from each block (row) to each other (column), in bit/s.
        traffic_share: The sum of `between`, as a fraction of the traffic on all links.
        lookahead: Minimum delay of the cut links, in seconds; infinite if there are none.
        sync: "conservative" or "optimistic" synchronization.
        window: Length of a synchronization window, in seconds.
        speed_up: Predicted speed-up over one block.
    """

    method: str
    blocks: pd.DataFrame
    between: pd.DataFrame
    traffic_share: float
    lookahead: float
    sync: str
    window: float
    speed_up: float

    @property
    def traffic(self) -> float:
        """The total traffic between blocks, in bit/s."""
        return float(self.between.to_numpy().sum())

    def to_row(self) -> dict[str, Any]:
        """Return the scalar fields, with the number of blocks under `blocks`."""
        names = ("traffic", "traffic_share", "lookahead", "sync", "window", "speed_up")
        scalars = {name: getattr(self, name) for name in names}
        return {"method": self.method, "blocks": len(self.blocks)} | scalars

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON form."""
        return self.to_row() | {
            "lookahead": self.lookahead if np.isfinite(self.lookahead) else None,
            "blocks": self.blocks.reset_index().to_dict("records"),
            "between": self.between.to_numpy().tolist(),
        }


@dataclass(frozen=True, eq=False, repr=False)
class PartitionAnalysis(Renderable):
    """The candidate cuts of a study.

    Attributes:
        study: The partitioned study.
        cuts: The cut at the dendrogram's jump, if there is one, and then the balanced cuts.
        chosen: The fastest cut for a long run, or None if one block is preferable.
        verdict: The recommendation, as a sentence.
        assumptions: The defaults and limits that apply.
        dendrogram: The hierarchical clustering of `active_nodes`.
        active_nodes: Indices of the nodes that carry traffic.
    """

    study: Study
    cuts: list[Cut]
    chosen: Cut | None
    verdict: str
    assumptions: list[str]
    dendrogram: Dendrogram
    active_nodes: IntArray

    @cached_property
    def table(self) -> pd.DataFrame:
        """One row per cut."""
        return pd.DataFrame([cut.to_row() | {"chosen": cut is self.chosen} for cut in self.cuts])

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON form."""
        cuts = [cut.to_dict() | {"chosen": cut is self.chosen} for cut in self.cuts]
        return {"cuts": cuts, "verdict": self.verdict, "assumptions": self.assumptions}

    def build_view(self) -> RenderableType:
        """Render the blocks of each cut, the table of cuts and the verdict."""
        block_tables = (
            build_block_table(f"Cut {number}: {cut.method}", cut.blocks, cut.between)
            for number, cut in enumerate(self.cuts, 1)
        )
        return Group(
            *block_tables,
            *build_bullet_list("Assumptions", self.assumptions),
            build_cut_table(self.table, self.study.name),
            escape_text(self.verdict),
        )


def analyze_partitions(
    study: Study, blocks: int | str, sync: str, runner: TaskRunner
) -> PartitionAnalysis:
    """Plan the candidate cuts of a study, and choose the fastest.

    Args:
        study: The network and its demands.
        blocks: Number of blocks in the balanced cut, or "auto" for several cuts.
        sync: "conservative", "optimistic" or "auto".
        runner: Gives the threads or the cluster to predict the speed-ups for.
    """
    plan_selection.validate_block_options(blocks, sync)
    if blocks == 1:
        raise InputError("`blocks` is 1, which cuts nothing. Give 2 or more, or auto.")
    network, queue_model = solve_reduced_load_fixed_point(route_study(require_study(study)))
    require_stable(network, queue_model)
    platform = find_platform(runner)
    compiled = compile_network(network, queue_model, False, sweep_plan=plan_exact_sweep(network))
    planner = PartitionPlanner(network, compiled, platform)

    balanced = [("balanced", plan) for plan in _plan_balanced_cuts(planner, blocks, sync)]
    candidates = [("jump", planner.plan_jump_cut(sync)), *balanced]
    plans = [plan for _, plan in candidates if plan]
    cuts = [_build_cut(planner, method, plan) for method, plan in candidates if plan]
    fastest = plan_selection.select_fastest_plan(planner, plans)
    chosen = next((cut for cut, plan in zip(cuts, plans, strict=True) if plan is fastest), None)
    verdict = (
        f"Use {len(chosen.blocks)} blocks with {chosen.sync} windows, for a predicted speed-up of "
        f"{chosen.speed_up:.2f}."
        if chosen
        else f"Stay with one block: {fastest}."
    )
    assumptions = list(study.assumptions)
    if len(study.demands.rate) > MAX_SIMULATED_DEMANDS:
        assumptions.append(f"simulate takes at most {MAX_SIMULATED_DEMANDS:,} demands.")
    return PartitionAnalysis(
        study, cuts, chosen, verdict, assumptions, planner.dendrogram, planner.coupling.nodes
    )


def _plan_balanced_cuts(
    planner: PartitionPlanner, blocks: int | str, sync: str
) -> list[PartitionPlan | None]:
    if blocks != "auto":
        return [planner.require_balanced_cut(int(blocks), sync)]
    planner.require_balanced_cut(2, sync)
    counts = {count for count in _DEFAULT_BLOCK_COUNTS if not planner.describe_infeasibility(count)}
    counts.update(planner.list_candidate_block_counts())
    return [planner.plan_balanced_cut(count, sync) for count in sorted(counts)]


def _build_cut(planner: PartitionPlanner, method: str, plan: PartitionPlan) -> Cut:
    coupling = planner.coupling
    index = pd.RangeIndex(1, len(plan.work_fraction) + 1, name="block")
    node_names = np.array(coupling.network.study.nodes.name, object)
    node_blocks = coupling.extend_to_all_nodes(plan.block)
    blocks = {
        "nodes": [node_names[node_blocks == block].tolist() for block in range(len(index))],
        "work": plan.work_fraction,
        "worker": [planner.platform.names[thread] for thread in plan.thread],
    }
    between = coupling.sum_between_groups(plan.block, coupling.traffic).toarray()
    return Cut(
        method=method,
        blocks=pd.DataFrame(blocks, index),
        between=pd.DataFrame(between, index, index),
        traffic_share=float(between.sum() / coupling.traffic.sum()),
        lookahead=plan.sync_config.lookahead,
        sync=plan.sync_config.sync,
        window=plan.sync_config.window,
        speed_up=plan.speed_up,
    )
