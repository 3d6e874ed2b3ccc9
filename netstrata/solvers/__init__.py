"""The solvers `estimate`, `simulate` and `validate`, on one sequential-sampling loop."""
