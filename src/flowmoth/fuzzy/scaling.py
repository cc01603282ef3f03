"""Choosing an input's range and scale from its values."""

from functools import partial
from typing import Literal

import numpy as np

from flowmoth.fuzzy.inputs import LARGEST, NumberInput
from flowmoth.fuzzy.packing import significant

Scaling = Literal["auto", "minmax", "max"]

_FARTHEST_OUTLIER, _WILD_SPAN = 1e6, 100.0
"""Both as multiples of the 99th percentile of the values' sizes."""


def measure_input(
    name: str, values: np.ndarray, scaling: Scaling = "auto", weights: np.ndarray | None = None
) -> NumberInput:
    """An input that spans these values and fills a missing one with their median.

    `auto` is `minmax`, but on a log scale for a long tail. `max` divides by the largest value.
    """
    finite = np.isfinite(values)
    known, copies = values[finite], (np.ones(len(values)) if weights is None else weights)[finite]
    if not len(known):
        known, copies = np.zeros(1), np.ones(1)
    sizes, size_copies = np.abs(known[known != 0]), copies[known != 0]
    if not len(sizes):
        sizes, size_copies = np.ones(1), np.ones(1)
    # One absurd cell, such as a rate of 1e27, must not squeeze all the others into a point.
    usual = min(_quantile(sizes, size_copies, 0.99, lower=True), LARGEST / 2 / _FARTHEST_OUTLIER)
    known = np.clip(known, -_FARTHEST_OUTLIER * usual, _FARTHEST_OUTLIER * usual)
    low, high, fill = float(known.min()), float(known.max()), _quantile(known, copies, 0.5)
    if scaling == "max":
        low = min(low, 0.0)
    if high - low <= 1e-12 * abs(high) + 1e-90:
        return NumberInput(name, (low, low + max(abs(low), 1.0)), fill=fill)
    small = float(
        np.clip(significant(_quantile(sizes, size_copies, 0.01), 1), 1e-12 * usual, usual)
    )
    mean = partial(np.average, weights=copies)
    standard = (known - mean(known)) / (high - low)
    skewness = mean(standard**3) / mean(standard**2) ** 1.5
    has_tail = skewness > 1 and high >= 50 * small and low >= -small
    if scaling == "auto" and (has_tail or high - low > _WILD_SPAN * usual):
        return NumberInput(name, (low, high), "log", small, fill=fill)
    return NumberInput(name, (low, high), fill=fill)


def _quantile(values: np.ndarray, copies: np.ndarray, share: float, lower: bool = False) -> float:
    """As `np.quantile` of the values, each repeated by its number of copies."""
    order = np.argsort(values)
    ends = np.cumsum(copies[order] / min(copies.mean(), 1.0))
    place, fraction = divmod(share * max(ends[-1] - 1, 0), 1)
    below, above = values[order].take(ends.searchsorted([place, place + 1], "right"), mode="clip")
    return float(below if lower else below + fraction * (above - below))
