"""Triangular fuzzy sets, and the two ways in which the paper compares them.

A set is an array whose last axis is (left, peak, right); a crisp x is (x, x, x). Every function
broadcasts over the other axes.
"""

import numpy as np
from numpy.typing import ArrayLike

DEFAULT_SHARPNESS = 20.0
"""The paper's s. The distance factor is one half at a distance of `OFFSET / s`."""
TRIANGLE, AT_LEAST, AT_MOST, MEMBER = range(4)
"""The kinds of term. The column of a MEMBER term holds 1 where the category matches, else 0."""

OFFSET = 5.0
"""Puts the distance factor at 0.9933 for sets that coincide."""
MIN_CLOSENESS = 1e-3
"""Floor under 1 - mean vertex distance, which turns negative outside the unit range."""


def crisp(values: ArrayLike) -> np.ndarray:
    """Numbers of any shape as sets, of that shape plus (3,)."""
    return np.repeat(np.asarray(values, dtype=float)[..., None], 3, axis=-1)


def representative(sets: ArrayLike) -> np.ndarray:
    """Rep(A): the centre of area."""
    return np.asarray(sets, dtype=float).mean(axis=-1)


def log_similarity(
    first: ArrayLike, second: ArrayLike, sharpness: float = DEFAULT_SHARPNESS
) -> np.ndarray:
    """The logarithm of `similarity` for sets of equal height. It never underflows."""
    closeness = 1 - np.abs(np.subtract(first, second)).mean(axis=-1)
    distance = np.abs(representative(first) - representative(second))
    log_distance_factor = -np.logaddexp(0, sharpness * distance - OFFSET)
    return np.log(np.maximum(closeness, MIN_CLOSENESS)) + log_distance_factor


def similarity(
    first: ArrayLike,
    second: ArrayLike,
    sharpness: float = DEFAULT_SHARPNESS,
    heights: tuple[ArrayLike, ArrayLike] = (1.0, 1.0),
) -> np.ndarray:
    """The TSK+ similarity of sets on a unit scale. Sets that do not touch still have some.

    >>> float(similarity((0.1, 0.2, 0.3), (0.35, 0.45, 0.55)).round(3))
    0.375
    """
    height_ratio = np.minimum(*heights) / np.maximum(*heights)
    return np.exp(log_similarity(first, second, sharpness)) * height_ratio


def overlap(first: ArrayLike, second: ArrayLike) -> np.ndarray:
    """The classical similarity (Eq. 3): the height at which two sets of height 1 cross.

    >>> float(overlap((0, 2, 4), crisp(3)))
    0.5
    """
    one, other = np.broadcast_arrays(np.asarray(first, float), np.asarray(second, float))
    in_order = one[..., 1:2] <= other[..., 1:2]
    lower, upper = np.where(in_order, one, other), np.where(in_order, other, one)
    gap = upper[..., 1] - lower[..., 1]
    reach = (lower[..., 2] - lower[..., 1]) + (upper[..., 1] - upper[..., 0])
    crossing = 1 - np.divide(gap, reach, out=np.ones_like(gap), where=reach > 0)
    return np.where(gap == 0, 1.0, np.maximum(crossing, 0.0))
