"""The versions that a task's result depends on."""

import hashlib
import importlib.metadata
from functools import cache
from pathlib import Path

import numba
import numpy as np

# In a checkout, the last four lie outside the directory of `netstrata`.
_SOURCE_PACKAGES = (
    "netstrata",
    "netstrata.analysis",
    "netstrata.background",
    "netstrata.stratify",
    "netstrata.vchannel",
)


@cache
def get_versions() -> dict[str, str]:
    """Return the version of each package that a task's result depends on.

    netstrata's includes a digest of its source, since two checkouts can share a version number.
    """
    sources = {}
    for package in _SOURCE_PACKAGES:
        directory = Path(importlib.import_module(package).__path__[0])
        for path in directory.rglob("*.py"):
            sources[*package.split("."), *path.relative_to(directory).parts] = path
    digest = hashlib.sha256()
    for _, path in sorted(sources.items()):
        digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return {
        "netstrata": f"{importlib.metadata.version('netstrata')}+{digest.hexdigest()[:12]}",
        "NumPy": np.__version__,
        "Numba": numba.__version__,
    }
