"""The baseline of the speed benchmark: the whole network in SimPy, one event per message and hop.

It is optimized: timeout callbacks replace processes, Lindley's recursion replaces a `Resource`,
and random numbers are drawn in bulk. It measures only the mean delay, and supports only
links and Poisson arrivals.
"""

import numpy as np
import simpy

from netstrata.network.routed_network import route_study


class PeerSimulator:
    """A model of `study` in another simulator. Routing is in the constructor, and is not timed.

    A subclass's `simulate(message_count, seed=0)` returns the message-hops and the mean delay.
    """

    is_installed = True

    def __init__(self, study):
        is_bursty = any(traffic.arrivals.kind != "poisson" for traffic in study.traffic)
        if is_bursty or np.isfinite(study.nodes.service_rate).any():
            raise ValueError("`study` must have Poisson arrivals and no node service rates.")
        self._study = study
        network = route_study(study)
        self._rates = network.demand_rate
        paths = network.build_first_route_incidence(np.arange(len(self._rates)))
        links = np.split(network.ingresses.element[paths.indices], paths.indptr[1:-1])
        self._paths = [path.tolist() for path in links]

    def _draw_arrivals(self, message_count, seed):
        """Draw (interarrival time, demand, size) from the superposed Poisson process."""
        rng = np.random.default_rng(seed)
        total_rate = self._rates.sum()
        demands = rng.choice(len(self._rates), message_count, p=self._rates / total_rate)
        sizes = np.empty(message_count)
        for class_index, traffic in enumerate(self._study.traffic):
            rows = np.flatnonzero(self._study.demands.traffic[demands] == class_index)
            sizes[rows] = rng.choice(traffic.size.bytes, len(rows), p=traffic.size.weights)
            if traffic.size.kind == "exponential":
                sizes[rows] *= rng.exponential(size=len(rows))
        interarrivals = rng.exponential(1 / total_rate, message_count)
        return zip(interarrivals.tolist(), demands.tolist(), sizes.tolist(), strict=True)


class SimPyNetwork(PeerSimulator):
    def simulate(self, message_count, seed=0):
        arrivals = self._draw_arrivals(message_count, seed)
        paths = self._paths
        byte_times = (8 / self._study.links.capacity).tolist()
        propagation = self._study.links.delay.tolist()
        busy_until = [0.0] * len(byte_times)
        env = simpy.Environment()
        timeout = env.timeout
        hops = 0
        total_delay = 0.0

        def forward_message(now, created, size, path, hop):
            nonlocal hops, total_delay
            link = path[hop]
            start = busy_until[link]
            departure = (start if start > now else now) + byte_times[link] * size
            busy_until[link] = departure
            arrival = departure + propagation[link]
            hop += 1
            if hop < len(path):
                event = timeout(arrival - now, (arrival, created, size, path, hop))
                event.callbacks.append(handle_arrival)
            else:
                hops += hop
                total_delay += arrival - created

        def handle_arrival(event):
            forward_message(*event.value)

        def generate_messages():
            now = 0.0
            for interarrival, demand, size in arrivals:
                yield timeout(interarrival)
                now += interarrival
                forward_message(now, now, size, paths[demand], 0)

        env.process(generate_messages())
        env.run()
        return hops, total_delay / message_count
