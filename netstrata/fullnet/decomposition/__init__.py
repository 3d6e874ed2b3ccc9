"""Partitioning of the network into blocks, and the predicted speedup of each partition."""
