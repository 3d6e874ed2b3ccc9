"""The NETWORK argument, with the options for reading it."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import netstrata
from netstrata.common.errors import InputError

if TYPE_CHECKING:
    from netstrata.network.study import Study


@dataclass(frozen=True)
class StudySource:
    """The arguments of `netstrata.load`: the source `network`, and the `keywords` given."""

    network: str
    keywords: dict[str, Any]

    @property
    def has_generated_demands(self) -> bool:
        """Whether the demands come from a model, such as gravity."""
        from netstrata.io.assembly.demands import GENERATED_DEMAND_MODELS

        return self.keywords.get("demands") in GENERATED_DEMAND_MODELS

    def load_study(self) -> "Study":
        """Load the study."""
        return netstrata.load(self.network, **self.keywords)

    def require_distinct_output(self, output: Path | None) -> None:
        """Raise InputError if `output` is one of the files that the study is read from."""
        from netstrata.io.readers.study_file import list_referenced_tables

        if output is None:
            return
        names = [self.network, self.keywords.get("nodes"), self.keywords.get("demands")]
        files = [Path(name) for name in names if name]
        encoding = self.keywords.get("encoding")
        tables = [table for file in files for table in list_referenced_tables(file, encoding)]
        inputs = [path.resolve() for path in (*files, *tables)]
        if output.resolve() in inputs:
            raise InputError(f"{output} is an input of this run. Write to another file.")

    def load_counterpart(self, network: str, baseline: "Study") -> "Study":
        """Load `network` with these options, scaled as they scaled the study `baseline`.

        Scaling each network to its own peak load would hide the change between the two.
        """
        import numpy as np

        keywords = {name: value for name, value in self.keywords.items() if name != "load"}
        if self.has_generated_demands:
            demands = netstrata.describe(baseline).demands.rename(columns={"rate": "rate (b/s)"})
            keywords |= {"demands": demands, "both_ways": False}
        elif "load" not in self.keywords:
            return netstrata.load(network, **keywords)
        try:
            unscaled = netstrata.load(self.network, **keywords)
        except InputError:  # it lacks capacities, and `load` chose them
            capacity = np.median(baseline.links.capacity)
            return netstrata.load(network, **keywords | {"capacity": capacity})
        factor = baseline.demands.rate.sum() / unscaled.demands.rate.sum()
        return netstrata.scale_demands(netstrata.load(network, **keywords), factor)
