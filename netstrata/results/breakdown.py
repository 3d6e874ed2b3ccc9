"""The decomposition of a mean delay by element."""

import numpy as np
import pandas as pd

from netstrata.common.arrays import FloatArray, IntArray
from netstrata.network.routed_network import RoutedNetwork


def compute_breakdown(
    network: RoutedNetwork,
    loads: FloatArray,
    ingress_waits: FloatArray,
    demands: IntArray,
    weights: FloatArray,
    mean: float,
) -> pd.DataFrame:
    """Compute each element's contribution to a mean delay, in the order of first traversal.

    `share` is the fraction of the messages that traverse the element. `wait` comes from the
    waits of their ingresses, scaled by one factor so that the rows sum to `mean`.

    Args:
        network: The routed network.
        loads: The offered utilization of each element.
        ingress_waits: The mean wait of each ingress, in seconds.
        demands: The indices of the demands to average over.
        weights: The weight of each of the network's demands.
        mean: The weighted mean delay of `demands`, in seconds.
    """
    visits = np.zeros(len(ingress_waits))
    visited = []
    for chunk in network.iter_demand_chunks(demands):
        routes = network.expand_routes(chunk)
        visits += (weights[routes.demand] * routes.probability) @ routes.incidence
        visited.append(pd.unique(routes.incidence.indices))
    ingresses = pd.unique(np.concatenate(visited))
    fraction = visits[ingresses] / weights[demands].sum()
    by_ingress = pd.DataFrame(
        {
            "share": fraction,
            "wait": fraction * ingress_waits[ingresses],
            "service": fraction * network.ingress_service_times[ingresses],
            "propagation": fraction * network.ingress_propagation[ingresses],
        }
    )
    table = by_ingress.groupby(network.ingresses.element[ingresses], sort=False).sum()
    total_wait = np.maximum(mean - table["service"].sum() - table["propagation"].sum(), 0)
    table["wait"] *= total_wait / (table["wait"].sum() or 1)
    table["total"] = table["wait"] + table["service"] + table["propagation"]
    table.insert(0, "element", [network.get_element_name(index) for index in table.index])
    table.insert(1, "load", loads[table.index])
    return table.reset_index(drop=True)
