"""Measuring a detector on labelled rows."""

import os
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from flowmoth.core.metrics import Evaluation, compare_verdicts
from flowmoth.core.schema import Batch, ReadOptions
from flowmoth.core.tally import Tally
from flowmoth.errors import InputError
from flowmoth.fuzzy.rulebase import RuleBase
from flowmoth.io.labels import check_normal_labels, label_key, map_distinct
from flowmoth.models.detector import Detector, as_detector
from flowmoth.models.drift import DriftWatch
from flowmoth.pipeline.incident_metrics import incident_metrics
from flowmoth.pipeline.inputs import Data, open_inputs
from flowmoth.pipeline.labels import (
    count_unseen,
    labelled_rows,
    no_labels,
    no_normal_label,
    options_for,
)


def evaluate(
    inputs: Data,
    model: Detector | RuleBase | str | os.PathLike[str],
    *,
    label: str | None = None,
    normal_labels: Sequence[str] = (),
    n_jobs: int | None = None,
    tally: Tally | None = None,
) -> Evaluation:
    """Compare a model's verdicts with the labels of files, folders or a data frame."""
    tally = Tally() if tally is None else tally
    detector = as_detector(model)
    source = open_inputs(inputs, options_for(detector, label, normal_labels), tally)
    judge = _Judge(detector, tally, n_jobs)
    incidents = None
    if source.kind == "traffic":
        incidents = incident_metrics(source.events_with_batches(), detector, judge.see, n_jobs)
    else:
        deque(map(judge.see, source.batches()), maxlen=0)
    return replace(judge.evaluation(label, normal_labels), incidents=incidents)


class _Judge:
    """Collects the verdicts on labelled rows as batches pass by."""

    def __init__(self, detector: Detector, tally: Tally, n_jobs: int | None) -> None:
        self._detector, self._tally, self._n_jobs = detector, tally, n_jobs
        self._drift = DriftWatch(detector, tally)
        self._judged: list[pl.DataFrame] = []
        self._rows_read = 0

    def see(self, batch: Batch, scored: pl.DataFrame | None = None) -> None:
        """`scored` has the verdicts on all its rows, if there are some already."""
        self._rows_read += len(batch)
        rows = labelled_rows(batch, self._tally)
        if rows.labels is None or not len(rows):
            return
        if rows.families is None:
            raise no_normal_label(rows.labels.unique(maintain_order=True).to_list())
        if scored is None or batch.labels is None:
            verdicts = self._detector.verdicts(rows.features, self._n_jobs)
        else:
            verdicts = scored.filter(batch.labels.is_not_null())
        self._drift.see(verdicts["p_value"], rows.features)
        in_training = self._detector.in_training(rows.features)
        self._judged.append(
            verdicts.with_columns(
                label=rows.labels, true_family=rows.families, in_training=in_training
            )
        )
        count_unseen(rows, self._detector, self._tally)

    def evaluation(self, label: str | None, normal_labels: Sequence[str]) -> Evaluation:
        if not self._judged:
            raise InputError(no_labels(label) if self._rows_read else "the input has no rows")
        verdicts = pl.concat(self._judged)
        labels = verdicts["label"].unique(maintain_order=True).to_list()
        check_normal_labels(labels, ReadOptions(normal_labels=normal_labels).normal_labels)
        evaluation = _compare(verdicts, self._detector)
        if not evaluation.normal_rows and evaluation.unseen_types:
            # Attacks alone are a fair test, but a new label that mostly passes may mean normal.
            passing = any(result.recall < 0.5 for result in evaluation.unseen_types.values())
            if passing and len(labels) > 1:
                raise no_normal_label(labels)
            self._tally.warn(f"every row counts as an attack: {no_normal_label(labels)}")
        self._drift.finish()
        target = self._detector.calibration.false_alarm_rate
        _warn_of_false_alarms(evaluation, target, self._tally)
        new = verdicts.filter(~pl.col("in_training"))
        some_new = 0 < len(new) < len(verdicts)
        return replace(
            evaluation,
            target_false_alarm_rate=target,
            rows_also_in_training=len(verdicts) - len(new),
            without_training_rows=_compare(new, self._detector) if some_new else None,
            unlabelled_rows=self._rows_read - evaluation.rows,
        )


def _warn_of_false_alarms(found: Evaluation, target: float | None, tally: Tally) -> None:
    """Warn where chance cannot explain that they are over twice the set rate."""
    least = found.intervals.get("false_alarm_rate", (0, 0))[0]
    if target is not None and least > 2 * target:
        tally.warn(
            f"{found.false_alarm_rate:.1%} of the normal rows raise an alert, far above the "
            f"{100 * target:g}% that the threshold was set for: `flowmoth calibrate` sets it "
            "again on normal rows like these"
        )


def _compare(verdicts: pl.DataFrame, detector: Detector) -> Evaluation:
    """Compare under the model's own spelling of each family and label."""
    seen_labels = list(detector.provenance.get("labels", ()))
    if not len(detector.fingerprints):
        # A rule file had no training. It knows the labels of the families that it names.
        named = [label_key(family) for family in detector.families]
        known = map_distinct(verdicts["true_family"], label_key).is_in(named)
        seen_labels = verdicts["label"].filter(known).unique().to_list()

    def respelled(column: pl.Series, names: Sequence[str]) -> pl.Series:
        by_key = {label_key(name): name for name in names}
        return map_distinct(column, lambda name: by_key.get(label_key(name), name))

    verdicts = verdicts.with_columns(
        true_family=respelled(verdicts["true_family"], detector.families),
        label=respelled(verdicts["label"], seen_labels),
    )
    return compare_verdicts(verdicts, detector.families, seen_labels)
