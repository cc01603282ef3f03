"""flowmoth's scorers and their peers, each fitted to the same rows."""

from collections.abc import Callable
from functools import partial

import lightgbm
import numpy as np
import polars as pl
from sklearn.ensemble import IsolationForest, RandomForestClassifier

from flowmoth.core.schema import NORMAL, Batch
from flowmoth.core.tally import no_progress
from flowmoth.features.encoding import Encoder
from flowmoth.models.calibration import DEFAULT_FALSE_ALARM_RATE
from flowmoth.models.fitting import fit_baseline, fuse, training_rows
from flowmoth.models.partition import Parts
from flowmoth.models.scorers.neighbors.references import labelled_scorer
from flowmoth.models.scorers.neighbors.training import (
    search_weights,
    starting_weights,
    validated_scorer,
)
from flowmoth.models.scorers.protocol import Rows
from flowmoth.models.scorers.trees.training import fit_tree_scorer
from flowmoth.neighbors.index import NeighborIndex

Score = Callable[[pl.DataFrame], np.ndarray]


def ours(parts: Parts, seed: int, *, ablation: bool) -> dict[str, Score]:
    """The steps of `flowmoth train`, taken one by one so that every scorer shares one search."""
    training = training_rows(parts, DEFAULT_FALSE_ALARM_RATE)
    trees = fit_tree_scorer(training, seed, n_jobs=1)
    found = search_weights(training, starting_weights(trees.importances), seed, 1, no_progress)
    neighbors = validated_scorer(training, found, seed, n_jobs=1)
    fusion = fuse(trees, neighbors, training, n_jobs=1)
    scorers = {"neighbors": neighbors, "trees": trees}
    if ablation and found is not None:
        weights = {
            "equal weights": np.ones(len(found.mask)),
            "mask": found.mask.astype(float),
            "weights": found.weights,
            "mask and weights": found.weights * found.mask,
        }
        scorers |= {name: labelled_scorer(training, each, seed) for name, each in weights.items()}

    def score(scorer, frame):
        rows = Rows.encode(frame, training.encoder)
        if scorer is fusion:
            return fusion.scores(rows, 1)
        return scorer.score(rows, 1).score

    return {name: partial(score, each) for name, each in ({"fused": fusion} | scorers).items()}


def labelled_peers(parts: Parts, seed: int) -> dict[str, Score]:
    """With their default settings. They need no validation rows, so they train on those too."""
    rows = Batch.concat([parts.fit, parts.validation])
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


def without_labels(parts: Parts, seed: int) -> dict[str, Score]:
    """Detectors that see the normal rows alone."""
    rows = Batch.concat([parts.fit, parts.validation])
    normal = rows.take((rows.families == NORMAL).to_numpy())
    baseline = fit_baseline(normal, parts.calibration, seed=seed, n_jobs=1)
    encode = baseline.encoder.transform
    forest = IsolationForest(random_state=seed).fit(encode(normal.features))
    return {
        "baseline": partial(baseline.scores, n_jobs=1),
        "isolation forest": lambda frame: -forest.score_samples(encode(frame)),
    }
