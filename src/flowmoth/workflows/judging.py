"""One pass over labelled rows: their truth, and what a model makes of them."""

import shlex
from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from flowmoth.core.metrics import Evaluation, compare_verdicts, curve_of
from flowmoth.core.schema import GROUP, NORMAL, TIME, Batch, ReadOptions
from flowmoth.core.shortcuts import MATCHING_WITHIN, SAMPLE_ROWS, Shortcut, best_single_test
from flowmoth.core.splits import row_fingerprints, with_ties
from flowmoth.core.tally import Tally
from flowmoth.errors import InputError
from flowmoth.io.labels import check_normal_labels, is_normal, label_key, map_distinct
from flowmoth.models.detector import Detector
from flowmoth.models.drift import DriftWatch, RunningSample
from flowmoth.pipeline.incident_metrics import incident_metrics
from flowmoth.pipeline.inputs import Data, open_inputs
from flowmoth.pipeline.labels import (
    count_unseen,
    labelled_rows,
    no_labels,
    no_normal_label,
    options_for,
)

_TIME_BLOCKS = 30
_LEAST_SEPARATION = 0.8  # to match a model that fails is no shortcut


class Truth:
    """Collects the labels of rows, and the groups that they belong to."""

    def __init__(self, options: ReadOptions, tally: Tally) -> None:
        self._options, self._tally = options, tally
        self._parts: list[pl.DataFrame] = []
        self.rows_read = 0

    def see(self, batch: Batch) -> Batch:
        """The batch's labelled rows."""
        first, self.rows_read = self.rows_read, self.rows_read + len(batch)
        rows = labelled_rows(batch, self._tally)
        if batch.labels is None or rows.labels is None or not len(rows):
            return rows
        if rows.families is None:
            raise no_normal_label(rows.labels.unique(maintain_order=True).to_list())
        places = batch.labels.is_not_null().arg_true().cast(pl.Int64) + first
        part = {"row": places, "label": rows.labels, "true_family": rows.families}
        if self._options.group or self._options.time:
            context = pl.DataFrame(with_ties(rows, self._options).context)
            part[GROUP] = context[GROUP if self._options.group else TIME]
        self._parts.append(pl.DataFrame(part))
        return rows

    def frame(self) -> pl.DataFrame:
        """`row` from 0 among all that were read, `label`, `true_family` and perhaps `group`."""
        if not self._parts:
            empty = "the input has no rows"
            raise InputError(no_labels(self._options.label) if self.rows_read else empty)
        truth = pl.concat(self._parts)
        if GROUP not in truth:
            return truth
        group = pl.col(GROUP).rank("min").cast(pl.Int64) - 1
        if self._options.time:
            group = group * _TIME_BLOCKS // pl.len()
        return truth.with_columns(group.fill_null(-1))


