"""The cost of `estimate` on difficult studies, each beside a control without the difficulty.

python -m benchmarks.hard_cases    # on an idle machine; about five minutes
python -m benchmarks.hard_cases --only width --classes 10 30    # time against traffic classes
"""

import argparse
from functools import partial

import networkx as nx
import numpy as np
import topohub

import netstrata
from benchmarks.headline import GRAVITY_OPTIONS, NETWORK
from benchmarks.timing import MACHINE, print_header, print_row, time_call

CORE_CAPACITY = 100e9
ACCESS_CAPACITY = 100e6


def build_access_study(core_name, site_capacity):
    """Build a core at load 0.8, where every fifth node has a site sending 0.8 ACCESS_CAPACITY.

    Args:
        core_name: The TopoHub name of the core.
        site_capacity: The capacity of each site's link, in bit/s.
    """
    core = nx.node_link_graph(topohub.get(core_name), edges="links")
    matrix = netstrata.load(core, **GRAVITY_OPTIONS | {"capacity": CORE_CAPACITY}).demands
    rows = zip(matrix.source, matrix.target, matrix.rate, strict=True)
    demands = [{"source": str(a), "target": str(b), "rate": rate} for a, b, rate in rows]
    links = [{"source": str(a), "target": str(b), "capacity": CORE_CAPACITY} for a, b in core.edges]
    rate = 0.8 * ACCESS_CAPACITY / len(core)
    for index in range(len(core) // 5):
        links.append({"source": f"site{index}", "target": str(index), "capacity": site_capacity})
        demands += [{"source": f"site{index}", "target": str(node), "rate": rate} for node in core]
    return netstrata.load({"links": links, "demands": demands}, load=0.8)


def build_cases(core_name, fat_tree_name, mesh_name):
    """Map each case to the loaders of its study and its control, on the three named networks."""
    load_access = partial(build_access_study, core_name)
    load_tree = partial(
        netstrata.load, fat_tree_name, demands="uniform", capacity="10 Gb/s", load=0.8
    )
    load_mesh = partial(netstrata.load, mesh_name, **GRAVITY_OPTIONS)
    return {
        "capacities 1000:1 along a path": (
            partial(load_access, ACCESS_CAPACITY),
            partial(load_access, CORE_CAPACITY),
        ),
        f"{fat_tree_name} under ECMP": (load_tree, partial(load_tree, routing="shortest")),
        "real propagation delays": (partial(load_mesh, delay=None), load_mesh),
        "load 0.98": (partial(load_mesh, load=0.98), load_mesh),
    }


def build_ring_study(class_count, discipline):
    """Build a ring of 10 nodes at load 0.7, with a size, a priority and a demand for each class."""
    indices = range(class_count)
    queues = {"discipline": discipline}
    if discipline in ("wfq", "drr"):
        queues["weights"] = [1 + index % 3 for index in indices]
    links = [
        {"source": str(node), "target": str((node + 1) % 10), "capacity": 1e9} | queues
        for node in range(10)
    ]
    traffic = {
        f"t{index}": {"size": f"fixed:{100 + index}", "priority": index} for index in indices
    }
    demands = [
        {
            "source": str(index % 10),
            "target": str((index + 1 + index // 10 % 9) % 10),
            "rate": 1e6,
            "traffic": f"t{index}",
        }
        for index in indices
    ]
    return netstrata.load({"links": links, "traffic": traffic, "demands": demands}, load=0.7)


def time_path_table(solve, class_count, discipline):
    """Return the CPU seconds to load a ring study, `solve` it, and build its table of paths."""
    return time_call(lambda: solve(build_ring_study(class_count, discipline), workers=1).paths)[1]


def print_width_table(class_counts):
    """Print the CPU seconds at each of `class_counts`, and the exponent of their growth."""
    print_header(
        "command", "discipline", *(f"{count} classes" for count in class_counts), "exponent"
    )
    for solve in (netstrata.estimate, netstrata.simulate):
        for discipline in ("fifo", "priority", "wfq", "drr"):
            time_path_table(solve, 2, discipline)  # compiles the kernels
            seconds = [time_path_table(solve, count, discipline) for count in class_counts]
            exponent = np.polyfit(np.log(class_counts), np.log(seconds), 1)[0]
            print_row(solve.__name__, discipline, *map("{:.1f}".format, [*seconds, exponent]))


def time_estimate(load_study):
    """Return the CPU seconds of `load_study` and its estimate, and the precision reached."""
    result, seconds = time_call(lambda: netstrata.estimate(load_study(), workers=1))
    return seconds, result.run.precision_reached


def print_case_table(cases):
    """Print the cost and the precision of each of `cases` and of its control."""
    netstrata.estimate(netstrata.load("fattree/4", demands="uniform"))  # compiles the kernels
    print_header("case", "CPU seconds", "control's", "ratio", "precision", "control's")
    for name, loaders in cases.items():
        (seconds, control_seconds), precisions = zip(*map(time_estimate, loaders), strict=True)
        costs = map("{:.1f}".format, (seconds, control_seconds, seconds / control_seconds))
        print_row(name, *costs, *map("{:.1%}".format, precisions))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--networks",
        nargs=3,
        metavar=("CORE", "FAT_TREE", "MESH"),
        default=("gabriel/100/0", "fattree/16", NETWORK),
    )
    parser.add_argument("--classes", nargs="+", type=int, default=(30, 100, 300))
    parser.add_argument("--only", choices=("cases", "width"))
    arguments = parser.parse_args()
    print(MACHINE)
    if arguments.only != "width":
        print_case_table(build_cases(*arguments.networks))
    if arguments.only != "cases":
        print_width_table(arguments.classes)


if __name__ == "__main__":
    main()
