"""Dividing training rows into those that fit, those that validate and those that calibrate."""

from dataclasses import dataclass

import numpy as np

from flowmoth.core.schema import NORMAL, Batch
from flowmoth.core.splits import duplicate_groups, split_rows, time_blocks
from flowmoth.errors import InputError

_SHARES = (0.7, 0.1, 0.2)
_TIME_ROUNDS = 5
# As long as the shorter windows, so that rows on the two sides of a cut share little of one.
_TIME_GAP_SECONDS = 60.0


@dataclass(frozen=True)
class Parts:
    """No row, and no copy of a row, is in two parts. Traffic is cut into blocks of time."""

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
    if batch.spec.kind == "traffic" and batch.context is not None:
        ends = batch.context["ts"] + batch.context["duration"].fill_null(0)
        fit, validation, held = _by_time(ends.to_numpy(), is_normal)
        # A brief attack can fall outside every block that fits.
        lacking = np.flatnonzero(~np.isin(labels, labels[fit]) & ~is_normal)
        fit, validation = np.union1d(fit, lacking), np.setdiff1d(validation, lacking)
        spare = held[~is_normal[held]]
    else:
        groups = duplicate_groups(batch.features)
        fit, validation, held = split_rows(groups, labels, _SHARES, seed)
        spare = held[~np.isin(groups[held], groups[held[is_normal[held]]])]
    calibration = held[is_normal[held]]
    fit = np.union1d(fit, spare)
    if not len(calibration) or not is_normal[fit].any():
        distinct = batch.features.filter(is_normal).n_unique()
        raise InputError(
            f"too few distinct normal rows ({distinct:,}) to learn from some and set "
            "the threshold on others; at least 5 are needed, and 500 for a 1% false-alarm rate"
        )
    if is_normal[fit].all():
        raise InputError("every attack row equals a normal row, so no feature tells them apart")
    return Parts(batch.take(fit), batch.take(validation), batch.take(calibration))


def _by_time(ends: np.ndarray, is_normal: np.ndarray) -> list[np.ndarray]:
    """Blocks of time, cut where the normal rows divide by the shares."""
    normal_ends = ends[is_normal]
    rounds = int(np.clip(len(normal_ends) // 200, 1, _TIME_ROUNDS))
    part_of_normal = np.full(len(normal_ends), -1)
    for part, rows in enumerate(time_blocks(normal_ends, _SHARES, _TIME_GAP_SECONDS, rounds)):
        part_of_normal[rows] = part
    # An attack row goes with the last normal row before it.
    order = np.argsort(normal_ends, kind="stable")
    previous = np.maximum(np.searchsorted(normal_ends[order], ends, side="right") - 1, 0)
    part_of_row = part_of_normal[order[previous]]
    part_of_row[is_normal] = part_of_normal
    return [np.flatnonzero(part_of_row == part) for part in range(len(_SHARES))]


def split_baseline(batch: Batch, seed: int) -> tuple[Batch, Batch]:
    """The reference rows and the calibration rows of a table believed clean."""
    reference, calibration = split_rows(duplicate_groups(batch.features), None, (0.75, 0.25), seed)
    if not len(calibration):
        raise InputError(
            f"too few distinct rows ({batch.features.n_unique():,}) to learn from some and set the "
            "threshold on others; at least 4 are needed, and 400 for a 1% false-alarm rate"
        )
    return batch.take(reference), batch.take(calibration)
