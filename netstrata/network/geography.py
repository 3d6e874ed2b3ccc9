"""Geographic coordinates: rows of longitude and latitude in degrees, with NaN where unknown."""

import numpy as np

from netstrata.common.arrays import FloatArray

EARTH_RADIUS = 6371.0  # km
FIBER_DELAY_PER_KM = 5e-6  # seconds per km


def has_valid_coordinates(positions: FloatArray) -> bool:
    """Check that all `positions` are within the ranges of longitude and latitude."""
    return not (abs(positions) > (180, 90)).any()


def is_geographic(positions: FloatArray) -> bool:
    """Check that `positions` are valid and not all integers, as a diagram's would be."""
    return has_valid_coordinates(positions) and bool((positions % 1 > 0).any())


def compute_great_circle_distance(start: FloatArray, end: FloatArray) -> FloatArray:
    """Compute the distance in km from each row of `start` to that of `end` (haversine formula)."""
    start = np.radians(start)
    end = np.radians(end)
    longitude_term, latitude_term = (np.sin((end - start) / 2) ** 2).T
    haversine = latitude_term + np.cos(start[:, 1]) * np.cos(end[:, 1]) * longitude_term
    return 2 * EARTH_RADIUS * np.arcsin(np.sqrt(np.minimum(haversine, 1)))
