"""Queueing formulas, simulation output analysis and the stratified regression estimator."""
