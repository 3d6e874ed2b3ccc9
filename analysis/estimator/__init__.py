"""The stratified regression estimator. docs/method.md gives the method and its modules.

Conventions of this package:

- Times are in seconds, rates in messages per second, and delays are net of propagation.
- A shape names its axes: (route, batch) has a row per route and a column per batch.
- The relative residual of a metric is (true value) / (baseline value) - 1.
- `batch_residuals`, and names ending in `errors`, are an estimate's linearized error terms, one
  per batch. Their sum of squares estimates its variance, up to a factor B / (B - 1) for B batches.
  A linear combination of estimates has the same combination of their terms, which preserves
  covariances without a covariance matrix.
"""
