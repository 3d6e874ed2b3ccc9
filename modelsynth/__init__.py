"""Model synthesis: simulation models that are composed from components.

history = modelsynth.load("examples/fly.lccd").run(until=3)
history.characteristics["fly.distance"]
"""

from modelsynth.errors import EventLoop, Fault, ModelError, PeerLost, TwoSwitches, TwoWriters
from modelsynth.language.expressions import evaluate_constant
from modelsynth.methods.definition import method
from modelsynth.methods.peers import publish
from modelsynth.methods.registry import MethodRegistry, catalogue
from modelsynth.model import Model, compile_model, load
from modelsynth.storage.history import History, read
from modelsynth.values import Value, convert_to_value

__all__ = [
    "EventLoop",
    "Fault",
    "History",
    "MethodRegistry",
    "Model",
    "ModelError",
    "PeerLost",
    "TwoSwitches",
    "TwoWriters",
    "Value",
    "catalogue",
    "compile_model",
    "convert_to_value",
    "evaluate_constant",
    "load",
    "method",
    "publish",
    "read",
]
