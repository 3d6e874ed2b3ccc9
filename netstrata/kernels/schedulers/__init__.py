"""Schedulers, one to a module."""
