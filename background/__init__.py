"""The cross traffic of one path: what the rest of the network sends through its elements."""
