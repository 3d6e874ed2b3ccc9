"""Validation of a `RawStudy`, and the defaults for the values that it omits.

A function with a `notes` parameter appends one sentence to that list per assumption.
"""
