"""The study, its routing, and the routed network as arrays."""
