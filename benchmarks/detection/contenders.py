"""flowmoth's scorers and their peers, each fitted to the same rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import lightgbm
import numpy as np
import polars as pl
from sklearn.ensemble import IsolationForest, RandomForestClassifier

import flowmoth
from flowmoth.core.schema import NORMAL, Batch
from flowmoth.features.encoding import Encoder
from flowmoth.models.calibration import DEFAULT_FALSE_ALARM_RATE
from flowmoth.models.cross_fitting import CrossFit
from flowmoth.models.detector import Detector
from flowmoth.models.fitting import cross_fitted, fit_baseline, training_rows
from flowmoth.models.partition import recurring_rows, training_folds
from flowmoth.models.scorers.neighbors.references import labelled_scorer
from flowmoth.models.scorers.protocol import Rows
from flowmoth.neighbors.index import NeighborIndex

Contender = Detector | Callable[[pl.DataFrame], np.ndarray]
"""A detector has a threshold of its own. Anything else only scores."""


def ours(rows: Batch, seed: int, *, extras: bool) -> dict[str, Contender]:
    """The steps of `flowmoth train`, taken so that the scorers share their trees and one search."""
    training = training_rows(rows, DEFAULT_FALSE_ALARM_RATE)
    known = recurring_rows(rows, training.false_alarm_rate)
    steps = CrossFit(training, partial(training_folds, rows), known, seed, n_jobs=1)
    found = {name: cross_fitted(rows, steps, name) for name in ("fused", "neighbors", "trees")}
    if not extras:
        return found

    def weighted(weights: np.ndarray) -> Contender:
        scorer = labelled_scorer(training, weights, seed)
        return lambda frame: scorer.score(Rows.encode(frame, training.encoder), 1).score

    mask, weights = steps.found.mask, steps.found.weights
    return found | {
        "rules": flowmoth.train(rows, scorer="rules", seed=seed, n_jobs=1),
        "equal weights": weighted(np.ones(len(mask))),
        "mask": weighted(mask.astype(float)),
        "weights": weighted(weights),
        "mask and weights": weighted(weights * mask),
    }


def labelled_peers(rows: Batch, seed: int) -> dict[str, Contender]:
    """With their default settings."""
    is_attack = (rows.families != NORMAL).to_numpy()
    encoder = Encoder.fit(rows.features, rows.spec, "minmax")
    ranks = Encoder.fit(rows.features, rows.spec)
    booster = lightgbm.train(
        {"objective": "binary", "seed": seed, "num_threads": 1, "verbose": -1},
        lightgbm.Dataset(
            encoder.values(rows.features),
            is_attack,
            categorical_feature=np.flatnonzero(encoder.categorical).tolist(),
        ),
    )
    # Ranks keep each column's order, and fill the gaps that scikit-learn would refuse.
    forest = RandomForestClassifier(random_state=seed).fit(
        ranks.transform(rows.features), is_attack
    )
    index = NeighborIndex(encoder.transform(rows.features), encoder.categorical)

    def vote(frame):
        return is_attack[index.query(encoder.transform(frame), 10, n_jobs=1)[1]].mean(axis=1)

    return {
        "LightGBM": lambda f: booster.predict(encoder.values(f), raw_score=True, num_threads=1),
        "random forest": lambda f: forest.predict_proba(ranks.transform(f))[:, 1],
        "plain KNN": vote,
    }


def without_labels(rows: Batch, seed: int) -> dict[str, Contender]:
    """Detectors that see the normal rows alone."""
    normal = replace(rows.take((rows.families == NORMAL).to_numpy()), labels=None, families=None)
    baseline = fit_baseline(normal, seed=seed, n_jobs=1)
    encode = baseline.encoder.transform
    forest = IsolationForest(random_state=seed).fit(encode(normal.features))
    return {
        "baseline": baseline,
        "isolation forest": lambda frame: -forest.score_samples(encode(frame)),
    }
