"""The recent past of a stream, and the counts that can be asked of it."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from flowmoth.core.memory import untouched_zeros
from flowmoth.features.windows import kernels


class History:
    """The last rows of a stream, by group. Memory is fixed by `max_rows`.

    Call `step` with new rows, then ask for counts. A count keeps running totals, so every step
    must ask for the same ones.
    """

    def __init__(self, max_rows: int, windows: Mapping[str, tuple[float, int]], longest: str):
        """`windows` gives each window's most seconds and most rows. `longest` holds the others."""
        self._size = 1 << (max_rows + max_rows // 32).bit_length()
        self.max_step = self._size - max_rows
        """The most rows in one step: new rows must not overwrite any that are still counted."""
        self._windows = windows
        self._longest = longest
        self._arrays: dict[Hashable, np.ndarray] = {}
        self._first = self._end = 0
        self._starts = {name: np.zeros(1, np.int64) for name in windows}
        self._tails = dict.fromkeys(windows, 0)
        self._answers: dict[Hashable, np.ndarray] = {}

    def step(
        self, times: np.ndarray, keys: Mapping[str, np.ndarray], values: Mapping[str, np.ndarray]
    ) -> int:
        """Add rows with rising times, a 64-bit hash for each grouping, and values to sum.

        A value is a flag (int8) or an amount (int64). Returns how many rows left the longest window
        early, for lack of room.
        """
        self._first, self._end = self._end, self._end + len(times)
        self._answers = {}
        self._store(self._array("times", np.float64), times)
        evicted = self._move_windows(times)
        for name, column in values.items():
            self._store(self._array(name, column.dtype), column)
        for name, column in keys.items():
            buckets = self._array(("buckets", name), np.int32)
            slots = self._array(("slots", name), kernels.SLOT)
            span = self._span(self._longest)
            kernels.assign_slots(column, *span, buckets, slots, self._groups(name))
        return evicted

    def total(self, value: str, group: str, window: str) -> np.ndarray:
        """For each new row, the sum of a value over its group, itself included."""
        name = ("total", value, group, window)
        if name not in self._answers:
            out = self._answers[name] = np.empty(self._end - self._first)
            values = self._arrays[value]
            totals = self._array(name, np.promote_types(values.dtype, np.int32))
            kernels.slide_sum(self._groups(group), values, *self._span(window), totals, out)
        return self._answers[name]

    def distinct(self, flag: str, part: str, group: str, window: str) -> np.ndarray:
        """For each new row, how many groups of the finer `part` its group's flagged rows form."""
        name = ("distinct", flag, part, group, window)
        if name not in self._answers:
            out = self._answers[name] = np.empty(self._end - self._first)
            counts = self._array((name, "parts"), np.int32), self._array(name, np.int32)
            rings = self._groups(group), self._groups(part), self._arrays[flag]
            kernels.slide_distinct(*rings, *self._span(window), *counts, out)
        return self._answers[name]

    def rhythm(
        self, group: str, wider: Sequence[str], new_beats: Mapping[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        """The sums of `slide_rhythm` over the longest window, by name. Ask once a step."""
        beats = self._array(("beats", group), kernels.BEAT)
        for name, column in new_beats.items():
            self._store(beats[name], column)
        names = (*kernels.RHYTHM_SUMS, *wider)
        out = np.empty((len(names), self._end - self._first))
        kernels.slide_rhythm(
            self._groups(group),
            beats,
            *self._span(self._longest),
            self._array(("rhythms", group), kernels.RHYTHM),
            tuple(self._groups(name) for name in wider),
            tuple(self._array(("timers", group, name), np.int32) for name in wider),
            out,
        )
        return dict(zip(names, out, strict=True))

    def seconds_held(self, window: str) -> np.ndarray:
        """For each new row, the age of the oldest row in its window."""
        times, mask = self._arrays["times"], self._size - 1
        return times[np.arange(self._first, self._end) & mask] - times[self._starts[window] & mask]

    def _move_windows(self, times: np.ndarray) -> int:
        rows = np.arange(self._first, self._end)
        floor = np.zeros(len(rows), np.int64)
        evicted = 0
        for name in sorted(self._windows, key=lambda name: name != self._longest):
            seconds, most_rows = self._windows[name]
            tail = self._tails[name] = int(self._starts[name][-1])
            in_time = self._first_after(times - seconds, tail)
            starts = self._starts[name] = np.maximum(
                np.maximum(in_time, floor), rows + 1 - most_rows
            )
            if name == self._longest:
                floor = starts
                in_due_course = np.maximum(in_time, np.append(tail, starts[:-1]))
                evicted = int(np.count_nonzero(starts > in_due_course))
        return evicted

    def _first_after(self, limits: np.ndarray, tail: int) -> np.ndarray:
        """The first row from `tail` on whose time is past each limit; at most the row itself."""
        times = self._arrays["times"]
        begin = tail % self._size
        stop = begin + self._end - tail
        older, newer = times[begin:stop], times[: max(stop - self._size, 0)]
        passed = np.searchsorted(older, limits, "right") + np.searchsorted(newer, limits, "right")
        return np.minimum(tail + passed, np.arange(self._first, self._end))

    def _span(self, window: str) -> tuple[int, int, np.ndarray]:
        return self._first, self._tails[window], self._starts[window]

    def _groups(self, name: str) -> np.ndarray:
        return self._array(("groups", name), np.int32)

    def _array(self, name: Hashable, dtype: type | np.dtype) -> np.ndarray:
        if name not in self._arrays:
            self._arrays[name] = untouched_zeros(self._size, dtype)
        return self._arrays[name]

    def _store(self, ring: np.ndarray, column: np.ndarray) -> None:
        begin = self._first % self._size
        fits = min(len(column), self._size - begin)
        ring[begin : begin + fits] = column[:fits]
        ring[: len(column) - fits] = column[fits:]
