"""Independent swarm searches, each with its own seed and folds."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state

from flowmoth.core.parallel import map_runs, thread_count
from flowmoth.core.splits import Fold
from flowmoth.errors import FlowmothError
from flowmoth.neighbors.checks import checked_count
from flowmoth.neighbors.columns import class_numbers
from flowmoth.optimize.loop import Loss
from flowmoth.selection.folds import folds_of_runs

LossMaker = Callable[[list[Fold], int, int], Loss]
"""From a run's folds, seed and threads to its loss. It may travel to another machine."""

Search = Callable[..., tuple[np.ndarray, Any]]
"""From a loss, an optimiser's name and its parameters to the curve and the find. It may too."""

Plan = tuple[list[Fold], int]
"""A run's folds and seed."""

_SET_BY_THE_SEARCH = (
    *("n_dims", "binary", "bounds", "initial", "repair"),
    *("seed", "population_size", "n_generations"),
)


class SwarmEstimator(BaseEstimator):
    """What the selector and the weighter share."""

    optimizer: str
    optimizer_params: Mapping[str, Any] | None
    population_size: int
    n_generations: int
    n_runs: int
    cv: Any
    max_samples: int | None
    n_jobs: int | None
    random_state: Any

    def _plan_runs(
        self,
        table: Any,
        y: np.ndarray,
        strata: np.ndarray,
        groups: Any,
        copies: np.ndarray | None,
        spare: int = 0,
    ) -> list[Plan]:
        """A plan for each run, and `spare` more."""
        count = checked_count(self.n_runs, "n_runs") + spare
        if self.max_samples is not None:
            checked_count(self.max_samples, "max_samples")
        entropy = check_random_state(self.random_state).randint(2**31 - 1)
        rngs = np.random.default_rng(entropy).spawn(count)
        folds = folds_of_runs(self.cv, table, y, strata, groups, self.max_samples, rngs, copies)
        return [(own, int(rng.integers(2**31))) for own, rng in zip(folds, rngs, strict=True)]

    def _run_searches(self, search: Search, make_loss: LossMaker, plans: list[Plan]) -> list[Any]:
        """Set `curves_`, and return what each run found."""
        given = dict(self.optimizer_params or {})
        if taken := [name for name in _SET_BY_THE_SEARCH if name in given]:
            raise FlowmothError(f"optimizer_params cannot set {taken[0]}: the estimator does")
        for name in ("population_size", "n_generations"):
            given[name] = checked_count(getattr(self, name), name)
        threads = max(1, thread_count(self.n_jobs) // len(plans))
        run = partial(_run, search, make_loss, threads, self.optimizer, given)
        curves, finds = zip(*map_runs(run, plans, self.n_jobs), strict=True)
        if not all(np.isfinite(curve[-1]) for curve in curves):
            raise FlowmothError("no candidate got a finite score; check scoring and cv")
        self.curves_ = np.array(curves)
        return list(finds)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


def _run(
    search: Search,
    make_loss: LossMaker,
    threads: int,
    optimizer: str,
    parameters: dict[str, Any],
    plan: Plan,
) -> tuple[np.ndarray, Any]:
    folds, seed = plan
    return search(make_loss(folds, seed, threads), optimizer, seed=seed, **parameters)


def classes_to_separate(
    y: Any, n_rows: int, copies: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    classes, labels = class_numbers(y, n_rows)
    if np.count_nonzero(np.bincount(labels, copies)) < 2:
        weighted = "" if copies is None else " with a weight above zero"
        raise FlowmothError(f"y has only one class{weighted}; a search needs at least two")
    return classes, labels
