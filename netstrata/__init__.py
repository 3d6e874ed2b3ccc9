"""Delay and loss on every path of a packet network, with confidence intervals.

study = netstrata.load("sndlib/germany50", load=0.8)
result = netstrata.estimate(study)
"""

import lazy_loader

# The names in __init__.pyi load on first use, so `netstrata --help` does not import Numba.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
