"""The loss of a mask under any scikit-learn estimator."""

from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.metrics import check_scoring

from flowmoth.core.parallel import map_threads
from flowmoth.core.splits import Fold
from flowmoth.neighbors.columns import take_columns, take_rows


class ScoredMasks:
    """One less the mean score over the folds, plus `size_penalty` times the share kept."""

    def __init__(
        self,
        estimator: Any,
        scoring: Any,
        size_penalty: float,
        table: Any,
        y: np.ndarray,
        folds: list[Fold],
        seed: int,
        n_jobs: int,
    ) -> None:
        # An estimator that seeds itself anew for each fit would make the search unrepeatable.
        unseeded = [
            name
            for name, value in estimator.get_params().items()
            if name.split("__")[-1] == "random_state" and value is None
        ]
        self._estimator = clone(estimator).set_params(**dict.fromkeys(unseeded, seed))
        self._scorer = check_scoring(estimator, scoring)
        self._size_penalty, self._n_jobs = size_penalty, n_jobs
        self._folds = [[(take_rows(table, rows), y[rows]) for rows in fold] for fold in folds]
        self._losses: dict[bytes, float] = {}

    def __call__(self, positions: np.ndarray, cutoffs: np.ndarray) -> np.ndarray:
        """A score has no known ceiling, so the cutoffs cannot end a candidate early."""
        masks = [position > 0.5 for position in positions]
        new = {mask.tobytes(): mask for mask in masks if mask.tobytes() not in self._losses}
        losses = list(map_threads(self._loss, new.values(), self._n_jobs))
        self._losses.update(zip(new, losses, strict=True))
        return np.array([self._losses[mask.tobytes()] for mask in masks])

    def _loss(self, mask: np.ndarray) -> float:
        scores = []
        for (training, training_y), (validation, validation_y) in self._folds:
            fitted = clone(self._estimator).fit(take_columns(training, mask), training_y)
            scores.append(self._scorer(fitted, take_columns(validation, mask), validation_y))
        return float(1 - np.mean(scores) + self._size_penalty * mask.mean())
