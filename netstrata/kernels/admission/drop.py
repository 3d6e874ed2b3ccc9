"""Tail drop: a message that does not fit in the buffer is lost."""

from netstrata.kernels.scheduling import has_buffer_space
from netstrata.network.components import ADMISSION_POLICIES, AdmissionPolicy
from netstrata.network.study import TAIL_DROP

ADMISSION_POLICIES.register_component(
    AdmissionPolicy(name="drop", code=TAIL_DROP, try_admit=has_buffer_space, is_tail_drop=True)
)
