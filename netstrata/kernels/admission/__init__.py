"""Admission policies, one to a module."""
