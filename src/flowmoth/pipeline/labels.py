"""What training and evaluating both ask of labels."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from flowmoth.core.schema import NORMAL, Batch, ReadOptions
from flowmoth.core.tally import Tally
from flowmoth.errors import InputError
from flowmoth.io.labels import listing
from flowmoth.models.detector import Detector


def no_labels(column: str | None) -> str:
    if column is None:
        return "the input has no labels: name their column with --label"
    return f"the input has no labels in a column {column!r}"


def labelled_rows(batch: Batch, tally: Tally) -> Batch:
    """The batch without the rows whose label says nothing, which are counted."""
    if batch.labels is None:
        tally.add("skipped", "unlabelled rows", len(batch))
        return batch.take(np.zeros(len(batch), bool))
    tally.add("skipped", "unlabelled rows", batch.labels.null_count())
    return batch.take(batch.labels.is_not_null().to_numpy()) if batch.labels.has_nulls() else batch


def skip_labelled_attacks(batch: Batch, tally: Tally) -> np.ndarray:
    """Which rows their labels call attacks. They are counted as skipped."""
    if batch.families is None:
        return np.zeros(len(batch), bool)
    is_attack = (batch.families != NORMAL).fill_null(False).to_numpy()
    tally.add("skipped", "rows labelled as attacks", is_attack.sum())
    return is_attack


def presumed_normal(batch: Batch, tally: Tally) -> Batch:
    """The batch without its labels, and without the rows that they call attacks."""
    return replace(batch, labels=None, families=None).take(~skip_labelled_attacks(batch, tally))


def no_normal_label(labels: Collection[str]) -> InputError:
    return InputError(
        f"no label is known to mean normal; the labels are {listing(labels)}. "
        "Name the normal one with --normal-label"
    )


def options_for(
    detector: Detector, label: str | None = None, normal_labels: Sequence[str] = ()
) -> ReadOptions:
    """Read the model's features, and labels as training did unless the user says otherwise."""
    return ReadOptions(
        label or detector.provenance.get("label"),
        normal_labels or detector.provenance.get("normal_labels", ()),
        spec=detector.spec,
    )


def count_unseen(batch: Batch, detector: Detector, tally: Tally) -> None:
    """Count the rows with a category that the model never saw."""
    if not len(detector.fingerprints):
        return  # A rule file lists only the categories that its rules name.
    features = detector.conformed(batch.features)
    for name, known in detector.encoder.categories.items():
        unseen = ~features[name].fill_null("").is_in(list(known))
        tally.add(
            "unseen", f"rows with a value of {name} that training never saw", int(unseen.sum())
        )
