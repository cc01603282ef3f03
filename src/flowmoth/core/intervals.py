"""Confidence intervals of 95%. Rows count as independent, unless their groups are given."""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

Interval = tuple[float, float]

_Z = 1.959964
_RESAMPLES = 500


def wilson(share: float, rows: float) -> Interval:
    """Wilson's interval of a share, which stays honest near 0 and 1.

    >>> [round(end, 3) for end in wilson(0.0, 100)]
    [0.0, 0.037]
    """
    pull = _Z**2 / rows
    centre = (share + pull / 2) / (1 + pull)
    half = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return min(max(centre - half, 0.0), share), max(min(centre + half, 1.0), share)


def share_interval(hits: np.ndarray, groups: np.ndarray | None = None) -> Interval:
    """The interval of the mean of `hits`, which lie from 0 to 1.

    Rows of a group are alike, so Wilson's interval then gets the number of independent rows that
    would vary as much as the groups do, as in Korn and Graubard's method for surveys.
    """
    share = float(hits.mean())
    if groups is None:
        return wilson(share, len(hits))
    numbers = np.unique(groups, return_inverse=True)[1]
    sizes = np.bincount(numbers).astype(float)
    count = len(sizes)
    if count == 1 or share in (0, 1):
        # Nothing shows how alike the rows of a group are, so each group counts as one row.
        return wilson(share, effective_groups(sizes))
    # The jackknife, since a few large groups make the plain estimate of the variance too low.
    without_each = (hits.sum() - np.bincount(numbers, hits)) / (len(hits) - sizes)
    variance = (count - 1) * without_each.var()
    rows = share * (1 - share) / max(variance, share * (1 - share) / len(hits))
    return wilson(share, max(rows / _student_factor(count) ** 2, 1))


def _student_factor(groups: float) -> float:
    """How much wider an interval must be because so few groups gave its variance."""
    from scipy.special import stdtrit

    return float(stdtrit(groups - 1, 0.975)) / _Z


def around(share: float, standard_error: float) -> Interval:
    return max(share - _Z * standard_error, 0.0), min(share + _Z * standard_error, 1.0)


def resampled(counts: np.ndarray) -> np.ndarray:
    """Bootstrap samples of rows that are counted by cell, shape (samples, cells)."""
    return np.random.default_rng(0).multinomial(counts.sum(), counts / counts.sum(), _RESAMPLES)


def middle(samples: np.ndarray, value: float, groups: float | None = None) -> Interval:
    """The interval of a figure, from its value in each bootstrap sample that has one.

    Samples of few `groups` vary too little, so more of them is taken: Hesterberg's expansion.
    """
    tail = 0.025
    if groups is not None:
        tail = NormalDist().cdf(-_Z * _student_factor(groups) * math.sqrt(groups / (groups - 1)))
    low, high = np.nanquantile(np.append(samples, value), [tail, 1 - tail]).tolist()
    return min(low, value), max(high, value)


def bootstrap_p_value(differences: np.ndarray, observed: float, groups: float | None) -> float:
    """It is below 0.05 where the `middle` of these bootstrap samples leaves out zero."""
    from scipy.special import ndtri, stdtr

    tail = (1 + (differences * np.sign(observed) <= 0).sum()) / (1 + len(differences))
    if groups is not None:
        tail = stdtr(groups - 1, ndtri(tail) * math.sqrt((groups - 1) / groups))
    return min(2 * float(tail), 1.0)


def effective_groups(sizes: np.ndarray) -> float:
    """How many groups of one size would tell as much as these, by Kish's formula."""
    return float(sizes.sum() ** 2 / np.square(sizes, dtype=float).sum())


def holm(p_values: Sequence[float]) -> list[float]:
    """P-values that allow for there being several.

    >>> holm([0.04, 0.01, 0.5])
    [0.08, 0.03, 0.5]
    """
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1).tolist()
