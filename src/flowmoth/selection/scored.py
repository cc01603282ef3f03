"""The loss of a mask or of weights under any scikit-learn estimator and scorer."""

from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.metrics import check_scoring

from flowmoth.core.estimator_import import with_seed
from flowmoth.core.parallel import map_threads
from flowmoth.core.splits import Fold
from flowmoth.errors import FlowmothError
from flowmoth.neighbors.columns import is_frame, take_columns, take_rows

_ADVICE = (
    "the selector gives the estimator a different subset of the columns each time. Choose columns "
    "by name in a ColumnTransformer or with make_column_selector, or put that step before the "
    "selector"
)


class ScoredMasks:
    """One less the mean score over the folds."""

    def __init__(
        self,
        estimator: Any,
        scoring: Any,
        table: Any,
        y: np.ndarray,
        folds: list[Fold],
        seed: int,
        n_jobs: int,
    ) -> None:
        self._estimator = with_seed(estimator, seed)
        self._scorer, self._n_jobs = check_scoring(estimator, scoring), n_jobs
        self._names = list(table.columns) if is_frame(table) else []
        self._folds = [[(take_rows(table, rows), y[rows]) for rows in fold] for fold in folds]
        self._losses: dict[bytes, float] = {}

    def __call__(self, positions: np.ndarray, cutoffs: np.ndarray) -> np.ndarray:
        """A score has no known ceiling, so the cutoffs cannot end a candidate early."""
        new = {row.tobytes(): row for row in positions if row.tobytes() not in self._losses}
        losses = list(map_threads(self._loss, new.values(), self._n_jobs))
        self._losses.update(zip(new, losses, strict=True))
        return np.array([self._losses[row.tobytes()] for row in positions])

    def _loss(self, position: np.ndarray) -> float:
        mask, estimator = position > 0.5, clone(self._estimator)
        absent = {name for name, kept in zip(self._names, mask, strict=False) if not kept}
        if not _forget_columns(estimator, absent):
            return np.inf
        try:
            return self._cross_validated(estimator, mask)
        except Exception as error:
            self._cross_validated(self._estimator, np.ones(len(mask), bool))
            raise FlowmothError(
                f"the estimator works on all columns but fails on some ({error}): {_ADVICE}"
            ) from error

    def _cross_validated(self, estimator: Any, mask: np.ndarray) -> float:
        scores = []
        for (training, training_y), (validation, validation_y) in self._folds:
            fitted = clone(estimator).fit(take_columns(training, mask), training_y)
            scores.append(self._scorer(fitted, take_columns(validation, mask), validation_y))
        return float(1 - np.mean(scores))


class ScoredWeights(ScoredMasks):
    """The same for the `feature_weights` of the KNN."""

    def _loss(self, position: np.ndarray) -> float:
        if not position.any():
            return np.inf
        estimator = clone(self._estimator).set_params(feature_weights=position)
        return self._cross_validated(estimator, np.ones(len(position), bool))


def _forget_columns(estimator: Any, absent: set[Any]) -> bool:
    """Take these names out of every ColumnTransformer. False if one is left with no input."""
    for step in estimator.get_params().values():
        if isinstance(step, ColumnTransformer):
            named = [(name, part, _present(own, absent)) for name, part, own in step.transformers]
            step.transformers = named
            fed = (part != "drop" and (callable(own) or len(own)) for _, part, own in named)
            if step.remainder == "drop" and not any(fed):
                return False
    return True


def _present(columns: Any, absent: set[Any]) -> Any:
    if callable(columns):
        return columns
    if isinstance(columns, str):
        return [] if columns in absent else columns
    # A position would quietly come to mean another column.
    if not np.iterable(columns) or not all(isinstance(name, str) for name in columns):
        raise FlowmothError(f"a ColumnTransformer chooses columns by position, but {_ADVICE}")
    return [name for name in columns if name not in absent]
