"""Options under which Kleinrock's formula is exact, and that formula."""

import numpy as np

import netstrata
from tests.conftest import TEST_CONFIDENCE_LEVEL

# Sizes resampled at delays link make every link an M/M/1 queue.
MM1_OPTIONS = {
    "resample_sizes": True,
    "confidence": TEST_CONFIDENCE_LEVEL,
    "precision": 0.05,
    "max_work": 4e6,
}


def compute_exact_mean(study):
    """Compute the network's mean delay, for a mean size of 1000 bytes."""
    links = netstrata.describe(study).links
    delays = 8000 / (links["capacity"] - links["rate"]) + links["delay"]
    return float(links["rate"] @ delays / study.demands.rate.sum())


def is_between(low, value, high):
    return bool(np.all((low <= value) & (value <= high)))
