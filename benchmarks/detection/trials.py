"""One training and test: of known attacks, or of one family left out of training."""

from dataclasses import dataclass

import numpy as np

import flowmoth
from benchmarks.detection import contenders
from benchmarks.detection.datasets import FILES, load, read
from flowmoth.core.sampling import fair_sample
from flowmoth.core.schema import NORMAL, Batch
from flowmoth.models.calibration import DEFAULT_FALSE_ALARM_RATE, threshold_for
from flowmoth.models.partition import split_labelled

KNOWN, OFFICIAL = "(known)", "(official)"

FEWEST_TEST_ROWS = 20
# These bound the time that the many left-out trials take.
LEFT_OUT_NORMAL_ROWS, LEFT_OUT_ATTACK_ROWS, LEFT_OUT_TEST_ROWS = 20_000, 10_000, 5_000


@dataclass(frozen=True)
class Trial:
    data: str
    task: str
    """KNOWN, OFFICIAL, or the family left out."""
    seed: int


def tasks(data: str) -> list[str]:
    training, test = load(data)
    counts = dict(test.families.value_counts().iter_rows())
    families = sorted(set(training.families) - {NORMAL})
    left_out = [f for f in families if counts.get(f, 0) >= FEWEST_TEST_ROWS and len(families) > 1]
    return [KNOWN, *left_out, *([OFFICIAL] if data == "NSL-KDD" else [])]


def run(trial: Trial) -> list[dict]:
    """One record for each detector."""
    results = _official(trial) if trial.task == OFFICIAL else _compare(trial)
    return [vars(trial) | {"detector": name} | figures for name, figures in results.items()]


def _official(trial: Trial) -> dict[str, dict]:
    """The product itself, on the whole published test file."""
    training, test = map(read, FILES[trial.data])
    figures = {}
    for scorer in ("fused", "neighbors", "rules"):
        model = flowmoth.train(training, scorer=scorer, seed=trial.seed, n_jobs=1)
        found = flowmoth.evaluate(test, model, n_jobs=1)
        figures[scorer] = {
            "detection": found.detection_rate,
            "false_alarms": found.false_alarm_rate,
            "accuracy": found.accuracy,
            "family_accuracy": found.family_accuracy,
        }
    parts, is_attack = split_labelled(training, trial.seed), _is_attack(test)
    for name, score in contenders.labelled_peers(parts, trial.seed).items():
        alert = _alerts(score, parts.calibration, test)
        figures[name] = {
            "detection": alert[is_attack].mean(),
            "false_alarms": alert[~is_attack].mean(),
            "accuracy": (alert == is_attack).mean(),
        }
    return figures


def _compare(trial: Trial) -> dict[str, dict]:
    training, test = load(trial.data)
    known = trial.task == KNOWN
    if known:
        test = test.take(~_is_attack(test) | test.labels.is_in(set(training.labels)).to_numpy())
    else:
        rng = np.random.default_rng(trial.seed)
        training = _thinned(training.take((training.families != trial.task).to_numpy()), rng)
        family_rows = np.flatnonzero((test.families == trial.task).to_numpy())
        test = test.take(rng.permutation(family_rows)[:LEFT_OUT_TEST_ROWS])
    parts, is_attack = split_labelled(training, trial.seed), _is_attack(test)
    scores = contenders.ours(parts, trial.seed, ablation=known)
    scores |= contenders.labelled_peers(parts, trial.seed)
    if known:
        scores |= contenders.without_labels(parts, trial.seed)
    alerts = {name: _alerts(score, parts.calibration, test) for name, score in scores.items()}
    return {
        name: {
            "detection": alert[is_attack].mean(),
            "false_alarms": alert[~is_attack].mean() if known else None,
        }
        for name, alert in alerts.items()
    }


def _thinned(rows: Batch, rng: np.random.Generator) -> Batch:
    normal, attacks = np.flatnonzero(~_is_attack(rows)), np.flatnonzero(_is_attack(rows))
    labels = rows.labels.rank("dense").to_numpy()[attacks]
    kept = attacks[fair_sample(labels, LEFT_OUT_ATTACK_ROWS, rng)]
    return rows.take(np.union1d(rng.permutation(normal)[:LEFT_OUT_NORMAL_ROWS], kept))


def _alerts(score: contenders.Score, calibration: Batch, test: Batch) -> np.ndarray:
    threshold = threshold_for(score(calibration.features), DEFAULT_FALSE_ALARM_RATE)
    return score(test.features) > threshold


def _is_attack(rows: Batch) -> np.ndarray:
    return (rows.families != NORMAL).to_numpy()
