"""Errors, array types, the JIT cache, random streams, units and atomic files."""
