"""Gradient boosting on binned features, for one class against the rest.

It is our own because scikit-learn's histogram trees have no public form to store or explain.
"""

from dataclasses import dataclass, replace

import numpy as np

from flowmoth.core.jit import kernel
from flowmoth.models.scorers.trees.forest import LEAVES, Forest, to_blocks

_MAX_BINS = 256
_GRADIENT, _CURVATURE, _ROWS = 0, 1, 2


@dataclass(frozen=True)
class BoostingSettings:
    n_trees: int = 100
    learning_rate: float = 0.15
    min_leaf_rows: int = 20
    ridge: float = 0.05
    feature_share: float = 0.7
    """Share of the features that each tree may use."""
    rows_per_tree: int = 12_000
    """Each tree sees about this many rows, the worst predicted most often."""


@dataclass(frozen=True)
class BinnedRows:
    """Encoded rows, as blocks and as bins. Bin b of feature j ends at `edges[j, b]`."""

    blocks: np.ndarray
    categorical: np.ndarray
    bins: np.ndarray
    edges: np.ndarray

    @staticmethod
    def of(encoded: np.ndarray, categorical: np.ndarray) -> "BinnedRows":
        bins = np.empty(encoded.shape, np.uint8)
        edges = np.full((encoded.shape[1], _MAX_BINS), np.inf, np.float32)
        for position, column in enumerate(np.ascontiguousarray(encoded.T)):
            # Codes rise with rarity, so the rarest categories share the last bin.
            cuts = np.arange(_MAX_BINS - 1) if categorical[position] else _cuts(column)
            edges[position, : len(cuts)] = cuts
            bins[:, position] = np.searchsorted(edges[position], column)
        return BinnedRows(to_blocks(encoded), categorical, bins, edges)


