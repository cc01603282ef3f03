"""From split rows to a calibrated detector."""

import numpy as np
import polars as pl

from flowmoth.core.schema import NORMAL, Batch
from flowmoth.core.splits import row_fingerprints
from flowmoth.core.tally import Progress, no_progress
from flowmoth.errors import InputError
from flowmoth.features.encoding import Encoder
from flowmoth.models.calibration import DEFAULT_FALSE_ALARM_RATE, Calibration
from flowmoth.models.detector import Detector
from flowmoth.models.normal_profile import NormalProfile
from flowmoth.models.partition import Parts
from flowmoth.models.scorers.fusion import Fusion, Member
from flowmoth.models.scorers.neighbors.references import (
    labelled_scorer,
    normal_reference,
    without_remotest,
)
from flowmoth.models.scorers.neighbors.scorer import Contrast, NeighborScorer
from flowmoth.models.scorers.neighbors.training import (
    search_weights,
    starting_weights,
    validated_scorer,
)
from flowmoth.models.scorers.protocol import Rows, Scorer, TrainingRows
from flowmoth.models.scorers.trees.scorer import TreeScorer
from flowmoth.models.scorers.trees.training import fit_tree_scorer

SCORER_NAMES = ("fused", "neighbors", "rules", "trees")
"""The first is the default."""

_TREE_WEIGHT = 0.6
# Trees name the right family more often than the nearest rows do.
_TREE_VOTES = 2.0


def check_scorer(name: str | None) -> str:
    if name is not None and name not in SCORER_NAMES:
        raise InputError(f"there is no scorer '{name}'; choose from {', '.join(SCORER_NAMES)}")
    return name or SCORER_NAMES[0]


def fit_labelled(
    parts: Parts,
    scorer: str,
    false_alarm_rate: float = DEFAULT_FALSE_ALARM_RATE,
    seed: int = 0,
    n_jobs: int | None = None,
    progress: Progress = no_progress,
) -> Detector:
    training = training_rows(parts, false_alarm_rate)
    fusion = _fit_scorers(training, scorer, seed, n_jobs, progress)
    progress("Setting the threshold", 0.95)
    normal = training.fit.values[training.fit_classes == 0]
    return _calibrated(
        training.encoder, training.families, fusion, normal, vars(parts), false_alarm_rate, n_jobs
    )


def training_rows(parts: Parts, false_alarm_rate: float) -> TrainingRows:
    """Encode the rows that fit and validate. The encoder sees only those that fit."""
    encoder = Encoder.fit(parts.fit.features, parts.fit.spec, "blend")
    fit, validation = (pl.Series(part.families) for part in (parts.fit, parts.validation))
    families = (NORMAL, *sorted({*fit.unique(), *validation.unique()} - {NORMAL}))

    def classes(names: pl.Series) -> np.ndarray:
        return names.cast(pl.Enum(families)).to_physical().to_numpy().astype(np.int64)

    return TrainingRows(
        encoder,
        families,
        Rows.encode(parts.fit.features, encoder),
        classes(fit),
        Rows.encode(parts.validation.features, encoder),
        classes(validation),
        false_alarm_rate,
    )


def _fit_scorers(
    training: TrainingRows, scorer: str, seed: int, n_jobs: int | None, progress: Progress
) -> Fusion:
    if scorer == "rules":
        from flowmoth.models.scorers.rules.training import fit_rule_scorer

        return Fusion((Member(fit_rule_scorer(training, seed, n_jobs, progress)),))
    progress("Growing trees", 0.1)
    trees = fit_tree_scorer(training, seed, n_jobs)
    start = starting_weights(trees.importances)
    if scorer == "trees":
        # These neighbours add nothing to the score. They name the family and the nearest rows.
        return Fusion(
            (
                Member(trees, votes=_TREE_VOTES),
                Member(labelled_scorer(training, start, seed), weight=0.0),
            )
        )
    found = search_weights(
        training, start, seed, n_jobs, lambda stage, done: progress(stage, 0.35 + 0.45 * done)
    )
    progress("Checking the search on held-out rows", 0.8)
    neighbors = validated_scorer(training, found, seed, n_jobs)
    if scorer == "neighbors":
        return Fusion((Member(neighbors),))
    return fuse(trees, neighbors, training, n_jobs)


def fuse(
    trees: TreeScorer, neighbors: NeighborScorer, training: TrainingRows, n_jobs: int | None
) -> Fusion:
    """Both scorers, each measured from its score for a typical normal row."""
    normal = np.flatnonzero(training.validation_classes == 0)
    sample = training.validation.take(normal[:: len(normal) // 1000 + 1])

    def centre(scorer: Scorer) -> float:
        return float(np.median(scorer.score(sample, n_jobs).score)) if len(sample) else 0.0

    return Fusion(
        (
            Member(trees, _TREE_WEIGHT, centre(trees), _TREE_VOTES),
            Member(neighbors, 1.0, centre(neighbors)),
        )
    )


def fit_baseline(
    reference: Batch,
    calibration: Batch,
    *,
    false_alarm_rate: float = DEFAULT_FALSE_ALARM_RATE,
    seed: int = 0,
    n_jobs: int | None = None,
) -> Detector:
    """A detector that scores by distance to the reference rows, which are taken as normal."""
    encoder = Encoder.fit(reference.features, reference.spec, "log")
    rng = np.random.default_rng(seed)
    rows = Rows.encode(reference.features, encoder)
    # What is forgotten raises false alarms if it was normal, so it takes half the budget at most.
    rows = without_remotest(rows, encoder.categorical, false_alarm_rate / 2, rng, n_jobs)
    normal = normal_reference(encoder, rows, np.ones(len(reference.spec.features)), rng)
    fusion = Fusion((Member(NeighborScorer(normal, None, Contrast())),))
    parts = {"fit": reference, "calibration": calibration}
    return _calibrated(encoder, (NORMAL,), fusion, rows.values, parts, false_alarm_rate, n_jobs)


def _calibrated(
    encoder: Encoder,
    families: tuple[str, ...],
    fusion: Fusion,
    normal_values: np.ndarray,
    parts: dict[str, Batch],
    false_alarm_rate: float,
    n_jobs: int | None,
) -> Detector:
    held_out = Rows.encode(parts["calibration"].features, encoder)
    return Detector(
        encoder,
        families,
        fusion,
        Calibration.fit(fusion.scores(held_out, n_jobs), false_alarm_rate),
        NormalProfile.of(normal_values, encoder.categorical),
        np.unique(np.concatenate([row_fingerprints(part.features) for part in parts.values()])),
        {"parts": {name: len(part) for name, part in parts.items()}},
    )
