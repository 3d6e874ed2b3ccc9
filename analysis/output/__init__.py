"""Simulation output analysis: batch means, histograms and confidence intervals."""
