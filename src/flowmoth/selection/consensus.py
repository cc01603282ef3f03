"""One answer from many independent runs: the PMFO paper's vote (section 4.4), or a final."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from flowmoth.errors import FlowmothError

_MOST_VOTED_SIZES = 40


def consensus_mask(masks: ArrayLike, losses: ArrayLike | None = None) -> np.ndarray:
    """The most often chosen features, as many as the commonest size of a mask.

    `masks` has shape (runs, features). Of sizes that are equally common, the one nearest the mean
    size wins. Of features chosen equally often, those of the runs with the lowest `losses` win,
    and then the earlier column.

    >>> consensus_mask([[1, 1, 0], [0, 1, 1], [0, 1, 1]]).tolist()
    [False, True, True]
    """
    chosen = _runs(masks) > 0.5
    sizes, counts = np.unique(chosen.sum(axis=1), return_counts=True)
    commonest = sizes[counts == counts.max()]
    size = commonest[np.abs(commonest - chosen.sum() / len(chosen)).argmin()]
    worst_first = np.argsort([] if losses is None else losses, kind="stable")[::-1]
    ranking = np.lexsort([*~chosen[worst_first], -chosen.sum(axis=0)])
    return np.isin(np.arange(chosen.shape[1]), ranking[:size])


def finalists(masks: np.ndarray, others: Sequence[np.ndarray]) -> np.ndarray:
    """The subsets among which fresh folds decide, from the runs' `masks` and their fronts.

    A vote alone can keep two features that stand in for each other, and neither of another pair.
    """
    votes = masks.sum(axis=0) + np.mean([*masks, *others], axis=0)
    ranking = np.argsort(-votes, kind="stable")[: max(masks.any(axis=0).sum(), 1)]
    sizes = np.unique(np.geomspace(1, len(ranking), _MOST_VOTED_SIZES).round().astype(int))
    voted = [np.isin(np.arange(len(votes)), ranking[:size]) for size in sizes]
    every = np.array([consensus_mask(masks), *voted, *masks, *others])
    return every[np.sort(np.unique(every, axis=0, return_index=True)[1])]


def consensus_weights(weights: ArrayLike) -> np.ndarray:
    """The mean of the runs' weights, shape (runs, features). It has a mean of 1.

    Scaling all weights changes no vote, so each run is brought to a mean of 1 first.

    >>> consensus_weights([[1, 3], [30, 10]]).tolist()
    [1.0, 1.0]
    """
    runs = _runs(weights)
    if not runs.any(axis=1).all():
        raise FlowmothError("each run needs a weight above zero")
    return (runs / runs.mean(axis=1, keepdims=True)).mean(axis=0)


def _runs(results: ArrayLike) -> np.ndarray:
    runs = np.asarray(results, dtype=float)
    if runs.ndim != 2 or not runs.size or not (np.isfinite(runs) & (runs >= 0)).all():
        raise FlowmothError("expected finite, non-negative results of shape (runs, features)")
    return runs
