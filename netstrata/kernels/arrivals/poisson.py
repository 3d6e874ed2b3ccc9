"""Poisson arrivals: the compound Poisson source of `kernels.sources`, with bursts of length 1."""

from netstrata.network.components import ARRIVAL_MODELS, ArrivalModel

ARRIVAL_MODELS.register_component(ArrivalModel(name="poisson", code=0))
