"""Exact nearest neighbours, with the weights given at query time."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from flowmoth.core.parallel import map_threads, thread_count
from flowmoth.errors import FlowmothError
from flowmoth.neighbors.checks import (
    checked_count,
    checked_flags,
    checked_rows,
    checked_weights,
    is_squared,
)
from flowmoth.neighbors.tree import Tree, build_tree, neighborly_order
from flowmoth.neighbors.walk import find_nearest, new_scan, new_walk

# Fewer queries than this are answered before a thread would have started.
_LEAST_PER_TASK = 256
_TASKS_PER_THREAD = 8
_SORTED_TOGETHER = 16_384
# A smaller tree stays in the processor's cache whatever the order of the queries.
_CACHED_BYTES = 2**21


class NeighborIndex:
    """Rows of shape (n, d), searched exactly in float32. Threads may share an index.

    Euclidean distance is `sqrt(sum(w * gap**2))` (Eq. 18) and Manhattan is `sum(w * abs(gap))`.
    The gap in a `categorical` column is 1 on a mismatch. `weights_hint`, the weights that most
    queries will use, affects speed alone.
    """

    def __init__(
        self,
        rows: ArrayLike,
        categorical: ArrayLike | None = None,
        weights_hint: ArrayLike | None = None,
    ) -> None:
        self.rows = checked_rows(rows, "reference rows").copy()
        if not len(self.rows):
            raise FlowmothError("there are no reference rows to search")
        self.n_columns = self.rows.shape[1]
        self.categorical = checked_flags(categorical, self.n_columns)
        self._hint = None if weights_hint is None else self.scaled(weights_hint)[0]
        self._latest: tuple[tuple[bytes, bool], Tree] | None = None

    def query(
        self,
        queries: ArrayLike,
        k: int,
        weights: ArrayLike | None = None,
        metric: str = "euclidean",
        n_jobs: int | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Rising distances and row positions, each of shape (queries, k). Earlier rows win ties."""
        points = checked_rows(queries, "queries", self.n_columns)
        k = checked_count(k, "the number of neighbours", len(self.rows))
        scaled, unit = self.scaled(weights)
        tree = self.tree(scaled, is_squared(metric))
        sums = np.empty((len(points), k), np.float32)
        positions = np.empty((len(points), k), np.int64)
        answer_all(find_nearest, tree, k, scaled, points, (sums, positions), n_jobs)
        distances = sums.astype(float) * unit
        return np.sqrt(distances) if tree.squared else distances, positions

    def scaled(self, weights: ArrayLike | None) -> tuple[np.ndarray, float]:
        """Float32 weights below 2, and the power of two that was divided out of them."""
        checked = checked_weights(weights, self.n_columns)
        unit = math.ldexp(0.5, math.frexp(checked.max())[1])
        return (checked / unit).astype(np.float32), unit

    def tree(self, weights: np.ndarray, squared: bool) -> Tree:
        """The tree over the columns that have weight.

        Dropping a column turns rows into copies, which defeat pruning unless they are merged. So
        each set of columns gets a tree of its own, and the latest is kept.
        """
        key, latest = ((weights > 0).tobytes(), squared), self._latest
        if latest is None or latest[0] != key:
            if self._hint is not None and (self._hint > 0).tobytes() == key[0]:
                weights = self._hint
            latest = self._latest = key, build_tree(self.rows, self.categorical, weights, squared)
        return latest[1]


def answer_all(
    find: Callable[..., None],
    tree: Tree,
    k: int,
    weights: np.ndarray,
    queries: np.ndarray,
    arrays: tuple[np.ndarray, ...],
    n_jobs: int | None,
) -> None:
    """Run a kernel on threads, over the queries in an order that suits the processor's cache."""

    def sort(start: int) -> np.ndarray:
        return start + neighborly_order(tree, queries[start : start + _SORTED_TOGETHER], weights)

    def answer(order: np.ndarray) -> None:
        find(tree, new_walk(tree, k, weights), new_scan(tree), queries, order, *arrays)

    if not len(queries):
        return
    threads = thread_count(n_jobs)
    order = np.arange(len(queries))
    if tree.slabs.nbytes > _CACHED_BYTES:
        starts = range(0, len(queries), _SORTED_TOGETHER)
        order = np.concatenate(list(map_threads(sort, starts, threads)))
    tasks = min(len(order) // _LEAST_PER_TASK, (threads - 1) * _TASKS_PER_THREAD)
    list(map_threads(answer, np.array_split(order, max(tasks, 1)), threads))
