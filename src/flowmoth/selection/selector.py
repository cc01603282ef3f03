"""Feature selection by a binary swarm."""

from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from sklearn.base import is_classifier
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import check_array, check_consistent_length, get_tags
from sklearn.utils.validation import check_is_fitted, validate_data

from flowmoth.core.splits import Fold
from flowmoth.errors import FlowmothError
from flowmoth.neighbors.checks import LARGEST
from flowmoth.neighbors.classifier import FeatureWeightedKNNClassifier
from flowmoth.neighbors.columns import Columns, as_table, is_frame, take_columns
from flowmoth.optimize.loop import Loss
from flowmoth.selection.consensus import consensus_mask
from flowmoth.selection.objectives import MaskObjective
from flowmoth.selection.runs import (
    LossMaker,
    SwarmEstimator,
    centered,
    classes_to_separate,
    standardized,
)
from flowmoth.selection.scored import ScoredMasks

_FAST_SCORINGS: dict[str | None, dict[str, Any]] = {
    None: {"loss": "brier"},
    "accuracy": {"loss": "error"},
    "balanced_accuracy": {"loss": "error", "balanced": True},
}
# Columns whose spreads lie within this factor of each other are already on one scale.
_SAME_SCALE = 2


class SwarmFeatureSelector(SelectorMixin, SwarmEstimator):
    """Keeps the features that several independent swarm searches choose most often.

    Parameters
    ----------
    estimator : estimator, default=None
        Any classifier or regressor; it gets the columns as given. None is the fast KNN.
    optimizer : {"pmfo", "mfo", "pso", "gwo", "random"}, default="pmfo"
    population_size, n_generations : int, default=20
    n_runs : int, default=5
    cv : int, splitter or iterable of splits, default=3
        A number of folds is stratified, keeps `groups` whole, and is dealt anew for each run.
    scoring : str or callable, default=None
        None is the estimator's own score, and for the fast KNN the Brier score of the votes.
    n_jobs : int, default=None
        Threads; None uses every core. The result does not depend on it.
    random_state : int, RandomState or None, default=None
    n_neighbors : int, default=10
        Of the fast KNN.
    size_penalty : float, default=0.01
        The score that keeping all features must gain over keeping none.
    max_samples : int or None, default=4000
        Each run draws about this many training rows for a fold, and as many to validate in all.

    Attributes
    ----------
    support_ : ndarray of bool, shape (n_features,)
    masks_ : ndarray of bool, shape (n_runs, n_features)
    frequencies_ : ndarray of shape (n_features,)
        The share of the runs that chose each feature.
    curves_ : ndarray of shape (n_runs, n_generations)
        The lowest loss so far. The search optimised it, so it is no estimate of test error.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(200, 4))
    >>> SwarmFeatureSelector(random_state=0).fit(X, X[:, 2] > 0).get_support().tolist()
    [False, False, True, False]
    """

    support_: np.ndarray
    _has_categories: bool

    def __init__(
        self,
        estimator: Any = None,
        optimizer: str = "pmfo",
        population_size: int = 20,
        n_generations: int = 20,
        n_runs: int = 5,
        cv: Any = 3,
        scoring: Any = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        *,
        n_neighbors: int = 10,
        size_penalty: float = 0.01,
        max_samples: int | None = 4000,
    ) -> None:
        self.estimator = estimator
        self.optimizer = optimizer
        self.population_size = population_size
        self.n_generations = n_generations
        self.n_runs = n_runs
        self.cv = cv
        self.scoring = scoring
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.n_neighbors = n_neighbors
        self.size_penalty = size_penalty
        self.max_samples = max_samples

    def fit(self, X: Any, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Search. Rows that share a value of `groups` never validate each other."""
        if not (isinstance(self.size_penalty, Real) and 0 <= self.size_penalty < np.inf):
            raise FlowmothError(f"size_penalty must be 0 or more, not {self.size_penalty!r}")
        table = as_table(X)
        validate_data(self, table, y, skip_check_array=True)
        targets, strata = self._targets(y, len(table))
        columns = Columns.fit(table)
        self._has_categories = bool(columns.categories)
        make_loss: LossMaker
        if self.estimator is None:
            make_loss = _KNNMasks(
                _views(columns.values(table), columns.categorical),
                columns.categorical,
                targets,
                strata,
                self.n_neighbors,
                self.scoring,
                self.size_penalty,
            )
        else:
            make_loss = partial(
                ScoredMasks, self.estimator, self.scoring, self.size_penalty, table, targets
            )
        everything = np.ones(self.n_features_in_, bool)
        self.masks_ = self._run_searches(make_loss, everything, table, targets, strata, groups) > 0
        self.frequencies_ = self.masks_.mean(axis=0)
        self.support_ = consensus_mask(self.masks_, self.curves_[:, -1])
        return self

    def transform(self, X: Any) -> Any:
        """The chosen columns. A frame with categories stays a frame, which keeps their type."""
        check_is_fitted(self)
        if not (self._has_categories and is_frame(X)):
            return super().transform(X)
        validate_data(self, X, reset=False, skip_check_array=True)
        return take_columns(X, self.support_)

    def _targets(self, y: Any, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
        """The labels or numbers to predict, and the strata for the folds."""
        if self.estimator is None or is_classifier(self.estimator):
            classes, labels = classes_to_separate(y, n_rows)
            return classes[labels], labels
        targets = check_array(y, ensure_2d=False, ensure_min_samples=2, input_name="y")
        strata = np.zeros(n_rows, int)
        check_consistent_length(strata, targets)
        return targets, strata

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self, "support_")
        return self.support_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if self.estimator is not None:
            tags.input_tags.allow_nan = get_tags(self.estimator).input_tags.allow_nan
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _views(values: np.ndarray, categorical: np.ndarray) -> list[np.ndarray]:
    """The rows as given and, if the columns differ in scale, also standardised.

    The next step may scale the chosen columns or not. Judged as given alone, a mask would miss
    features in small units. Judged standardised alone, it could keep one that drowns the rest.
    """
    scaled, spreads = standardized(values, categorical)
    varying = spreads[np.ptp(values, axis=0) > 0]
    if not len(varying) or varying.max() <= _SAME_SCALE * varying.min():
        return [scaled * (spreads / max(varying, default=1))]
    return [scaled, centered(values, categorical).clip(-LARGEST / 2, LARGEST / 2)]


@dataclass(frozen=True)
class _KNNMasks:
    """Makes the fast KNN's loss, in which each view repeats the folds."""

    views: list[np.ndarray]
    categorical: np.ndarray
    targets: np.ndarray
    labels: np.ndarray
    n_neighbors: int
    scoring: Any
    size_penalty: float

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
            return MaskObjective(
                rows,
                self.labels[source],
                repeated,
                categorical=self.categorical,
                n_neighbors=self.n_neighbors,
                size_penalty=self.size_penalty,
                n_jobs=threads,
                **_FAST_SCORINGS[self.scoring],
            )
        knn = FeatureWeightedKNNClassifier(self.n_neighbors, n_jobs=1)
        as_text = [pl.nth(int(at)).cast(pl.String) for at in np.flatnonzero(self.categorical)]
        table = pl.DataFrame(rows, orient="row").with_columns(as_text) if as_text else rows
        y = self.targets[source]
        return ScoredMasks(knn, self.scoring, self.size_penalty, table, y, repeated, seed, threads)
