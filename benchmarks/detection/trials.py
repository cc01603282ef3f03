"""One training and test: of known attacks, or of one family left out of training."""

from dataclasses import dataclass

import numpy as np

from benchmarks.detection import contenders
from benchmarks.detection.datasets import FILES, load, read
from benchmarks.detection.reasons import check_reasons
from flowmoth.core.curves import Curve
from flowmoth.core.sampling import fair_sample
from flowmoth.core.schema import NORMAL, Batch
from flowmoth.models.detector import Detector

KNOWN, OFFICIAL = "(known)", "(official)"
"""OFFICIAL is the whole of KDDTest+, scored by the detectors of the KNOWN trial."""

FEWEST_TEST_ROWS = 20
# These bound the time that the many left-out trials take.
LEFT_OUT_NORMAL_ROWS, LEFT_OUT_ATTACK_ROWS, LEFT_OUT_TEST_ROWS = 20_000, 10_000, 5_000


@dataclass(frozen=True)
class Trial:
    data: str
    task: str
    """KNOWN, or the family left out."""
    seed: int


def tasks(data: str) -> list[str]:
    training, test = load(data)
    counts = dict(test.families.value_counts().iter_rows())
    families = sorted(set(training.families) - {NORMAL})
    left_out = [f for f in families if counts.get(f, 0) >= FEWEST_TEST_ROWS and len(families) > 1]
    return [KNOWN, *left_out]


def run(trial: Trial) -> list[dict]:
    """One record for each detector and test."""
    training, test = load(trial.data)
    if trial.task == KNOWN:
        seen = ~_is_attack(test) | test.labels.is_in(set(training.labels)).to_numpy()
        tests = {KNOWN: test.take(seen)}
        if trial.data == "NSL-KDD":
            tests[OFFICIAL] = read(FILES[trial.data][1])
    else:
        rng = np.random.default_rng(trial.seed)
        training = _thinned(training.take((training.families != trial.task).to_numpy()), rng)
        sides = (np.flatnonzero(test.families == family) for family in (trial.task, NORMAL))
        kept = [rng.permutation(side)[:LEFT_OUT_TEST_ROWS] for side in sides]
        tests = {trial.task: test.take(np.concatenate(kept))}
    found = contenders.ours(training, trial.seed, extras=trial.task == KNOWN)
    found |= contenders.labelled_peers(training, trial.seed)
    if trial.task == KNOWN:
        found |= contenders.without_labels(training, trial.seed)
    return [
        vars(trial)
        | {"task": task, "detector": name}
        | _figures(contender, rows)
        | (check_reasons(contender, rows.features) if (task, name) == (KNOWN, "fused") else {})
        for task, rows in tests.items()
        for name, contender in found.items()
    ]


def _figures(contender: contenders.Contender, test: Batch) -> dict[str, float]:
    """At equal measured false alarms and, for a detector, at its own threshold."""
    is_attack, own = _is_attack(test), {}
    if isinstance(contender, Detector):
        verdicts = contender.verdicts(test.features, n_jobs=1)
        scores, alert = verdicts["score"].to_numpy(), verdicts["alert"].to_numpy()
        own = {
            "detection": alert[is_attack].mean(),
            "false_alarms": alert[~is_attack].mean(),
            "accuracy": (alert == is_attack).mean(),
            "family_accuracy": (verdicts["family"] == test.families).mean(),
        }
    else:
        scores = contender(test.features)
    curve = Curve.of(scores, is_attack)
    return own | {
        "detection_at_1%": curve.detection_at(0.01),
        "detection_at_5%": curve.detection_at(0.05),
        "area_to_5%": curve.area(0.05),
        "whole_area": curve.area(),
    }


def _thinned(rows: Batch, rng: np.random.Generator) -> Batch:
    normal, attacks = np.flatnonzero(~_is_attack(rows)), np.flatnonzero(_is_attack(rows))
    labels = rows.labels.rank("dense").to_numpy()[attacks]
    kept = attacks[fair_sample(labels, LEFT_OUT_ATTACK_ROWS, rng)]
    return rows.take(np.union1d(rng.permutation(normal)[:LEFT_OUT_NORMAL_ROWS], kept))


def _is_attack(rows: Batch) -> np.ndarray:
    return (rows.families != NORMAL).to_numpy()
