"""Arrival processes, one to a module."""
