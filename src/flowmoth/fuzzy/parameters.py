"""The conditions of a rule base as one vector for L-BFGS."""

from dataclasses import replace

import numpy as np

from flowmoth.fuzzy.rules import MAX_SHARPNESS
from flowmoth.fuzzy.sets import MEMBER, TRIANGLE
from flowmoth.fuzzy.terms import Terms

_SOFTEST, _SHARPEST = 0.5, 3000.0
_MISMATCH_LIMITS = (0.05, 30.0)
_SHARED_REACH = 3.0
_SHARPNESS_REACH = 8.0


class Knobs:
    """Offsets from the starting terms, scaled so that a step of 1 in any matters about as much.

    They are the vertices, each term's log sharpness, and a log sharpness shared by the terms of a
    column, with which an input that tells nothing fades from every rule at once.
    """

    def __init__(self, terms: Terms, move_values: bool = True) -> None:
        self.start = terms
        triangle, member = terms.kind == TRIANGLE, terms.kind == MEMBER
        self._moves = np.column_stack([~member, triangle, triangle]) & move_values
        # A mismatch of degree 0 is a veto that the author meant; it has no gradient.
        self._soft = np.isfinite(terms.sharpness)
        self._stride = (
            np.where(triangle, 3.0, 1.0) * 2 / np.clip(terms.sharpness, 10.0, MAX_SHARPNESS)
        )
        self._n_columns = int(terms.column.max(initial=-1)) + 1
        self._ends = np.cumsum([self._moves.sum(), len(terms.rule)])
        self.size = int(self._ends[-1]) + self._n_columns
        softest = np.where(member, _MISMATCH_LIMITS[0], _SOFTEST)
        sharpest = np.where(member, _MISMATCH_LIMITS[1], _SHARPEST)
        self._sharpness_limits = (
            np.minimum(softest, terms.sharpness),
            np.maximum(sharpest, terms.sharpness),
        )

    def terms(self, offsets: np.ndarray) -> Terms:
        moves, own, shared = np.split(offsets, self._ends)
        shift = np.zeros(self._moves.shape)
        shift[self._moves] = moves
        shift[:, 1:] = np.where(self._moves[:, 1:], shift[:, 1:], shift[:, :1])
        sharpness = self.start.sharpness * np.exp(own + _SHARED_REACH * shared[self.start.column])
        return replace(
            self.start,
            vertices=self.start.vertices + shift * self._stride[:, None],
            sharpness=np.clip(sharpness, *self._sharpness_limits),
        )

    def gradient(
        self, terms: Terms, columns: np.ndarray, log_firing: np.ndarray, pull: np.ndarray
    ) -> np.ndarray:
        """A loss's derivative by the offsets, from `pull`, its derivative by `log_firing`."""
        by_vertex, by_sharpness = terms.gradient(columns, log_firing, pull)
        softest, sharpest = self._sharpness_limits
        stuck = np.where(by_sharpness > 0, terms.sharpness <= softest, terms.sharpness >= sharpest)
        own = np.where(self._soft & ~stuck, by_sharpness, 0.0)
        shared = _SHARED_REACH * np.bincount(terms.column, own, self._n_columns)
        return np.concatenate([(by_vertex * self._stride[:, None])[self._moves], own, shared])

    def limits(self, n_extra: int, extra_reach: float) -> tuple[np.ndarray, np.ndarray]:
        """The least and greatest offsets, followed by those of a loss's own unknowns.

        Vertices stay in their input's range, where they read as values that the input can have.
        """
        stride = self._stride[:, None]
        others = np.repeat([_SHARPNESS_REACH, extra_reach], [self.size - self._ends[0], n_extra])
        low = np.minimum(-self.start.vertices / stride, 0)[self._moves]
        high = np.maximum((1 - self.start.vertices) / stride, 0)[self._moves]
        return np.concatenate([low, -others]), np.concatenate([high, others])
