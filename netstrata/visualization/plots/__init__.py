"""Plots. Each function draws on `ax`, or on a new figure if it is None, and returns the axes."""
