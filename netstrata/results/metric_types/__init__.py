"""The metrics, one module each. `netstrata.results.metrics.METRICS` registers them."""
