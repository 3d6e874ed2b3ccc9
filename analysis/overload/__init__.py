"""Restoration of the wait and the loss that a run with reduced buffers omits."""
