"""Compiled sources and stations, shared by the virtual channels and the whole-network engine.

Importing a component's module registers it: see `netstrata.network.components`.
"""

# ruff: noqa: F401
from netstrata.kernels.admission import drop, retry
from netstrata.kernels.arrivals import bursts, onoff, periodic, poisson
from netstrata.kernels.schedulers import drr, fifo, priority, wfq
