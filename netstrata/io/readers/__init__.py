"""One reader per input format. Each returns raw records, which `netstrata.io.assembly` validates.

Throughout, `origin` is the input's name in error messages and assumptions.
"""
