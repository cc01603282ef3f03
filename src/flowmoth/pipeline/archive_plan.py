"""Cutting an archive by time into pieces that can be judged apart."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from flowmoth.features.windows.counter import MAX_WINDOW_ROWS
from flowmoth.incidents.alerts import MAX_LEAD_IN_ROWS
from flowmoth.io.ordering.external_sort import BATCH_ROWS
from flowmoth.pipeline.alerts import OVERLAP_SECONDS

SLOT_SECONDS = 300.0
PIECE_ROWS = 1 << 22
"""The most connections in a piece, unless its files are far larger."""
OVERLAP_ROWS = MAX_WINDOW_ROWS + MAX_LEAD_IN_ROWS + 1
"""On a busy link, nothing looks back further than this, however short a time that is."""
_MOST_PARSED = 8  # connections for each of a piece's own, so that all work stays linear


@dataclass(frozen=True)
class Timetable:
    """How many connections end in each slot of time. Only slots that have any are listed, so a
    stray time stamp does not make a file span years."""

    slots: np.ndarray
    counts: np.ndarray

    @staticmethod
    def of(ends: np.ndarray) -> "Timetable":
        return Timetable(*np.unique(ends // SLOT_SECONDS, return_counts=True))

    @staticmethod
    def joined(parts: Iterable["Timetable"]) -> "Timetable":
        tables = [Timetable.of(np.zeros(0)), *parts]
        slots, places = np.unique(np.concatenate([t.slots for t in tables]), return_inverse=True)
        counts = np.bincount(places, np.concatenate([t.counts for t in tables]))
        return Timetable(slots, counts.astype(np.int64))

    @property
    def total(self) -> int:
        return int(self.counts.sum())


@dataclass(frozen=True)
class Piece:
    """Consecutive connections of the whole, in order of their end."""

    files: Sequence[int]
    """The places of the files that have connections in `ending`."""
    ending: tuple[float, float]
    """Read those that end at or after the first time and before the second."""
    read: int
    """How many those are."""
    overlap: int
    """The first so many only fill the windows."""
    own: int
    """The next so many are the piece's own."""


def cut(files: Sequence[Timetable], threads: int) -> Iterator[Piece]:
    """Pieces for so many threads. Each begins where a batch of a single process would."""
    archive = _Archive(files)
    rounds = math.ceil(archive.total / (threads * PIECE_ROWS))
    usual = math.ceil(archive.total / (threads * rounds * BATCH_ROWS)) * BATCH_ROWS
    first = 0
    while first < archive.total:
        piece = archive.piece(first, usual)
        while first + piece.own < archive.total and archive.is_wasteful(piece):
            piece = archive.piece(first, 2 * piece.own)
        yield piece
        first += piece.own


class _Archive:
    def __init__(self, files: Sequence[Timetable]):
        whole = Timetable.joined(files)
        self.total = whole.total
        self._times = whole.slots * SLOT_SECONDS
        self._before = np.concatenate([[0], whole.counts.cumsum()])
        self._sizes = np.array([file.total for file in files])
        times = np.concatenate([file.slots for file in files]) * SLOT_SECONDS
        owners = np.repeat(np.arange(len(files)), [len(file.slots) for file in files])
        order = np.argsort(times)
        self._entry_times, self._entry_files = times[order], owners[order]

    def piece(self, first: int, most: int) -> Piece:
        own = min(most, self.total - first)
        in_time = np.searchsorted(self._times, self._times[self._slot(first)] - OVERLAP_SECONDS)
        low = max(int(in_time), self._slot(first - OVERLAP_ROWS))
        high = self._slot(first + own - 1)
        ending = float(self._times[low]), float(self._times[high] + SLOT_SECONDS)
        entries = slice(*np.searchsorted(self._entry_times, ending))
        files = np.unique(self._entry_files[entries]).tolist()
        earlier, through = self._before[[low, high + 1]].tolist()
        return Piece(files, ending, through - earlier, first - earlier, own)

    def is_wasteful(self, piece: Piece) -> bool:
        """A file is parsed whole by every piece that needs any of it."""
        return bool(self._sizes[piece.files].sum() > _MOST_PARSED * piece.own)

    def _slot(self, row: int) -> int:
        return int(np.searchsorted(self._before, row, "right")) - 1
