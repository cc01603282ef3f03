"""The reference rows and validation rows of each run."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import check_cv

from flowmoth.core.splits import split_rows
from flowmoth.errors import FlowmothError
from flowmoth.selection.objectives import Fold

# Thinning leaves a rare class enough rows to win a vote.
_LEAST_PER_CLASS = 10


def folds_of_runs(
    cv: Any,
    table: Any,
    y: Any,
    strata: np.ndarray,
    groups: Any,
    max_samples: int | None,
    rngs: list[np.random.Generator],
) -> list[list[Fold]]:
    """A number of folds is dealt anew for each run. A splitter's folds serve every run.

    Each run then draws its own rows: about `max_samples` for each fold's reference, and as many
    for validation in all.
    """
    if groups is not None and len(groups) != len(strata):
        raise FlowmothError(f"X has {len(strata)} rows but groups has {len(groups)}")
    given = None if isinstance(cv, Integral) else _given_folds(cv, table, y, groups)
    runs = []
    for rng in rngs:
        folds = _dealt_folds(cv, strata, groups, rng) if given is None else given
        folds = [fold for fold in folds if len(fold[0]) and len(fold[1])]
        if not folds:
            raise FlowmothError("cv gives no fold with both training rows and validation rows")
        if max_samples is not None:
            folds = [
                (
                    _thinned(reference, strata, max_samples, rng),
                    _thinned(validation, strata, -(-max_samples // len(folds)), rng),
                )
                for reference, validation in folds
            ]
        runs.append(folds)
    return runs


def _given_folds(cv: Any, table: Any, y: Any, groups: Any) -> list[Fold]:
    positions = np.arange(len(table))
    splits = check_cv(cv).split(table, y, groups)
    return [(positions[reference], positions[validation]) for reference, validation in splits]


def _dealt_folds(
    n_folds: int, strata: np.ndarray, groups: Any, rng: np.random.Generator
) -> list[Fold]:
    """Unlike StratifiedKFold, this takes classes with fewer rows than there are folds."""
    if n_folds < 2:
        raise FlowmothError(f"cv must be at least 2, not {n_folds}")
    positions = np.arange(len(strata))
    if groups is None:
        order = _shuffled_within_strata(positions, strata, rng)
        parts = [np.sort(order[fold::n_folds]) for fold in range(min(n_folds, len(order)))]
    else:
        parts = split_rows(np.asarray(groups), strata, [1] * n_folds, int(rng.integers(2**32)))
    return [(np.delete(positions, part), part) for part in parts]


def _shuffled_within_strata(
    rows: np.ndarray, strata: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    shuffled = rng.permutation(rows)
    return shuffled[np.argsort(strata[shuffled], kind="stable")]


def _thinned(
    rows: np.ndarray, strata: np.ndarray, most: int, rng: np.random.Generator
) -> np.ndarray:
    if len(rows) <= most:
        return rows
    order = _shuffled_within_strata(rows, strata, rng)
    counts = np.bincount(strata[rows])
    quotas = np.maximum(counts * most // len(rows), _LEAST_PER_CLASS)
    rank_in_stratum = np.arange(len(rows)) - np.repeat(np.cumsum(counts) - counts, counts)
    return np.sort(order[rank_in_stratum < quotas[strata[order]]])
