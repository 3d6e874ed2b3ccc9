"""`partition`: the candidate cuts of a network, with their plots."""

from typing import TYPE_CHECKING

from netstrata.design.partitioning import Cut, PartitionAnalysis, analyze_partitions
from netstrata.execution.runner import TaskRunner
from netstrata.network.study import Study

if TYPE_CHECKING:
    from distributed import Client
    from matplotlib.axes import Axes


class Partition(PartitionAnalysis):
    """The result of `partition`: the fields of `PartitionAnalysis`, and two plots."""

    def plot_dendrogram(self, *, ax: "Axes | None" = None) -> "Axes":
        """Plot the cluster merges and the cut at their jump, on `ax` or on a new figure."""
        from netstrata.visualization.plots.blocks import plot_dendrogram  # matplotlib is slow

        return plot_dendrogram(self.study, self.dendrogram, self.active_nodes, ax)

    def plot_map(self, cut: Cut | None = None, *, ax: "Axes | None" = None) -> "Axes":
        """Plot the blocks of `cut`, by default the fastest, on `ax` or on a new figure."""
        from netstrata.visualization.plots.blocks import plot_blocks

        cut = cut or self.chosen or max(self.cuts, key=lambda candidate: candidate.speed_up)
        return plot_blocks(self.study, cut.blocks["nodes"].tolist(), ax)


def partition(
    study: Study,
    *,
    blocks: int | str = "auto",
    sync: str = "auto",
    client: "Client | None" = None,
    workers: int | None = None,
) -> Partition:
    """Propose the cut at the dendrogram's jump and balanced cuts, and predict their speed-ups.

    Args:
        study: The network and its demands.
        blocks: Number of blocks in the balanced cut. Default: "auto", for several cuts.
        sync: "conservative" or "optimistic" synchronization. Default: "auto", for the faster.
        client: A Dask client, to predict for its cluster. Default: this machine.
        workers: Number of local threads to predict for. Default: one per core.
    """
    return Partition(**vars(analyze_partitions(study, blocks, sync, TaskRunner(client, workers))))
