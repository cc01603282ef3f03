"""The loss of a mask or of weights under the KNN: compiled where it can be, else by any scorer."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from flowmoth.core.splits import Fold
from flowmoth.neighbors.classifier import FeatureWeightedKNNClassifier
from flowmoth.optimize.loop import Loss
from flowmoth.selection.objectives import MaskObjective, WeightObjective
from flowmoth.selection.scored import ScoredMasks, ScoredWeights

_FAST_SCORINGS: dict[str | None, dict[str, Any]] = {
    None: {"loss": "brier"},
    "accuracy": {"loss": "error"},
    "balanced_accuracy": {"loss": "error", "balanced": True},
}


@dataclass(frozen=True)
class KNNLoss:
    """Makes a run's loss, in which each view of the rows repeats the folds."""

    views: list[np.ndarray]
    categorical: np.ndarray
    targets: np.ndarray
    labels: np.ndarray
    n_neighbors: int
    scoring: Any
    metric: str = "euclidean"
    weighted: bool = False

    def __call__(self, folds: list[Fold], seed: int, threads: int) -> Loss:
        used = np.unique(np.concatenate([rows for fold in folds for rows in fold]))
        rows = np.concatenate([view[used] for view in self.views])
        repeated = [
            (np.searchsorted(used, reference) + start, np.searchsorted(used, validation) + start)
            for start in range(0, len(rows), len(used))
            for reference, validation in folds
        ]
        source = np.tile(used, len(self.views))
        if isinstance(self.scoring, str | None) and self.scoring in _FAST_SCORINGS:
            return (WeightObjective if self.weighted else MaskObjective)(
                rows,
                self.labels[source],
                repeated,
                categorical=self.categorical,
                n_neighbors=self.n_neighbors,
                metric=self.metric,
                n_jobs=threads,
                **_FAST_SCORINGS[self.scoring],
            )
        knn = FeatureWeightedKNNClassifier(self.n_neighbors, metric=self.metric, n_jobs=1)
        as_text = [pl.nth(int(at)).cast(pl.String) for at in np.flatnonzero(self.categorical)]
        table = pl.DataFrame(rows, orient="row").with_columns(as_text) if as_text else rows
        scored = ScoredWeights if self.weighted else ScoredMasks
        return scored(knn, self.scoring, table, self.targets[source], repeated, seed, threads)


def standardized(
    values: np.ndarray, categorical: np.ndarray, copies: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Numbers centred and divided by their standard deviation, and each column's divisor.

    Categories and constant columns are divided by 1.
    """
    centred = centered(values, categorical, copies)
    counted, counts = (
        (centred, None) if copies is None else (centred[copies > 0], copies[copies > 0])
    )
    largest = np.abs(counted).max(axis=0)
    # Dividing first keeps the squares of very large values finite.
    shrunk = counted / np.where(largest > 0, largest, 1)
    gaps = shrunk - np.average(shrunk, axis=0, weights=counts)
    spreads = largest * np.sqrt(np.average(gaps**2, axis=0, weights=counts))
    spreads = np.where(categorical | (spreads == 0), 1, spreads)
    return centred / spreads, spreads


def centered(values: np.ndarray, categorical: np.ndarray, copies: np.ndarray | None) -> np.ndarray:
    medians = np.quantile(values, 0.5, axis=0, method="inverted_cdf", weights=copies)
    return values - np.where(categorical, 0, medians)


def varying_columns(values: np.ndarray, copies: np.ndarray | None) -> np.ndarray:
    return np.ptp(values if copies is None else values[copies > 0], axis=0) > 0
