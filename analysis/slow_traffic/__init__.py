"""Slow sources and rare sizes: their detection, their joint states, and a fluid model."""
