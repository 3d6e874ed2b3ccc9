"""Batch Poisson arrivals: a geometric number of messages, of mean `mean_length`, at a time."""

from netstrata.common import units
from netstrata.io.schema import NumericField
from netstrata.network.components import ARRIVAL_MODELS, ArrivalModel

MAX_MEAN_LENGTH = 1e6  # a simulator keeps a whole burst in memory
MEAN_LENGTH_FIELD = NumericField(units.DIMENSIONLESS, 1.0, magnitudes=(1.0, MAX_MEAN_LENGTH))

ARRIVAL_MODELS.register_component(
    ArrivalModel(name="bursts", code=1, parameters={"mean_length": MEAN_LENGTH_FIELD})
)
