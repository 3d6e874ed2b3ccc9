"""The channel: a SimPy model of one path, with compiled kernels that process message batches."""
