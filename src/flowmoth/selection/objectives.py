"""What a swarm minimises: the validation loss of a KNN vote under weights or a mask."""

from collections.abc import Iterable
from copy import deepcopy
from queue import SimpleQueue
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from flowmoth.core.parallel import map_threads, thread_count
from flowmoth.core.splits import Fold
from flowmoth.errors import FlowmothError
from flowmoth.neighbors.checks import checked_count, checked_labels, checked_rows
from flowmoth.neighbors.vote import NeighborVote, VoteLoss

# Far above rounding in a sum of losses, so that a loss equal to its cutoff is never cut.
_SLACK = 1e-9


class WeightObjective:
    """From weights (population, columns) to losses (population,), each from 0 to 1.

    `rows` are already scaled and `labels` are class numbers from 0. The loss is the mean over all
    validation rows of the `"error"`, or of half the `"brier"` score of the vote shares. With
    `balanced`, each class counts the same. At most half of a fold's reference rows vote: if all
    did, no weight would matter. `n_jobs` threads share a population; call from one thread.
    """

    def __init__(
        self,
        rows: ArrayLike,
        labels: ArrayLike,
        folds: Iterable[Fold],
        *,
        categorical: ArrayLike | None = None,
        n_neighbors: int = 10,
        metric: str = "euclidean",
        loss: str = "error",
        balanced: bool = False,
        n_jobs: int | None = 1,
    ) -> None:
        points = checked_rows(rows, "rows")
        classes = checked_labels(labels, len(points))
        k = checked_count(n_neighbors, "n_neighbors")
        splits = list(folds)
        if not any(len(validation) for _, validation in splits):
            raise FlowmothError("the folds hold no validation rows")
        asked = np.concatenate([classes[validation] for _, validation in splits])
        counts = np.bincount(asked, minlength=classes.max() + 1)
        costs = 1 / np.maximum(counts, 1) if balanced else np.ones(len(counts))
        self._total_cost = float(counts @ costs)
        self.n_columns = points.shape[1]
        judges = [
            VoteLoss(
                NeighborVote(points[reference], classes[reference], categorical, len(counts)),
                points[validation],
                classes[validation],
                costs[classes[validation]],
                min(k, max(len(reference) // 2, 1)),
                metric,
                loss,
            )
            for reference, validation in splits
        ]
        self._panels = [judges, *(deepcopy(judges) for _ in range(thread_count(n_jobs) - 1))]

    def __call__(self, positions: ArrayLike, cutoffs: ArrayLike | None = None) -> np.ndarray:
        """A loss above its cutoff (see `Optimizer.cutoffs`) comes back as infinity, and sooner.

        So does the loss of weights that are all zero.
        """
        weights = self._population(positions)
        limits = np.full(len(weights), np.inf if cutoffs is None else cutoffs) + _SLACK
        idle: SimpleQueue[list[VoteLoss]] = SimpleQueue()
        for panel in self._panels:
            for judge in panel:
                judge.put_hardest_first()
            idle.put(panel)

        def evaluate(candidate: int) -> float:
            panel = idle.get()
            try:
                return self._loss(panel, weights[candidate], limits[candidate])
            finally:
                idle.put(panel)

        return np.array(list(map_threads(evaluate, range(len(weights)), len(self._panels))))

    def _population(self, positions: ArrayLike) -> np.ndarray:
        population = np.asarray(positions, dtype=float)
        if population.shape[1:] != (self.n_columns,):
            raise FlowmothError(
                f"positions must have shape (population, {self.n_columns}), not {population.shape}"
            )
        return population

    def _loss(self, panel: list[VoteLoss], weights: np.ndarray, limit: float) -> float:
        budget, total = limit * self._total_cost, 0.0
        if not weights.any():
            return np.inf
        for judge in panel:
            total += judge(weights, budget - total)
            if total > budget:
                return np.inf
        return total / self._total_cost


class MaskObjective(WeightObjective):
    """The loss of masks of 0 and 1, plus `size_penalty` times the share of the columns kept."""

    def __init__(
        self,
        rows: ArrayLike,
        labels: ArrayLike,
        folds: Iterable[Fold],
        *,
        size_penalty: float = 0.0,
        **settings: Any,
    ) -> None:
        super().__init__(rows, labels, folds, **settings)
        self.size_penalty = size_penalty
        self._known: dict[bytes, float] = {}

    def __call__(self, positions: ArrayLike, cutoffs: ArrayLike | None = None) -> np.ndarray:
        masks = self._population(positions) > 0.5
        penalties = self.size_penalty * masks.mean(axis=1)
        left = None if cutoffs is None else np.asarray(cutoffs) - penalties
        return super().__call__(masks, left) + penalties

    def _loss(self, panel: list[VoteLoss], weights: np.ndarray, limit: float) -> float:
        key = weights.tobytes()
        if key not in self._known:
            loss = super()._loss(panel, weights, limit)
            if loss == np.inf:
                return loss
            self._known[key] = loss
        return self._known[key] if self._known[key] <= limit else np.inf
