"""Independent swarm searches, each with its own seed and folds."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state

from flowmoth.core.parallel import map_runs, thread_count
from flowmoth.core.splits import Fold
from flowmoth.errors import FlowmothError
from flowmoth.neighbors.checks import checked_count
from flowmoth.neighbors.columns import class_numbers
from flowmoth.optimize.loop import Loss, SearchResult, run_swarm
from flowmoth.selection.folds import folds_of_runs

LossMaker = Callable[[list[Fold], int, int], Loss]
"""From a run's folds, seed and threads to its loss. It may travel to another machine."""


@dataclass(frozen=True)
class _Run:
    make_loss: LossMaker
    folds: list[Fold]
    seed: int
    threads: int
    optimizer: str
    settings: dict[str, Any]


def _search(run: _Run) -> SearchResult:
    loss = run.make_loss(run.folds, run.seed, run.threads)
    return run_swarm(run.optimizer, loss, seed=run.seed, **run.settings)


class SwarmEstimator(BaseEstimator):
    """What the selector and the weighter share."""

    optimizer: str
    population_size: int
    n_generations: int
    n_runs: int
    cv: Any
    max_samples: int | None
    n_jobs: int | None
    random_state: Any

    def _run_searches(
        self,
        make_loss: LossMaker,
        start: np.ndarray,
        table: Any,
        y: np.ndarray,
        strata: np.ndarray,
        groups: Any,
    ) -> np.ndarray:
        """Set `curves_` and return each run's best position. A bool `start` asks for masks."""
        n_runs = checked_count(self.n_runs, "n_runs")
        if self.max_samples is not None:
            checked_count(self.max_samples, "max_samples")
        entropy = check_random_state(self.random_state).randint(2**31 - 1)
        rngs = np.random.default_rng(entropy).spawn(n_runs)
        folds = folds_of_runs(self.cv, table, y, strata, groups, self.max_samples, rngs)
        settings = {
            "n_dims": len(start),
            "binary": start.dtype == bool,
            "initial": start,
            "population_size": self.population_size,
            "n_generations": self.n_generations,
        }
        threads = max(1, thread_count(self.n_jobs) // n_runs)
        runs = [
            _Run(make_loss, own, int(rng.integers(2**31)), threads, self.optimizer, settings)
            for own, rng in zip(folds, rngs, strict=True)
        ]
        results = list(map_runs(_search, runs, self.n_jobs))
        if not all(np.isfinite(result.loss) for result in results):
            raise FlowmothError("no candidate got a finite score; check scoring and cv")
        self.curves_ = np.array([result.history for result in results])
        return np.array([result.position for result in results])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


def classes_to_separate(y: Any, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    classes, labels = class_numbers(y, n_rows)
    if len(classes) < 2:
        raise FlowmothError("y has only one class; a search needs at least two")
    return classes, labels


def standardized(values: np.ndarray, categorical: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Numbers centred and divided by their standard deviation, and each column's divisor.

    Categories and constant columns are divided by 1.
    """
    centred = centered(values, categorical)
    largest = np.abs(centred).max(axis=0)
    # Dividing first keeps the squares of very large values finite.
    spreads = largest * (centred / np.where(largest > 0, largest, 1)).std(axis=0)
    spreads = np.where(categorical | (spreads == 0), 1, spreads)
    return centred / spreads, spreads


def centered(values: np.ndarray, categorical: np.ndarray) -> np.ndarray:
    return values - np.where(categorical, 0, np.quantile(values, 0.5, axis=0, method="lower"))
