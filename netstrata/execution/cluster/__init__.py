"""Running tasks on Dask workers that differ in speed, and that come and go."""
