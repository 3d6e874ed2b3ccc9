"""Adapters from the kernels' tables to message arrays and to the naive reference model."""

import numpy as np

from netstrata.background.entry_points import FLOW_DTYPE
from netstrata.common.random_streams import spawn_streams
from netstrata.kernels.scheduling import TIE_TOLERANCE
from netstrata.network.components import SCHEDULERS
from netstrata.vchannel.general_sources import build_generators
from tests import naive


def draw_messages(traffic, rates, class_indices, window_ends, seed=0, build=build_generators):
    """Return the time, size and flow index of the messages of one entry point.

    Args:
        traffic: The traffic classes.
        rates: Messages per second of each flow.
        class_indices: Traffic class of each flow.
        window_ends: End time of each window, in seconds.
        seed: Seed of the random streams. Default 0.
        build: Builds the generators. Default: those for any traffic.
    """
    arrivals = [traffic[index].arrivals for index in class_indices]
    flows = np.zeros(len(rates), FLOW_DTYPE)
    flows["exit_hop"] = np.arange(len(rates))  # identifies the flow of a message
    flows["rate"] = rates
    flows["traffic"] = class_indices
    flows["mean_batch_position"] = [process.mean_length - 1 for process in arrivals]
    flows["is_dedicated"] = [process.requires_dedicated_source for process in arrivals]
    streams = spawn_streams(seed, (0, 0, 0), 1 + flows["is_dedicated"].sum())
    (generator,) = build(flows, traffic, streams)
    messages = np.concatenate([generator(end_time).copy() for end_time in window_ends])
    return messages["time"], messages["size"].astype(float), messages["exit_hop"]


def build_hop_factory(elements, traffic, mean_size):
    """Return a function that builds the reference model's hop through a row of `elements`.

    Args:
        elements: A table of links.
        traffic: The traffic classes, each with its index as its priority.
        mean_size: Mean message size, in bytes.
    """
    assert all(traffic_class.priority == index for index, traffic_class in enumerate(traffic))
    rules = [
        naive.QueueConfig(
            SCHEDULERS.get_component(elements.discipline[row]).name,
            elements.max_messages[row],
            elements.max_bytes[row],
            tuple(elements.queue_weights[row]),
            mean_size * elements.seconds_per_byte[row],
        )
        for row in range(len(elements.seconds_per_byte))
    ]

    def build_hop(name, row, size, class_index, propagation=0.0):
        service_time = elements.seconds_per_byte[row] * size
        return naive.Hop(name, service_time, propagation, size, class_index, rules[row])

    return build_hop


def run_reference_model(messages):
    """Simulate `messages` in the naive model, with the kernels' tolerance for ties."""
    return naive.simulate_messages(messages, tie=TIE_TOLERANCE)
