"""Choosing the training rows that a neighbour scorer keeps."""

import numpy as np

from flowmoth.core.sampling import fair_sample
from flowmoth.core.splits import duplicate_groups
from flowmoth.features.encoding import Encoder
from flowmoth.models.scorers.neighbors.scorer import Contrast, KnownAttacks, NeighborScorer
from flowmoth.models.scorers.neighbors.search import side_weights
from flowmoth.models.scorers.protocol import Rows, TrainingRows
from flowmoth.models.scorers.reference import METRIC, Reference
from flowmoth.neighbors.index import NeighborIndex

MAX_NORMAL_REFERENCE_ROWS = 50_000
MAX_ATTACK_REFERENCE_ROWS = 20_000

_CROWD_SAMPLE = 1500
_SMALLEST_CROWD = 0.02


def normal_reference(
    encoder: Encoder, rows: Rows, weights: np.ndarray, rng: np.random.Generator
) -> Reference:
    distinct = np.unique(duplicate_groups(rows.frame), return_index=True)[1]
    kept = rng.permutation(distinct)[:MAX_NORMAL_REFERENCE_ROWS]
    return Reference(encoder, rows.values[np.sort(kept)], weights / weights.sum())


def remotest(
    rows: Rows, categorical: np.ndarray, share: float, rng: np.random.Generator, n_jobs: int | None
) -> np.ndarray:
    """Which rows, at most this share of them, lie farthest from the crowd.

    An attack hidden among them would be its own nearest neighbour, so it looks past small groups.
    """
    sample = rows.encoded[rng.permutation(len(rows))[:_CROWD_SAMPLE]]
    k = 1 + int(_SMALLEST_CROWD * len(sample))
    index = NeighborIndex(sample, categorical)
    distances = index.query(rows.encoded, k, metric=METRIC, n_jobs=n_jobs)[0][:, -1]
    return distances > np.quantile(distances, 1 - share, method="higher")


def labelled_scorer(training: TrainingRows, weights: np.ndarray, seed: int) -> NeighborScorer:
    """A scorer over the rows that fit. A weight of zero leaves its feature out."""
    normal_weights, attack_weights = side_weights(weights)
    rng = np.random.default_rng(seed)
    encoder, classes, contrast = training.encoder, training.fit_classes, Contrast()
    normal = normal_reference(
        encoder, training.fit.take(np.flatnonzero(classes == 0)), normal_weights, rng
    )
    attacks = training.fit.take(np.flatnonzero(classes > 0))
    families = classes[classes > 0] - 1
    # Rows that differ only in features left out become one, which keeps their families' votes.
    groups = duplicate_groups(attacks.frame[:, np.flatnonzero(attack_weights).tolist()])
    distinct = np.unique(groups, return_index=True)[1]
    counts = np.zeros((len(distinct), len(training.families) - 1), np.float32)
    np.add.at(counts, (groups, families), 1)
    kept = fair_sample(counts.argmax(axis=1), MAX_ATTACK_REFERENCE_ROWS, rng)
    votes = counts[kept] / counts[kept].sum(axis=1, keepdims=True)
    reference = Reference(encoder, attacks.values[distinct[kept]], attack_weights)
    ordinary = normal.encoded[rng.permutation(len(normal.encoded))[:2000]]
    nearest = reference.nearest(ordinary, 1, n_jobs=1)[1][:, 0]
    # No attack is near a row that is farther from them than most normal rows are.
    reach = float(np.quantile(reference.distances(ordinary, nearest, normal_weights), 0.75))
    known = KnownAttacks(reference, training.families[1:], votes, reach)
    return NeighborScorer(normal, known, contrast)
