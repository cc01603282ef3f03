"""Counterfactuals: the few values of a near normal row that would clear an alert."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from flowmoth.models.scorers.fusion import Fusion
from flowmoth.models.scorers.protocol import Rows, Scores

MOST_CHANGES = 8
NEAR_ROWS = 3
# A value that lies between those of the near normal rows makes a weak reason, so it comes late.
_BETWEEN_DISCOUNT = 0.1


@dataclass(frozen=True)
class Changes:
    """For each row, the features that take a normal row's values, in turn."""

    near: np.ndarray
    """Positions of the nearest normal rows, shape (rows, near rows)."""
    donor: np.ndarray
    """The one of them that gives the values."""
    features: np.ndarray
    """Shape (rows, changes), filled up with -1."""
    falls: np.ndarray
    """How far each change lowers each scoring member's term, shape (rows, changes, members)."""
    score: np.ndarray
    """The model's score for the changed row."""


def find_changes(
    fusion: Fusion, rows: Rows, answers: list[Scores], threshold: float, n_jobs: int | None
) -> Changes:
    """Change one feature after another, scoring each time, until the row is no alert.

    Where the nearest normal row's values do not get there, those of the next are tried.
    """
    near = fusion.references[0].nearest(rows.encoded, NEAR_ROWS, n_jobs)[1]
    best = _towards(fusion, rows, answers, near, 0, threshold, n_jobs)
    for rank in range(1, near.shape[1]):
        left = np.flatnonzero(best.score > threshold)
        if not len(left):
            break
        own = [scores.take(left) for scores in answers]
        tried = _towards(fusion, rows.take(left), own, near[left], rank, threshold, n_jobs)
        better = tried.score < best.score[left]
        for name, part in vars(best).items():
            part[left[better]] = getattr(tried, name)[better]
    return best


def _towards(
    fusion: Fusion,
    rows: Rows,
    answers: list[Scores],
    near: np.ndarray,
    rank: int,
    threshold: float,
    n_jobs: int | None,
) -> Changes:
    normal, scoring = fusion.references[0], fusion.scoring
    donor = near[:, rank].copy()
    order = _most_promising(fusion, rows, answers, normal.encoded[near], rank)
    terms = fusion.terms(answers)[[member.weight > 0 for member in fusion.members]].T
    features = np.full(order.shape, -1)
    falls = np.zeros((*order.shape, terms.shape[1]))
    values, encoded = rows.values.copy(), rows.encoded.copy()
    active = np.arange(len(rows))
    for step in range(order.shape[1]):
        active = active[order[active, step] >= 0]
        if not len(active):
            break
        changed = features[active, step] = order[active, step]
        values[active, changed] = normal.values[donor[active], changed]
        encoded[active, changed] = normal.encoded[donor[active], changed]
        # Only rules read the frame, and a model of rules keeps no rows to be compared with.
        trial = Rows(pl.DataFrame(), values[active], encoded[active])
        after = scoring.terms(scoring.answers(trial, n_jobs)).T
        falls[active, step], terms[active] = terms[active] - after, after
        active = active[after.sum(axis=1) > threshold]
    return Changes(near, donor, features, falls, terms.sum(axis=1))


def _most_promising(
    fusion: Fusion, rows: Rows, answers: list[Scores], near: np.ndarray, rank: int
) -> np.ndarray:
    """The features in which each row differs from its donor, best first, filled up with -1."""
    gains = fusion.gains(rows, answers, near[:, rank])
    between = (rows.encoded >= near.min(axis=1)) & (rows.encoded <= near.max(axis=1))
    matched = (rows.encoded[:, None] == near).any(axis=1)
    weak = np.where(fusion.references[0].encoder.categorical, matched, between)
    gains = np.where(weak & (gains > 0), _BETWEEN_DISCOUNT * gains, gains)
    gains[rows.encoded == near[:, rank]] = -np.inf
    order = np.argsort(-gains, axis=1, kind="stable")[:, :MOST_CHANGES]
    return np.where(np.take_along_axis(gains, order, axis=1) > -np.inf, order, -1)
