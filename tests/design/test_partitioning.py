"""`partition`, against planted clusters, an exhaustive search and sums over the links."""

import json
from itertools import combinations, product

import networkx as nx
import numpy as np
import pytest
from matplotlib.figure import Figure

import netstrata
from tests.studies import build_link_chain, build_mesh


def build_clustered_study(count, size=5, **options):
    """Cliques in a ring, with far more traffic within each than between them."""
    graph = nx.ring_of_cliques(count, size)
    for a, b, link in graph.edges(data=True):
        link["delay"] = 1e-5 if a // size == b // size else 5e-3
    demands = [
        {"source": a, "target": b, "rate": 100 if a // size == b // size else 1}
        for a, b in product(graph, repeat=2)
        if a != b
    ]
    return netstrata.load(graph, demands=demands, **{"capacity": 1e11, "load": 0.7} | options)


def list_block_nodes(cut):
    return sorted(sorted(map(int, nodes)) for nodes in cut.blocks["nodes"])


def is_cut_link(links, nodes):
    return links["source"].isin(nodes) != links["target"].isin(nodes)


@pytest.mark.parametrize("count", [2, 3, 5])
def test_jump_and_balanced_cuts_find_planted_clusters(count):
    partition = netstrata.partition(build_clustered_study(count), blocks=count, workers=count)
    assert [cut.method for cut in partition.cuts] == ["jump", "balanced"]
    for cut in partition.cuts:
        assert list_block_nodes(cut) == np.arange(5 * count).reshape(count, 5).tolist()
        assert (cut.lookahead, cut.sync) == (5e-3, "conservative")
        assert cut.blocks["worker"].nunique() == count
    assert 0.7 * count < partition.chosen.speed_up < 1.25 * count  # each core adds a cache too


def test_cut_metrics_match_the_cut_links():
    study = build_mesh(delay=0.01, node_queues=True)
    links = netstrata.describe(study).links.query("rate > 0")
    for cut in netstrata.partition(study, workers=8).cuts:
        block = cut.blocks["nodes"].explode().reset_index().set_index("nodes")["block"]
        assert sorted(block.index) == sorted(study.nodes.name)
        tail = links["source"].map(block)
        head = links["target"].map(block)
        between = links[tail != head].groupby([tail, head])["rate"].sum()
        for (sender, receiver), rate in between.items():
            assert cut.between.loc[sender, receiver] == pytest.approx(rate)
        assert cut.traffic_share == pytest.approx(between.sum() / links["rate"].sum())
        assert cut.lookahead == links["delay"][tail != head].min()
        assert cut.blocks["work"].sum() == pytest.approx(1)


def test_balanced_cut_of_a_ring_is_minimal():
    study = netstrata.load(nx.cycle_graph(11), demands="uniform", load=0.5, delay="1 ms")
    links = netstrata.describe(study).links
    cut = netstrata.partition(study, blocks=2).cuts[-1]
    halves = combinations(study.nodes.name, 5)
    assert cut.traffic == pytest.approx(
        min(links["rate"][is_cut_link(links, half)].sum() for half in halves)
    )
    assert cut.blocks["work"].max() == pytest.approx(6 / 11)


def test_cut_avoids_a_zero_delay_link():
    links = build_link_chain("ABCDEFGHIJKLMNOPQRST", delay=0.5)
    links[9]["delay"] = 0
    study = netstrata.load({"links": links}, demands="uniform", load=0.5)
    for sync in ("conservative", "auto"):
        assert netstrata.partition(study, blocks=2, sync=sync).cuts[-1].lookahead == 0.5


def test_disconnected_components_and_idle_nodes():
    links = [*build_link_chain("ABCX"), *build_link_chain("DEF")]
    demands = [{"source": a, "target": b, "rate": 1e6} for a, b in ("AC", "DF")]
    partition = netstrata.partition(netstrata.load({"links": links, "demands": demands}), workers=2)
    assert sorted(partition.chosen.blocks["nodes"]) == [list("ABCX"), list("DEF")]
    assert partition.to_dict()["cuts"][0]["lookahead"] is None
    assert "unlimited" in repr(partition)


def test_no_cut_is_chosen_without_a_speed_up():
    for options, reason in (({"workers": 1}, "one thread"), ({"workers": 2}, "lookahead of")):
        partition = netstrata.partition(build_clustered_study(2, capacity=1e6), **options)
        assert partition.chosen is None
        assert reason in partition.verdict


def test_plots_show_the_blocks():
    partition = netstrata.partition(build_clustered_study(3))
    left, right = Figure().subplots(1, 2)
    assert "3 clusters" in partition.plot_dendrogram(ax=left).get_title("left")
    nodes = partition.plot_map(partition.cuts[0], ax=right).collections[-1]
    assert sorted(np.unique(nodes.get_facecolors(), axis=0, return_counts=True)[1]) == [5, 5, 5]


def test_partition_command(cli, tmp_path):
    command = ["partition", "sndlib/polska", "--load", 0.7]
    plot = tmp_path / "blocks.png"
    cuts = json.loads(cli(*command, "--blocks", 3, "--format", "json").stdout)["cuts"]
    assert [block["block"] for block in cuts[-1]["blocks"]] == [1, 2, 3]
    assert "speed-up" in cli(*command, "--plot", plot).stdout
    assert plot.read_bytes().startswith(b"\x89PNG")
    assert cli(*command, "--format", "csv").stdout.startswith("method,blocks,traffic")
    for invalid_arguments in (
        ["--plot", tmp_path / "a.txt"],
        ["--blocks", 1],
        ["--blocks", 13],
        ["--blocks", "x"],
    ):
        assert cli(*command, *invalid_arguments).exit_code == 2
    assert list(tmp_path.iterdir()) == [plot]
