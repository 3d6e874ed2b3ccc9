"""Queueing formulas."""
