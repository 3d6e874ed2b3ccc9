"""Repetitive-service blocking: the previous element serves a message again until it fits.

A message that comes directly from its source has no previous element, and is lost.
"""

from netstrata.kernels.scheduling import has_buffer_space
from netstrata.network.components import ADMISSION_POLICIES, AdmissionPolicy

ADMISSION_POLICIES.register_component(
    AdmissionPolicy(name="retry", code=1, try_admit=has_buffer_space, retries=True)
)
