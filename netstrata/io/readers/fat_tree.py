"""`fattree/K`: the data-center network of Al-Fares, Loukissas and Vahdat (2008).

It has K pods, each of K/2 edge switches and K/2 aggregation switches. An edge switch has K/2
hosts, and an aggregation switch K/2 links to the core. Only the hosts send and receive.
"""

from itertools import product

from netstrata.common.errors import InputError
from netstrata.io.raw_study import RawStudy
from netstrata.io.readers.context import ReadContext
from netstrata.io.readers.node_link import Edges, convert_graph

PREFIX = "fattree/"
_PORT_COUNTS = range(2, 25, 2)  # the routes of a larger tree do not fit in memory


def generate_fat_tree(name: str) -> RawStudy:
    """Generate the fat tree that `name` specifies, such as `fattree/16`."""
    port_count = name.removeprefix(PREFIX)
    if port_count not in map(str, _PORT_COUNTS):
        raise InputError(
            f"{name}: give the switches' number of ports, even and from {_PORT_COUNTS[0]} to "
            f"{_PORT_COUNTS[-1]}. {PREFIX}16 has 1,024 hosts."
        )
    half = int(port_count) // 2
    indices = list(product(range(2 * half), range(half), range(half)))
    links = [(f"h{pod}-{edge}-{host}", f"e{pod}-{edge}") for pod, edge, host in indices]
    links += [(f"e{pod}-{edge}", f"a{pod}-{switch}") for pod, edge, switch in indices]
    links += [(f"a{pod}-{switch}", f"c{switch}-{core}") for pod, switch, core in indices]
    names = dict.fromkeys(node for column in zip(*links, strict=True) for node in column)
    nodes = {node: {"mass": int(node.startswith("h"))} for node in names}
    edges: Edges = [(*link, {}) for link in links]
    return convert_graph(name, nodes, edges, {"routing": "ecmp"}, ReadContext(), directed=False)
