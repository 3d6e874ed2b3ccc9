"""The entry points that read and write studies, with the built-in components registered."""

import netstrata.kernels  # noqa: F401
from netstrata.io.conversion import convert_source, save
from netstrata.io.loading import load

__all__ = ["convert_source", "load", "save"]
