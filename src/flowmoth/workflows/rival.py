"""A rival classifier's verdicts, from the rows and the threshold that `train` would use."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from flowmoth.core.atomic import atomic_write, check_output
from flowmoth.core.parallel import map_threads
from flowmoth.core.sampling import bounded_sample
from flowmoth.core.schema import NORMAL, Batch, ReadOptions
from flowmoth.core.splits import Fold, with_ties
from flowmoth.core.tally import Progress, Tally, no_progress
from flowmoth.errors import InputError
from flowmoth.features.encoding import Encoder
from flowmoth.io.table_file import table_writer
from flowmoth.models.calibration import Calibration, check_false_alarm_rate, likely_mislabelled
from flowmoth.models.partition import recurring_rows, training_folds
from flowmoth.pipeline.inputs import Data, input_paths, open_inputs
from flowmoth.pipeline.labels import labelled_rows
from flowmoth.selection.study.outside import checked_classifier, fitting, prepared, warning_once
from flowmoth.workflows.train import check_classes

_MOST_FLAGS = 64
"""For one category. Its rarer values set none of them."""


def rival(
    inputs: Data,
    test: Data,
    classifier: Any,
    output: str | os.PathLike[str] | None = None,
    *,
    label: str | None = None,
    normal_labels: Sequence[str] = (),
    drop: Sequence[str] = (),
    group: str | None = None,
    time: str | None = None,
    false_alarm_rate: float | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    tally: Tally | None = None,
    progress: Progress = no_progress,
) -> pl.DataFrame:
    """Fit a scikit-learn classifier, or one named `package.module:Class`, and judge `test`.

    The result has `row`, `alert`, `family`, `score` and `label`, and is what `evaluate` takes as
    `scores`. It is also written to `output`, if given. The classifier itself is not kept.
    """
    tally = Tally() if tally is None else tally
    rate = check_false_alarm_rate(false_alarm_rate)
    estimator = prepared(checked_classifier(classifier), seed)
    if not (hasattr(estimator, "decision_function") or hasattr(estimator, "predict_proba")):
        raise InputError(
            f"{type(estimator).__name__} gives no scores: "
            "a rival needs `decision_function` or `predict_proba`"
        )
    if output is not None:
        write = table_writer(output)
        check_output(output, input_paths(inputs) + input_paths(test))
    progress("Reading", 0.0)
    options = ReadOptions(label, normal_labels, drop, group=group, time=time)
    batches = (with_ties(batch, options) for batch in open_inputs(inputs, options, tally).batches())
    sample = bounded_sample((labelled_rows(batch, tally) for batch in batches), seed)
    check_classes(sample, options.label)
    tested = open_inputs(test, ReadOptions(label, normal_labels, spec=sample.batch.spec), tally)
    with warning_once(tally):
        fitted = _fit(estimator, sample.batch, rate, seed, n_jobs, progress)
        parts = [fitted.verdicts(batch) for batch in tested.batches() if len(batch)]
    if shortfall := fitted.calibration.shortfall():
        tally.warn(shortfall.partition(";")[0])  # without its advice, which is for our models
    if not parts:
        raise InputError("the test input has no rows")
    verdicts = pl.concat(parts, how="diagonal").with_row_index("row", 1)
    if output is not None:
        with atomic_write(output) as file:
            write(iter([verdicts]), file)
    return verdicts


@dataclass(frozen=True)
class _Fitted:
    encoder: Encoder
    detector: Any
    """Tells attacks from normal rows."""
    calibration: Calibration
    families: pl.Series
    namer: Any
    """Fitted on the attack rows, to tell the families apart. None if there is only one."""

    def verdicts(self, batch: Batch) -> pl.DataFrame:
        rows = _matrix(self.encoder, batch.features)
        score = _scores(self.detector, rows)
        alert = score > self.calibration.threshold
        family = alert.astype(int)
        if self.namer is not None and alert.any():
            with fitting(self.namer, rows):
                family[alert] += np.ravel(self.namer.predict(rows[alert]))
        names = pl.concat([pl.Series([NORMAL]), self.families]).gather(family)
        labels = {} if batch.labels is None else {"label": batch.labels}
        return pl.DataFrame({"alert": alert, "family": names, "score": score, **labels})


def _fit(
    estimator: Any, batch: Batch, rate: float, seed: int, n_jobs: int | None, progress: Progress
) -> _Fitted:
    """Each fit has one thread, so the result does not depend on `n_jobs`."""
    from sklearn.base import clone

    encoder = Encoder.fit(batch.features, batch.spec, "blend")
    rows, families = _matrix(encoder, batch.features), pl.Series(batch.families)
    is_attack = (families != NORMAL).to_numpy()

    def fitted(chosen: np.ndarray | slice, classes: np.ndarray) -> Any:
        with fitting(estimator, learnt := rows[chosen]):
            return clone(estimator).fit(learnt, classes.astype(int))

    def held_out_scores(fold: Fold) -> np.ndarray:
        learnt, held = fold
        return _scores(fitted(learnt, is_attack[learnt]), rows[held])

    folds, scores = training_folds(batch, seed), np.full(len(rows), np.nan)
    for done, own in enumerate(map_threads(held_out_scores, folds, n_jobs)):
        scores[folds[done][1]] = own
        progress("Fitting", (done + 1) / (len(folds) + 2))
    detector, scored = fitted(slice(None), is_attack), ~np.isnan(scores)
    if (known := recurring_rows(batch, rate)).any():
        scores[known] = _scores(detector, rows[known])
    normal = scores[scored & ~is_attack]
    normal = normal[~likely_mislabelled(normal, scores[scored & is_attack], rate)]
    attacks = families.filter(is_attack)
    names, codes = attacks.unique().sort(), attacks.rank("dense").to_numpy() - 1
    return _Fitted(
        encoder,
        detector,
        Calibration.fit(normal, rate),
        names,
        fitted(is_attack, codes) if len(names) > 1 else None,
    )


def _matrix(encoder: Encoder, features: pl.DataFrame) -> np.ndarray:
    """What any classifier takes: numbers scaled and without gaps, and categories one-hot."""
    encoded = encoder.transform(features)
    flags = [
        encoded[:, [place]] == np.arange(min(len(encoder.categories[name]), _MOST_FLAGS))
        for place, name in enumerate(encoder.spec.names)
        if name in encoder.categories
    ]
    return np.hstack([encoded[:, ~encoder.categorical], *flags], dtype=np.float32)


def _scores(fitted: Any, rows: np.ndarray) -> np.ndarray:
    """Margins where there are some, since probabilities near 0 and 1 round into ties."""
    with fitting(fitted, rows):
        if hasattr(fitted, "decision_function"):
            return np.asarray(fitted.decision_function(rows), float)
        return np.asarray(fitted.predict_proba(rows)[:, 1], float)
