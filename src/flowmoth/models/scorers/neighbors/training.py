"""Training the neighbour scorer: a search, and a check of its result on rows it never saw."""

from typing import Any

import numpy as np

from flowmoth.core.sampling import fair_sample
from flowmoth.core.tally import Progress
from flowmoth.models.scorers.neighbors.references import labelled_scorer
from flowmoth.models.scorers.neighbors.search import (
    SIZE_PENALTY,
    Found,
    SearchSize,
    missed_share,
    search,
)
from flowmoth.models.scorers.protocol import TrainingRows

EQUAL = "all features with equal weights"
WEIGHTED = "all features with the swarm's weights"
MASKED = "the swarm's features and weights"

_MOST_VALIDATION_ROWS = 12_000


def starting_weights(importances: np.ndarray) -> np.ndarray:
    """Weights from the trees' importances, flattened so that every feature counts."""
    return np.sqrt(importances) + 0.01


def search_weights(
    training: TrainingRows, start: np.ndarray, seed: int, n_jobs: int | None, progress: Progress
) -> Found | None:
    """What the swarm finds, or None if the rows are too few to search and to check a result."""
    is_attack = training.validation_classes > 0
    if is_attack.all() or not is_attack.any():
        return None
    return search(
        training.fit,
        training.fit_classes,
        training.encoder.categorical,
        start,
        false_alarm_rate=training.false_alarm_rate,
        seed=seed,
        n_jobs=n_jobs,
        progress=progress,
        size=SearchSize(),
    )


def validated_weights(
    training: TrainingRows, found: Found | None, seed: int, n_jobs: int | None
) -> tuple[np.ndarray, dict[str, Any] | None]:
    """The weights that miss the fewest validation attacks, and the record of the search."""
    equal = np.ones(len(training.encoder.spec.features))
    if found is None:
        return equal, None
    classes = training.validation_classes
    checked = fair_sample(classes, _MOST_VALIDATION_ROWS, np.random.default_rng(seed))
    rows, is_attack = training.validation.take(checked), classes[checked] > 0
    candidates = {EQUAL: equal, WEIGHTED: found.weights, MASKED: found.weights * found.mask}
    losses = {}
    for name, weights in candidates.items():
        scores = labelled_scorer(training, weights, seed).score(rows, n_jobs).score
        missed = missed_share(scores[~is_attack], scores[is_attack], training.false_alarm_rate)
        losses[name] = missed + SIZE_PENALTY * float(np.mean(weights > 0))
    kept = min(losses, key=losses.__getitem__)
    record = {
        "kept": kept,
        "validation": losses,
        "mask_curves": [run.history.tolist() for run in found.mask_runs],
        "weight_curves": [run.history.tolist() for run in found.weight_runs],
        "frequencies": np.mean([run.position for run in found.mask_runs], axis=0).tolist(),
    }
    return candidates[kept], record
