import numpy as np
import pytest

from netstrata.common.errors import InputError
from netstrata.network.routed_network import route_study
from netstrata.network.study import FIFO, Buffers, Demands, Links, Nodes, Study, TrafficClass
from netstrata.stratify.ranks import build_path_vectors, compute_ingress_ranks
from netstrata.stratify.strata import stratify_paths


def build_chain(link_delays, pairs=None, *, node_delays=None, class_count=1, rates=1.0):
    """Return a directed chain with one demand per pair and traffic class, and its delays."""
    link_count = len(link_delays)
    node_count = link_count + 1
    node_delays = np.zeros(node_count) if node_delays is None else np.array(node_delays, float)
    source, target = np.triu_indices(node_count, 1) if pairs is None else np.array(pairs).T
    nodes = Nodes(
        name=tuple(map(str, range(node_count))),
        service_rate=np.where(node_delays, 1, np.inf),
        lon=np.full(node_count, np.nan),
        lat=np.full(node_count, np.nan),
        buffers=Buffers.create_unlimited(node_count),
    )
    links = Links(
        source=np.arange(link_count),
        target=np.arange(1, node_count),
        capacity=np.ones(link_count),
        delay=np.zeros(link_count),
        weight=np.ones(link_count),
        buffers=Buffers.create_unlimited(link_count),
        discipline=np.full(link_count, FIFO),
        queue_weights=np.ones((link_count, class_count)),
    )
    demands = Demands(
        source=np.tile(source, class_count),
        target=np.tile(target, class_count),
        rate=np.tile(rates * np.ones(len(source)), class_count),
        traffic=np.repeat(np.arange(class_count), len(source)),
    )
    traffic_classes = tuple(TrafficClass(f"class {index}") for index in range(class_count))
    network = route_study(Study("chain", nodes, links, demands, traffic_classes))
    return network, np.outer(np.concatenate([link_delays, node_delays]), np.ones(class_count))


def list_one_hop_pairs(count):
    return [(node, node + 1) for node in range(count)]


def draw_delays(count):
    return np.random.default_rng(0).lognormal(size=count)


def test_path_vectors_match_worked_example():
    # The link scale starts at 1 and the node scale at 0.5; each rank is a factor of 1.5.
    network, delays = build_chain([3, 1, 2], [(0, 2), (1, 3)], node_delays=[1, 0, 0.6, 0])
    ranks = compute_ingress_ranks(network, delays[network.ingresses.element, 0], theta=0.5)
    assert build_path_vectors(network, np.arange(2), ranks).tolist() == [
        [1, 3, 0, 1, 2],
        [1, 2, 0, 0, 1],
    ]


def test_epsilon_sets_stratum_width():
    network, delays = build_chain([2.05, 1, 2, 1.03, 9], list_one_hop_pairs(5))
    assert stratify_paths(network, delays).stratum_index.tolist() == [1, 0, 1, 0, 2]
    assert stratify_paths(network, delays, epsilon=1.5).stratum_index.tolist() == [0, 0, 0, 0, 1]


def test_strata_are_invariant_to_element_order():
    network, delays = build_chain([1, 5, 1], [(0, 2), (1, 3)])
    assert stratify_paths(network, delays).stratum_count == 1


def test_hop_counts_are_merged_only_to_meet_max_classes():
    network, delays = build_chain([2, 1, 1, 9], [(0, 1), (1, 3), (3, 4)])
    assert stratify_paths(network, delays).stratum_count == 3
    assert stratify_paths(network, delays, max_classes=2).stratum_index.tolist() == [0, 0, 1]


def test_path_through_only_node_queue_has_separate_stratum():
    network, delays = build_chain(np.ones(30), list_one_hop_pairs(30), node_delays=[1] + [0] * 30)
    assert stratify_paths(network, delays).stratum_index.tolist() == [1] + [0] * 29


def test_unsampled_paths_are_assigned_to_nearest_cluster():
    level = np.random.default_rng(0).integers(0, 4, 1000)
    network, delays = build_chain(2.0**level, list_one_hop_pairs(1000))
    assert np.array_equal(stratify_paths(network, delays).stratum_index, level)


def test_single_outlier_has_separate_stratum():
    link_delays = np.append(np.geomspace(1, 10, 3000), 100)
    strata = stratify_paths(*build_chain(link_delays, list_one_hop_pairs(3001)), max_classes=8)
    assert np.flatnonzero(strata.stratum_index == 7).tolist() == [3000]


def test_high_rate_paths_have_narrower_strata():
    link_delays = np.geomspace(1, 1000, 200)
    network, delays = build_chain(
        link_delays, list_one_hop_pairs(200), rates=np.repeat([1e3, 1], 100)
    )
    stratum_index = stratify_paths(network, delays, max_classes=20).stratum_index
    assert len(set(stratum_index[:100])) > len(set(stratum_index[100:]))


@pytest.mark.parametrize("max_classes", [1, 3, 4, 40])
def test_strata_are_bounded_sorted_and_of_one_traffic_class(max_classes):
    network, delays = build_chain(draw_delays(20), node_delays=draw_delays(21), class_count=3)
    strata = stratify_paths(network, delays, max_classes=max_classes)
    path_delays = network.sum_along_paths(
        delays[network.ingresses.element, network.ingresses.traffic]
    )
    masks = [strata.stratum_index == index for index in range(strata.stratum_count)]
    traffic_classes = [np.unique(network.study.demands.traffic[mask]).tolist() for mask in masks]
    keys = list(zip(traffic_classes, [path_delays[mask].mean() for mask in masks], strict=True))

    assert strata.stratum_count == max(max_classes, 3) == strata.stratum_index.max() + 1
    assert strata.stratum_index.dtype == np.int32
    assert all(len(classes) == 1 for classes in traffic_classes)
    assert keys == sorted(keys)


def test_stratification_is_deterministic():
    network, delays = build_chain(draw_delays(30))
    first, second = (stratify_paths(network, delays).stratum_index for _ in range(2))
    assert np.array_equal(first, second)


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("theta", 1e-9),
        ("theta", 2),
        ("theta", np.nan),
        ("epsilon", 0),
        ("epsilon", np.inf),
        ("max_classes", 0),
    ],
)
def test_invalid_options_are_rejected(option, value):
    with pytest.raises(InputError, match=option):
        stratify_paths(*build_chain([1.0]), **{option: value})