def _cuts(column: np.ndarray) -> np.ndarray:
    """Midpoints between neighbouring values: all of them, or evenly spread over the rows."""
    distinct, counts = np.unique(column, return_counts=True)
    midpoints = (distinct[:-1] + distinct[1:]) / 2
    if len(midpoints) < _MAX_BINS:
        return midpoints
    # Capped, so that one very common value does not use up the bins.
    below = np.cumsum(np.minimum(counts, len(column) // _MAX_BINS + 1))[:-1]
    return midpoints[np.unique(np.searchsorted(below, np.linspace(1, below[-1], _MAX_BINS - 1)))]


def boost(
    rows: BinnedRows,
    positive: np.ndarray,
    weights: np.ndarray,
    settings: BoostingSettings,
    rng: np.random.Generator,
) -> tuple[Forest, np.ndarray]:
    """Trees whose sum is the log odds of `positive`, and the loss that each feature removed.

    A row of no weight is never drawn.
    """
    n_rows, n_features = rows.bins.shape
    n_columns = min(n_features, max(3, round(settings.feature_share * n_features)))
    # In a tiny table even a leaf of one row says something.
    settings = replace(settings, min_leaf_rows=min(settings.min_leaf_rows, 1 + n_rows // 200))
    log_odds, gains, trees = np.zeros(n_rows), np.zeros(n_features), []
    for _ in range(settings.n_trees):
        chance = 1 / (1 + np.exp(-np.clip(log_odds, -30, 30)))
        gradient, curvature = weights * (chance - positive), weights * chance * (1 - chance)
        sample, boost_by = _sample_by_gradient(gradient, settings.rows_per_tree, rng)
        columns = rng.choice(n_features, n_columns, replace=False)
        is_normal = np.where(positive[sample], 1e-6, 1.0)
        terms = np.column_stack([gradient[sample], curvature[sample], is_normal])
        tree = _fit_tree(rows, sample, columns, terms * boost_by[:, None], settings, gains)
        log_odds += tree.sums(rows.blocks)[:n_rows]
        trees.append(tree)
    return Forest.join(trees), gains


def _sample_by_gradient(
    gradient: np.ndarray, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Rows drawn by the size of their gradient, with the weights that undo the bias."""
    pull = np.sqrt(np.abs(gradient))
    chance = np.minimum(1, pull * size / pull.sum())
    sample = np.flatnonzero(rng.random(len(gradient)) < chance)
    return sample, 1 / chance[sample]


def _fit_tree(
    rows: BinnedRows,
    sample: np.ndarray,
    columns: np.ndarray,
    terms: np.ndarray,
    settings: BoostingSettings,
    gains: np.ndarray,
) -> Forest:
    n_nodes = 2 * LEAVES - 1
    child = np.arange(n_nodes)
    column, last_bin = np.zeros(n_nodes, np.int64), np.zeros(n_nodes, np.int64)
    gain, sums = np.zeros(n_nodes), np.zeros((n_nodes, 3))
    used = _grow(
        rows.bins.take(sample, axis=0).take(columns, axis=1),
        rows.categorical[columns],
        terms,
        (settings.min_leaf_rows, settings.ridge),
        (child, column, last_bin, gain, sums),
    )
    child, feature, sums = child[:used], columns[column[:used]], sums[:used]
    np.add.at(gains, feature, gain[:used] * (child != np.arange(used)))
    high = rows.edges[feature, last_bin[:used]]
    low = np.where(rows.categorical[feature], high, -np.inf)
    value = -settings.learning_rate * sums[:, _GRADIENT] / (sums[:, _CURVATURE] + settings.ridge)
    return Forest.of_tree(child, feature, (low, high), value, normal_rows=sums[:, 2])


@kernel()
def _grow(
    bins: np.ndarray,
    categorical: np.ndarray,
    terms: np.ndarray,
    limits: tuple[int, float],
    tree: tuple[np.ndarray, ...],
) -> int:
    """Split the leaf with the largest gain until the tree is full. Returns the nodes used."""
    min_leaf_rows, ridge = limits
    child, column, last_bin, gain, sums = tree
    order = np.arange(len(bins))
    start, end = np.zeros(len(child), np.int64), np.zeros(len(child), np.int64)
    histogram = np.empty((bins.shape[1], _MAX_BINS, 3))
    end[0] = len(bins)
    examined, used = 0, 1
    while True:
        for node in range(examined, used):
            _fill_histogram(bins, terms, order[start[node] : end[node]], histogram, sums[node])
            best = _best_split(histogram, categorical, min_leaf_rows, ridge)
            gain[node], column[node], last_bin[node] = best
        examined, parent, largest = used, -1, 1e-9
        for node in range(used):
            if child[node] == node and gain[node] > largest:
                parent, largest = node, gain[node]
        if parent < 0 or used == len(child):
            return used
        first_bin = last_bin[parent] if categorical[column[parent]] else 0
        middle = start[parent]
        for at in range(start[parent], end[parent]):
            row = order[at]
            order[at], order[middle] = order[middle], row
            middle += first_bin <= bins[row, column[parent]] <= last_bin[parent]
        child[parent] = used
        start[used], end[used], start[used + 1] = start[parent], middle, middle
        end[used + 1] = end[parent]
        used += 2


@kernel()
def _fill_histogram(
    bins: np.ndarray, terms: np.ndarray, rows: np.ndarray, histogram: np.ndarray, sums: np.ndarray
) -> None:
    histogram.fill(0.0)
    for row in rows:
        gradient, curvature = terms[row, _GRADIENT], terms[row, _CURVATURE]
        for term in range(3):
            sums[term] += terms[row, term]
        for column in range(bins.shape[1]):
            at = bins[row, column]
            histogram[column, at, _GRADIENT] += gradient
            histogram[column, at, _CURVATURE] += curvature
            histogram[column, at, _ROWS] += 1


@kernel(error_model="numpy")
def _best_split(
    histogram: np.ndarray, categorical: np.ndarray, min_leaf_rows: int, ridge: float
) -> tuple[float, int, int]:
    """The gain, column and last bin of the split that lowers the second-order loss most."""
    all_gradient = all_curvature = all_rows = 0.0
    for at in range(_MAX_BINS):
        all_gradient += histogram[0, at, _GRADIENT]
        all_curvature += histogram[0, at, _CURVATURE]
        all_rows += histogram[0, at, _ROWS]
    unsplit = all_gradient**2 / (all_curvature + ridge)
    best = (0.0, 0, 0)
    for column in range(len(histogram)):
        gradient = curvature = rows = 0.0
        for at in range(_MAX_BINS - 1):
            if histogram[column, at, _ROWS] == 0:
                continue
            if categorical[column]:
                gradient = curvature = rows = 0.0
            gradient += histogram[column, at, _GRADIENT]
            curvature += histogram[column, at, _CURVATURE]
            rows += histogram[column, at, _ROWS]
            if min(rows, all_rows - rows) >= min_leaf_rows:
                outside = (all_gradient - gradient) ** 2 / (all_curvature - curvature + ridge)
                gain = gradient**2 / (curvature + ridge) + outside - unsplit
                if gain > best[0]:
                    best = (gain, column, at)
    return best
