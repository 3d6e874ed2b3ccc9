"""`describe`: a study's contents, assumptions and utilizations, without simulation."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from rich.console import RenderableType

from netstrata.formatting.tables import Renderable
from netstrata.network.routed_network import route_study
from netstrata.network.study import Study
from netstrata.network.topology import require_study
from netstrata.solvers.description_rendering import render_description


@dataclass(frozen=True, eq=False, repr=False)
class Description(Renderable):
    """A routed study, as tables.

    Attributes:
        study: The described study.
        nodes: A row per node, with `service_rate` in messages/s (NaN if it has no queue).
        links: A row per link direction, with rates in bit/s and `delay` in seconds. It has
            `members`, `loss`, `overhead`, `srlg` and `buffer_time` if some link does.
        total_rate: The sum of the demands, in bit/s.
        peak_load: The highest utilization of a link or node, as a fraction.
        assumptions: The defaults that were applied to the input.
    """

    study: Study
    nodes: pd.DataFrame
    links: pd.DataFrame
    total_rate: float
    peak_load: float
    assumptions: list[str]

    @property
    def demands(self) -> pd.DataFrame:
        """A row per demand, with `rate` in bit/s, and `name` if some demand has one."""
        demands = self.study.demands
        names = np.array(self.study.nodes.name, object)
        traffic_names = np.array([traffic.name for traffic in self.study.traffic], object)
        return pd.DataFrame(
            {
                "source": names[demands.source],
                "target": names[demands.target],
                "traffic": traffic_names[demands.traffic],
                "rate": demands.rate,
                **({} if demands.name is None else {"name": demands.name}),
            }
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON document, with row counts instead of the tables."""
        return {
            "nodes": len(self.nodes),
            "links": len(self.links),
            "demands": len(self.study.demands.rate),
            "total_rate": self.total_rate,
            "peak_load": self.peak_load,
            "assumptions": self.assumptions,
        }

    def build_view(self) -> RenderableType:
        return render_description(self)


def describe(study: Study) -> Description:
    """Route `study` and report its utilizations, even if it is overloaded."""
    network = route_study(require_study(study))
    names = np.array(study.nodes.name, object)
    links = study.links
    link_loads, node_loads = np.split(network.loads, [network.link_count])
    columns = vars(links) | {"srlg": [";".join(groups) for groups in links.srlg]}
    service_rate = study.nodes.service_rate
    return Description(
        study,
        nodes=pd.DataFrame(
            {
                "name": names,
                "service_rate": np.where(np.isfinite(service_rate), service_rate, np.nan),
                "load": node_loads,
            }
        ),
        links=pd.DataFrame(
            {
                "source": names[links.source],
                "target": names[links.target],
                "capacity": links.capacity,
                "delay": links.delay,
                "weight": links.weight,
                "rate": link_loads * links.capacity,
                "load": link_loads,
                **{name: columns[name] for name in links.list_nondefault_fields()},
            }
        ),
        total_rate=float(study.demands.rate.sum()),
        peak_load=float(network.loads.max()),
        assumptions=list(study.assumptions),
    )
