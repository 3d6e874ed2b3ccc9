"""Stratification of paths by delay, and the sampling design within the strata."""
