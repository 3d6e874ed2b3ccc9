"""Third-party simulators with the same routes, sizes and arrivals, and no propagation delay.

They are optional: `pip install ns.py==0.4.3 ciw==3.2.6`, and Debian's libns3-dev, libgsl-dev and
g++. Each model is minimal: it has no protocol stack, and measures only the mean delay.
"""

import subprocess
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import simpy

from benchmarks.peers import PeerSimulator

NS3_SOURCE = Path(__file__).with_name("ns3_network.cc")


class NsPyNetwork(PeerSimulator):
    is_installed = find_spec("ns") is not None

    def simulate(self, message_count, seed=0):
        from ns.packet.packet import Packet
        from ns.port.port import Port

        env = simpy.Environment()
        delays = []
        hops = 0

        def forward_packet(packet):
            nonlocal hops
            if (link := next(packet.payload, None)) is None:
                delays.append(env.now - packet.time)
            else:
                hops += 1
                ports[link].put(packet)

        def generate_packets():
            for interarrival, demand, size in self._draw_arrivals(message_count, seed):
                yield env.timeout(interarrival)
                forward_packet(Packet(env.now, size, 0, payload=iter(self._paths[demand])))

        ports = [Port(env, capacity) for capacity in self._study.links.capacity.tolist()]
        for port in ports:
            port.out = SimpleNamespace(put=forward_packet)
        env.process(generate_packets())
        env.run()
        return hops, np.mean(delays)


class CiwNetwork(PeerSimulator):
    is_installed = find_spec("ciw") is not None

    def simulate(self, message_count, seed=0):
        import ciw

        interarrivals, demands, sizes = zip(*self._draw_arrivals(message_count, seed), strict=True)

        class TransmissionTime(ciw.dists.Distribution):
            def __init__(self, capacity):
                self.byte_time = 8 / capacity

            def sample(self, t=None, ind=None):
                return self.byte_time * sizes[ind.id_number - 1]

        def get_route(customer, _):
            return [link + 2 for link in self._paths[demands[customer.id_number - 1]]]

        # Node 1 has zero service time, and routes each message to its first link.
        links = [TransmissionTime(capacity) for capacity in self._study.links.capacity]
        network = ciw.create_network(
            arrival_distributions=[ciw.dists.Sequential([*interarrivals, np.inf])]
            + [None] * len(links),
            service_distributions=[ciw.dists.Deterministic(0), *links],
            number_of_servers=[1] * (len(links) + 1),
            routing=ciw.routing.ProcessBased(get_route),
        )
        simulation = ciw.Simulation(network)
        simulation.simulate_until_max_customers(message_count)
        visits = [record for record in simulation.get_all_records() if record.node > 1]
        total_delay = sum(visit.exit_date - visit.arrival_date for visit in visits)
        return len(visits), total_delay / message_count


class Ns3Network(PeerSimulator):
    is_installed = Path("/usr/include/ns3/point-to-point-module.h").exists()

    def __init__(self, study, build_directory):
        super().__init__(study)
        self._executable = Path(build_directory) / "network"
        libraries = [f"-lns3-{name}" for name in ("core", "network", "point-to-point")]
        command = ["g++", "-O2", "-std=c++17", NS3_SOURCE, "-o", self._executable, *libraries]
        subprocess.run(command, check=True)

    def simulate(self, message_count, seed=0):
        capacities = self._study.links.capacity.round().astype(int).tolist()
        rows = [[len(capacities), *capacities], [len(self._paths)]]
        rows += [[len(path), *path] for path in self._paths]
        rows += self._draw_arrivals(message_count, seed)
        text = "\n".join(" ".join(map(str, row)) for row in rows)
        output = subprocess.check_output(self._executable, input=text, text=True)
        return tuple(map(float, output.split()))
