"""Parallel discrete-event execution of one replication, on threads or on a cluster."""
