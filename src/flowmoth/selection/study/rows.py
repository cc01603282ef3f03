"""The rows of a study, and how they are sampled and dealt into folds."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from flowmoth.core.schema import FeatureSpec
from flowmoth.features.encoding import Encoder, Scaling

RARE_CLASS_ROWS = 20
"""The most rows that a sample reserves for a class which chance might leave out."""


@dataclass(frozen=True)
class Rows:
    """Encoded rows."""

    values: np.ndarray
    categorical: np.ndarray
    classes: np.ndarray
    groups: np.ndarray

    def take(self, rows: np.ndarray) -> "Rows":
        return replace(
            self, values=self.values[rows], classes=self.classes[rows], groups=self.groups[rows]
        )


@dataclass(frozen=True)
class Dataset:
    """Raw rows, each in one outer fold."""

    spec: FeatureSpec
    features: pl.DataFrame
    classes: np.ndarray
    """A number from 0 for each row."""
    groups: np.ndarray
    """Rows of one group, such as the copies of a row, are never on both sides of a split."""
    folds: np.ndarray

    def split(self, fold: int, scaling: Scaling) -> tuple[Rows, Rows]:
        """The rows outside a fold and those in it, scaled by what the former alone show."""
        held_out = self.folds == fold
        encoder = Encoder.fit(self.features.filter(~held_out), self.spec, scaling)
        values = encoder.transform(self.features)
        rows = Rows(values, self.spec.categorical, self.classes, self.groups)
        return rows.take(~held_out), rows.take(held_out)


def deal_folds(
    groups: np.ndarray, classes: np.ndarray, n_folds: int, rng: np.random.Generator
) -> np.ndarray:
    """A fold for each row. Groups stay whole, and each class is spread as evenly as they allow.

    Large groups go first, each to the fold with the fewest rows of its class. No fold stays empty
    if there are as many groups as folds.
    """
    _, first, group_of_row, sizes = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    held = [[0] * n_folds for _ in range(classes.max() + 1)]
    totals = [0] * n_folds
    fold_of_group = np.zeros(len(sizes), int)
    for group in np.lexsort([rng.random(len(sizes)), classes[first], -sizes]):
        of_class = held[classes[first[group]]]
        *_, fold = min(zip(of_class, totals, range(n_folds), strict=True))
        of_class[fold] += int(sizes[group])
        totals[fold] += int(sizes[group])
        fold_of_group[group] = fold
    return fold_of_group[group_of_row]


def lowest_lots(lots: np.ndarray, classes: np.ndarray, total: int) -> np.ndarray:
    """Positions of the `total` rows with the lowest lots, after a few rows of every class.

    Those few take at most a tenth of the sample, so the classes keep nearly their proportions.
    """
    reserved = min(RARE_CLASS_ROWS, total // (10 * len(np.unique(classes))))
    return np.sort(np.lexsort([lots, place_in_class(lots, classes) >= reserved])[:total])


def place_in_class(lots: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """For each row, how many rows of its class have a lower lot."""
    order = np.lexsort([lots, classes])
    places = np.empty(len(lots), int)
    places[order] = np.arange(len(lots)) - np.searchsorted(classes[order], classes[order])
    return places
