"""Plots of a network partition: the dendrogram of the nodes, and the blocks on the map."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from scipy.cluster import hierarchy

from netstrata.common.arrays import IntArray
from netstrata.fullnet.decomposition.clustering import Dendrogram
from netstrata.network.study import Study
from netstrata.visualization.plots.maps import draw_links, draw_nodes, label_nodes
from netstrata.visualization.plots.positions import compute_node_positions
from netstrata.visualization.plots.style import COLORS, GRAY, format_label, prepare_axes, set_title

_MAX_LEAVES = 60  # each lower subtree is drawn as one leaf, with its member count
_PALETTE = np.array([*COLORS, *map(to_hex, colormaps["tab20b"](np.arange(0, 20, 2)))])


def plot_dendrogram(study: Study, tree: Dendrogram, nodes: IntArray, ax: Axes | None) -> Axes:
    """Plot a dendrogram, with the cut at the largest jump in distance.

    Args:
        study: Gives the names.
        tree: The clustering of `nodes`.
        nodes: Indices of the clustered nodes.
        ax: The axes, or None for a new figure.
    """
    ax = prepare_axes(ax)
    cluster_count = tree.count_clusters_at_jump()
    distances = tree.linkage[:, 2]
    _, first_nodes = np.unique(tree.leaf, return_index=True)
    names = [format_label(study.nodes.name[node], 16) for node in nodes[first_nodes]]
    # A merge has the color of its block, or is gray if it joins two blocks.
    blocks = tree.cut_into_clusters(cluster_count)[first_nodes].tolist()
    for left, right in tree.linkage[:, :2].astype(int):
        blocks.append(blocks[left] if blocks[left] == blocks[right] else -1)
    colors = [GRAY if block < 0 else _PALETTE[block % len(_PALETTE)] for block in blocks]
    hierarchy.dendrogram(
        tree.linkage,
        _MAX_LEAVES,
        "lastp",
        labels=names,
        leaf_rotation=90,
        leaf_font_size=7,
        link_color_func=lambda merge: colors[merge],
        ax=ax,
    )
    upper_distance = distances[1 - cluster_count]
    lower_distance = (
        distances[-cluster_count] if cluster_count <= len(distances) else upper_distance / 2
    )
    ax.axhline(np.sqrt(upper_distance * lower_distance), color=GRAY, ls="--", lw=1)
    ax.set_ylim(distances[-_MAX_LEAVES:].min() / 2, distances.max() * 1.5)
    ax.set(yscale="log", ylabel="distance (1 / mean similarity)")
    set_title(ax, f"{study.name}: {cluster_count} clusters at the jump")
    return ax


def plot_blocks(study: Study, blocks: list[list[str]], ax: Axes | None) -> Axes:
    """Plot the network with one color per block, and cut links in black.

    Args:
        study: The network.
        blocks: The node names of each block.
        ax: The axes to draw on, or None for a new figure.
    """
    ax = prepare_axes(ax, 7, 6)
    positions = compute_node_positions(study)
    links = study.links
    block_by_name = {name: index for index, names in enumerate(blocks) for name in names}
    block_index = np.array([block_by_name[name] for name in study.nodes.name])
    node_colors = _PALETTE[block_index % len(_PALETTE)]
    is_cut = block_index[links.source] != block_index[links.target]
    link_colors = np.where(is_cut, "#000000", node_colors[links.source])
    draw_links(ax, study, positions, colors=link_colors, lw=0.8 + is_cut)
    draw_nodes(ax, study, positions, color=node_colors)
    for index in range(min(len(blocks), len(_PALETTE))):
        ax.plot([], [], "o", color=_PALETTE[index], label=f"block {index + 1}")
    ax.legend(frameon=False, fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))
    set_title(ax, f"{study.name}: {len(blocks)} blocks")
    label_nodes(ax, study, positions, priority=np.bincount(links.source, minlength=len(positions)))
    return ax
