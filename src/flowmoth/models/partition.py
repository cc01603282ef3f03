"""Dividing training rows into those that fit, those that validate and those that calibrate."""

from dataclasses import dataclass

import numpy as np

from flowmoth.core.schema import NORMAL, Batch
from flowmoth.core.splits import Ties, split_rows
from flowmoth.errors import InputError

_SHARES = (0.7, 0.1, 0.2)
# As long as the shorter windows, so that rows on the two sides of a cut share little of one.
_TIME_GAP_SECONDS = 60.0


@dataclass(frozen=True)
class Parts:
    """No row, and no copy of a row, is in two parts. Rows with times are cut into blocks."""

    fit: Batch
    validation: Batch
    calibration: Batch
    """Normal rows only."""


def split_labelled(batch: Batch, seed: int) -> Parts:
    """Split rows that all have a label and a family."""
    if batch.labels is None or batch.families is None:
        raise InputError("the rows have no labels")
    labels = batch.labels.rank("dense").to_numpy()
    is_normal = (batch.families == NORMAL).to_numpy()
    ties = Ties.of(batch)
    gap = _TIME_GAP_SECONDS if batch.spec.kind == "traffic" and ties.groups is None else 0
    fit, validation, held = split_rows(labels, _SHARES, seed, ties, gap)
    groups = np.arange(len(batch)) if ties.groups is None else ties.groups
    # A brief attack can fall outside every block that fits.
    lacking = np.isin(groups, groups[~np.isin(labels, labels[fit]) & ~is_normal])
    fit = np.union1d(fit, np.flatnonzero(lacking))
    validation, held = validation[~lacking[validation]], held[~lacking[held]]
    spare = held[~np.isin(groups[held], groups[held[is_normal[held]]])]
    calibration = held[is_normal[held]]
    fit = np.union1d(fit, spare)
    if not len(calibration) or not is_normal[fit].any():
        distinct = batch.features.filter(is_normal).n_unique()
        raise InputError(
            f"too few distinct normal rows ({distinct:,}) to learn from some and set "
            "the threshold on others; at least 3 are needed, and 500 for a 1% false-alarm rate"
        )
    if is_normal[fit].all():
        raise InputError("every attack row equals a normal row, so no feature tells them apart")
    return Parts(batch.take(fit), batch.take(validation), batch.take(calibration))


def split_baseline(batch: Batch, seed: int) -> tuple[Batch, Batch]:
    """The reference rows and the calibration rows of a table believed clean."""
    reference, calibration = split_rows(np.zeros(len(batch)), (3, 1), seed, Ties.of(batch))
    if not len(calibration):
        raise InputError(
            f"too few distinct rows ({batch.features.n_unique():,}) to learn from some and set the "
            "threshold on others; at least 3 are needed, and 400 for a 1% false-alarm rate"
        )
    return batch.take(reference), batch.take(calibration)
