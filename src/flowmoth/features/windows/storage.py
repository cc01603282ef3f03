"""A window's memory, which grows on demand: a tape for each column, a table for each grouping."""

from collections.abc import Hashable

import numpy as np
from numpy.typing import DTypeLike

from flowmoth.core.memory import untouched_zeros
from flowmoth.features.windows import kernels

_SPARE_ROWS = 1 << 17
"""Room that a tape may keep, so that steps of uneven size do not make it shrink and grow."""


class Tape:
    """A queue of values in one piece of memory, of little more than its length."""

    def __init__(self, dtype: DTypeLike) -> None:
        self._array = np.empty(0, dtype)
        self._begin = self._end = 0

    def advance(self, leaving: int, entering: int) -> np.ndarray:
        """Drop the oldest values, and return the others followed by room for the new ones."""
        self._begin += leaving
        kept, room = self._array[self._begin : self._end], len(self._array)
        needed = len(kept) + entering
        oversized = room > 4 * needed + _SPARE_ROWS
        if self._end + entering > room or oversized:
            if needed + needed // 16 > room or oversized:
                self._array = untouched_zeros(needed + needed // 6 + 1, kept.dtype)
            self._array[: len(kept)] = kept
            self._begin = 0
        self._end = self._begin + needed
        return self._array[self._begin : self._end]

    @property
    def nbytes(self) -> int:
        return self._array.nbytes


class GroupTable:
    """The groups that have a row in a window. Each has a slot: its place in arrays of totals."""

    def __init__(self) -> None:
        self._slots = np.zeros(1, kernels.SLOT)
        self._buckets = np.zeros(1, np.uint32)
        self._totals: dict[Hashable, np.ndarray] = {}

    def assign(
        self, keys: np.ndarray, starts: np.ndarray, groups: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Fill in the new rows' slots. Returns the `sizes` and `closes` of `assign_slots`."""
        self._reserve(len(keys))
        sizes, closes = np.empty(len(keys)), np.empty(starts[-1], np.int8)
        kernels.assign_slots(keys, starts, self._buckets, self._slots, groups, sizes, closes)
        return sizes, closes

    def totals(self, name: Hashable, dtype: DTypeLike) -> np.ndarray:
        """A running total for each slot."""
        if name not in self._totals:
            self._totals[name] = untouched_zeros(len(self._slots), dtype)
        return self._totals[name]

    @property
    def nbytes(self) -> int:
        return sum(a.nbytes for a in (self._slots, self._buckets, *self._totals.values()))

    def _reserve(self, count: int) -> None:
        used = int(self._slots["rows"][0]) + 1
        if used + count <= len(self._slots):
            return

        def enlarged(array: np.ndarray) -> np.ndarray:
            larger = untouched_zeros((used + count) * 3 // 2, array.dtype)
            larger[:used] = array[:used]
            return larger

        for name in self._totals:
            self._totals[name] = enlarged(self._totals[name])
        self._slots = enlarged(self._slots)
        self._buckets = untouched_zeros(len(self._slots), np.uint32)
        kernels.rehash(self._buckets, self._slots)