class Judge:
    """A model's verdicts on the labelled rows of an input.

    What concerns the input goes to the tally `reading`, and what concerns the model to `findings`.
    """

    def __init__(
        self,
        inputs: Data,
        detector: Detector,
        asked: ReadOptions,
        reading: Tally,
        findings: Tally,
        n_jobs: int | None,
    ) -> None:
        self._detector, self._asked, self._n_jobs = detector, asked, n_jobs
        self._reading, self._findings = reading, findings
        self._drift = DriftWatch(detector, findings)
        self._normal, self._attacks = RunningSample(SAMPLE_ROWS), RunningSample(SAMPLE_ROWS)
        self._parts: list[pl.DataFrame] = []
        self._incidents = None
        self.truth = Truth(asked, reading)
        options = options_for(detector, asked.label, asked.normal_labels)
        source = open_inputs(inputs, replace(options, group=asked.group, time=asked.time), reading)
        if source.kind == "traffic":
            steps = source.events_with_batches()
            self._incidents = incident_metrics(steps, detector, self._see, n_jobs)
        else:
            deque(map(self._see, source.batches()), maxlen=0)
        self.verdicts = self.truth.frame().hstack(pl.concat(self._parts))
        """The truth, the verdicts, and `in_training` and `in_calibration`."""

    def _see(self, batch: Batch, scored: pl.DataFrame | None = None) -> None:
        """`scored` has the verdicts on all its rows, if there are some already."""
        rows, detector = self.truth.see(batch), self._detector
        if batch.labels is None or not len(rows):
            return
        if scored is None:
            verdicts = detector.verdicts(rows.features, self._n_jobs)
        else:
            verdicts = scored.filter(batch.labels.is_not_null())
        self._drift.see(verdicts["p_value"], rows.features)
        features = detector.conformed(rows.features)
        hashes = row_fingerprints(features)
        self._parts.append(
            verdicts.select("alert", "family", "score").with_columns(
                in_training=np.isin(hashes, detector.fingerprints),
                in_calibration=np.isin(hashes, detector.calibration.fingerprints),
            )
        )
        count_unseen(rows, detector, self._reading)
        if detector.spec.kind == "table":
            self._normal.add(features.filter(pl.Series(rows.families) == NORMAL))
            self._attacks.add(features.filter(pl.Series(rows.families) != NORMAL))

    @property
    def is_new(self) -> pl.Series:
        """Which rows had no part in making the model."""
        return ~(self.verdicts["in_training"] | self.verdicts["in_calibration"])

    def evaluation(self) -> Evaluation:
        verdicts, new = self.verdicts, self.verdicts.filter(self.is_new)
        evaluation = self._compare(verdicts)
        self._check_labels(evaluation)
        self._drift.finish()
        target = self._detector.calibration.false_alarm_rate
        _warn_of_false_alarms(evaluation, target, self._findings)
        return replace(
            evaluation,
            target_false_alarm_rate=target,
            rows_also_in_training=int(verdicts["in_training"].sum()),
            rows_also_in_calibration=int(verdicts["in_calibration"].sum()),
            without_training_rows=self._compare(new) if 0 < len(new) < len(verdicts) else None,
            unlabelled_rows=self.truth.rows_read - evaluation.rows,
            shortcut=self._shortcut(),
            incidents=self._incidents,
        )

    def _compare(self, verdicts: pl.DataFrame) -> Evaluation:
        """Compare under the model's own spelling of each family and label."""
        detector = self._detector
        seen_labels = list(detector.provenance.get("labels", ()))
        if not len(detector.fingerprints):
            # A rule file had no training. It knows the labels of the families that it names.
            named = [label_key(family) for family in detector.families]
            known = map_distinct(verdicts["true_family"], label_key).is_in(named)
            seen_labels = verdicts["label"].filter(known).unique().to_list()
        verdicts = verdicts.with_columns(
            true_family=_respelled(verdicts["true_family"], detector.families),
            label=_respelled(verdicts["label"], seen_labels),
        )
        return compare_verdicts(verdicts, detector.families, seen_labels)

    def _check_labels(self, found: Evaluation) -> None:
        """Attacks alone are a fair test, but a new label that mostly passes may mean normal."""
        labels = self.verdicts["label"].unique(maintain_order=True).to_list()
        own_words = self._detector.provenance.get("normal_labels", ())
        if given := self._asked.normal_labels:
            # The model's own word for normal is no typing error, even where no row has it.
            check_normal_labels(labels, [word for word in given if not is_normal(word, own_words)])
        if given or found.normal_rows:
            return
        # A label that belongs to a family of another name is a published set's attack.
        unplaced = self.verdicts.filter(pl.col("label") == pl.col("true_family"))["label"].unique()
        doubtful = [found.unseen_types[label] for label in unplaced if label in found.unseen_types]
        if len(labels) > 1 and any(result.recall < 0.5 for result in doubtful):
            raise InputError(
                f"{no_normal_label(labels)}. If every row is an attack, "
                f"say so with --normal-label {_normal_word(own_words)}"
            )
        if doubtful:
            self._findings.warn(f"every row counts as an attack: {no_normal_label(labels)}")

    def _shortcut(self) -> Shortcut | None:
        """The model gets its best threshold on these rows, since the single test does."""
        curve = curve_of(self.verdicts)
        if curve is None or not len(self._normal):
            return None
        test = best_single_test(self._normal.rows(), self._attacks.rows())
        false_alarms, detected = curve.rates
        to_match = max((detected - false_alarms).max() - MATCHING_WITHIN, _LEAST_SEPARATION)
        if test is None or test.separation < to_match:
            return None
        self._findings.warn(
            f"a shortcut does about as well as the model: {test}, so a good result on these rows "
            "says little about the model"
        )
        return test


def _normal_word(own_words: Sequence[str]) -> str:
    return shlex.quote(own_words[0]) if own_words else NORMAL


def _respelled(column: pl.Series, names: Collection[str]) -> pl.Series:
    by_key = {label_key(name): name for name in names}
    return map_distinct(column, lambda name: by_key.get(label_key(name), name))


def _warn_of_false_alarms(found: Evaluation, target: float | None, tally: Tally) -> None:
    """Warn where chance cannot explain that they are over twice the set rate."""
    least = found.intervals.get("false_alarm_rate", (0, 0))[0]
    if target is not None and least > 2 * target:
        tally.warn(
            f"{found.false_alarm_rate:.1%} of the normal rows raise an alert, far above the "
            f"{100 * target:g}% that the threshold was set for: `flowmoth calibrate` sets it "
            "again on normal rows like these"
        )
