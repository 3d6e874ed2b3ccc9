"""Parallel discrete-event simulation of one run, as logical processes."""
