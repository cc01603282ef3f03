"""Confidence intervals of 95%. Each takes the rows to be independent."""

import math

import numpy as np

Interval = tuple[float, float]

_Z = 1.959964
_RESAMPLES = 500


def wilson(share: float, rows: int) -> Interval:
    """Wilson's interval of a share, which stays honest near 0 and 1.

    >>> [round(end, 3) for end in wilson(0.0, 100)]
    [0.0, 0.037]
    """
    pull = _Z**2 / rows
    centre = (share + pull / 2) / (1 + pull)
    half = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return min(max(centre - half, 0.0), share), max(min(centre + half, 1.0), share)


def around(share: float, standard_error: float) -> Interval:
    return max(share - _Z * standard_error, 0.0), min(share + _Z * standard_error, 1.0)


def resampled(counts: np.ndarray) -> np.ndarray:
    """Bootstrap samples of rows that are counted by cell, shape (samples, cells)."""
    return np.random.default_rng(0).multinomial(counts.sum(), counts / counts.sum(), _RESAMPLES)


def middle(figures: np.ndarray) -> Interval:
    """The interval of a figure, from its value in each bootstrap sample."""
    low, high = np.quantile(figures, [0.025, 0.975]).tolist()
    return low, high
