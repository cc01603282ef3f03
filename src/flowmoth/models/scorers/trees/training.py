"""Training the tree scorer."""

from collections.abc import Sequence

import numpy as np

from flowmoth.core.parallel import map_threads
from flowmoth.core.sampling import fair_sample
from flowmoth.models.scorers.protocol import TrainingRows
from flowmoth.models.scorers.trees.boosting import BinnedRows, BoostingSettings, boost
from flowmoth.models.scorers.trees.forest import Forest
from flowmoth.models.scorers.trees.scorer import TreeScorer

_NAMING = BoostingSettings(
    n_trees=30,
    learning_rate=0.2,
    min_leaf_rows=5,
    ridge=1.0,
    feature_share=0.25,
    rows_per_tree=6000,
)
_MOST_NAMING_ROWS = 30_000


def grow_forests(
    training: TrainingRows, samples: Sequence[np.ndarray], seed: int, n_jobs: int | None
) -> list[tuple[Forest, np.ndarray]]:
    """A forest on each sample of the rows that fit, with each feature's share of its gain."""
    classes = training.fit_classes
    rows = BinnedRows.of(training.fit.encoded, training.encoder.categorical)

    def grow(number: int) -> tuple[Forest, np.ndarray]:
        weights = np.zeros(len(classes))
        weights[samples[number]] = _row_weights(classes[samples[number]])
        rng = np.random.default_rng([seed, number])
        forest, gains = boost(rows, classes > 0, weights, BoostingSettings(), rng)
        return forest, gains / max(gains.sum(), 1e-30)

    return list(map_threads(grow, range(len(samples)), n_jobs))


def tree_scorer(
    training: TrainingRows, grown: list[tuple[Forest, np.ndarray]], seed: int, n_jobs: int | None
) -> TreeScorer:
    """The mean of these forests, with trees that name the family."""
    forests, importances = zip(*grown, strict=True)
    namers = _fit_namers(training, seed, n_jobs)
    return TreeScorer(training.encoder, Forest.mean(forests), namers, np.mean(importances, axis=0))


def _fit_namers(training: TrainingRows, seed: int, n_jobs: int | None) -> tuple[Forest, ...]:
    """Trees that tell each attack family from the others."""
    attacks = np.flatnonzero(training.fit_classes)
    rng = np.random.default_rng(seed)
    attacks = attacks[fair_sample(training.fit_classes[attacks], _MOST_NAMING_ROWS, rng)]
    rows = BinnedRows.of(training.fit.encoded[attacks], training.encoder.categorical)
    classes = training.fit_classes[attacks]
    weights = _row_weights(classes)

    def fit(family: int) -> Forest:
        rng = np.random.default_rng([seed, family])
        return boost(rows, classes == family, weights, _NAMING, rng)[0]

    return tuple(map_threads(fit, range(1, len(training.families)), n_jobs))


def _row_weights(classes: np.ndarray) -> np.ndarray:
    """Rare families count for more, and all attacks together for as much as before."""
    rarity = np.bincount(classes)[classes] ** -0.5
    return np.where(classes > 0, rarity / rarity[classes > 0].mean(), 1.0)
