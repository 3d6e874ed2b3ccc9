"""CPU time to load tables of demands, by row count and number format.

python benchmarks/loading.py
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import netstrata

NODE_COUNT = 1500
ROW_COUNTS = (250_000, 500_000, 1_000_000, 2_000_000)


def write_demands(path: Path, number_format: str, row_count: int, names: np.ndarray) -> None:
    """Write `row_count` random demands between `names` to `path`, in `number_format`."""
    rng = np.random.default_rng(0)
    source, target = np.divmod(rng.permutation(NODE_COUNT**2)[:row_count], NODE_COUNT)
    rates = rng.uniform(0.1, 900, row_count).round(4)
    table = pd.DataFrame({"source": names[source], "target": names[target], "rate (Mb/s)": rates})
    if number_format == "unit in each cell":
        table["rate"] = table.pop("rate (Mb/s)").astype(str) + " Mb/s"
    csv_options = {"sep": ";", "decimal": ","} if number_format == "decimal commas" else {}
    table.to_csv(path, index=False, **csv_options)


def main() -> None:
    names = np.array([f"router-{number}" for number in range(NODE_COUNT)], object)
    links = pd.DataFrame({"source": names, "target": np.roll(names, 1), "capacity": "100 Gb/s"})
    load = netstrata.load  # a lazy import, kept out of the timings
    print(f"{'CPU seconds':20}", *(f"{row_count:>10,}" for row_count in ROW_COUNTS))
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "demands.csv"
        for number_format in ("unit in the header", "unit in each cell", "decimal commas"):
            seconds = []
            for row_count in ROW_COUNTS:
                write_demands(path, number_format, row_count, names)
                start = time.process_time()
                load(links, demands=path)
                seconds.append(time.process_time() - start)
            print(f"{number_format:20}", *(f"{elapsed:10.2f}" for elapsed in seconds))


if __name__ == "__main__":
    main()
