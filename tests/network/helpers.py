"""Routes of a routed network as lists of element indices."""

import numpy as np


def list_path_elements(network, demand):
    """Return the elements of the first route of `demand`."""
    return network.ingresses.element[network.get_first_route_ingresses(demand)].tolist()


def list_routes(network, demand):
    """Return the probability and the elements of each route that represents `demand`."""
    routes = network.expand_routes(np.array([demand]))
    return [
        (probability, network.ingresses.element[network.get_route_ingresses(key)].tolist())
        for key, probability in zip(routes.key, routes.probability, strict=True)
    ]
