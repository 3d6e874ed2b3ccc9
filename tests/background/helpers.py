"""Channel specifications of test studies."""

from netstrata.analysis.queueing.reduced_load import solve_reduced_load_fixed_point
from netstrata.background.channel import build_channel_spec
from netstrata.network.routed_network import route_study


def build_longest_channel(study, background="feeders"):
    """Build the channel of the path of `study` with the most hops, with the model `background`."""
    network, queue_model = solve_reduced_load_fixed_point(route_study(study))
    demand = int(network.hop_counts.argmax())
    ingresses = network.get_first_route_ingresses(demand)
    return build_channel_spec(network, queue_model, demand, ingresses, background, False)


def list_source_rates(study):
    """Return the rate of each source in the longest channel of `study`, in messages per second."""
    return build_longest_channel(study).entry_points.flows["rate"]
