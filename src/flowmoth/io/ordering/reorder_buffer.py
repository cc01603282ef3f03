"""Putting live connections in order of their end, without waiting long for any."""

import math
import time
from collections import deque
from collections.abc import Callable

import numpy as np
import polars as pl

from flowmoth.core.events import record_times
from flowmoth.core.schema import CONNECTION_SCHEMA
from flowmoth.core.tally import Tally
from flowmoth.io.ordering.external_sort import BATCH_ROWS, Traffic, by_end

REORDER_SECONDS = 330.0
"""In the log's own time. Zeek writes a TCP connection after 300 s of silence at the latest."""
MAX_WAIT_SECONDS = 70.0
"""In real time. It covers the 60 s after which Zeek writes UDP and ICMP."""
QUIET_SECONDS = 5.0
"""In real time. When nothing has come for this long, nothing more is waited for."""
MAX_HELD_ROWS = 400_000

_DAY = 86_400.0


class ReorderBuffer:
    """Holds connections until those that ended before them should have come.

    A connection that comes later still is passed on with the next ones, and counted.
    """

    def __init__(
        self,
        tally: Tally,
        max_rows: int = MAX_HELD_ROWS,
        seconds: Callable[[], float] = time.monotonic,
    ):
        self._tally = tally
        self._max_rows = max_rows
        self._seconds = seconds
        self._held: list[tuple[pl.DataFrame, np.ndarray]] = []
        self._count = 0
        self._clock = -math.inf
        self._present = _Present()
        self._last_arrival = seconds()
        self._arrivals: deque[tuple[float, float]] = deque()
        """When connections came, and the log's present at that moment."""

    def push(self, connections: pl.DataFrame) -> Traffic:
        """Take connections in. While a backlog is read, only a full buffer lets any out."""
        if connections.is_empty():
            return iter(())
        ends, now = record_times(connections), self._seconds()
        late = np.count_nonzero(ends < self._clock)
        self._tally.add("late", "connections that came after later ones were scored", int(late))
        self._present.see(ends, now)
        self._held.append((connections, ends))
        self._count += len(ends)
        self._last_arrival = now
        self._arrivals.append((now, self._present.time))
        if self._count <= self._max_rows:
            return iter(())
        held = np.concatenate([ends for _, ends in self._held])
        surplus = self._count - self._max_rows * 3 // 4
        limit = float(np.partition(held, surplus - 1)[surplus - 1])
        return self._release(_after(limit) if limit == held.min() else limit)

    def tick(self) -> Traffic:
        """Let out what is due, now that all there is to read has been read."""
        now = self._seconds()
        silence = now - self._last_arrival
        due = self._present.time - REORDER_SECONDS
        while self._arrivals and now - self._arrivals[0][0] >= MAX_WAIT_SECONDS:
            due = max(due, _after(self._arrivals.popleft()[1]))
        if silence >= QUIET_SECONDS:
            # Time goes on, so that incidents close, but stays behind what may yet be written.
            self._present.settle(self._last_arrival)
            present = self._present.time
            due = max(due, _after(present), present + silence - REORDER_SECONDS)
        return self._release(due)

    def flush(self) -> Traffic:
        """All that is held, at the end of the input."""
        if not self._held:
            return iter(())
        return self._release(_after(max(float(ends.max()) for _, ends in self._held)))

    def _release(self, due: float) -> Traffic:
        """The connections that ended before `due`, or before the clock if that is later."""
        before, self._clock = self._clock, max(self._clock, due)
        ready, waiting = [], []
        for frame, ends in self._held:
            early = ends < self._clock
            if early.any():
                ready.append(frame.filter(early))
                frame, ends = frame.filter(~early), ends[~early]
            if len(ends):
                waiting.append((frame, ends))
        self._held = waiting
        self._count = sum(len(ends) for _, ends in waiting)
        if ready:
            return _in_batches(by_end(ready), before, self._clock)
        moved = self._clock > before and self._clock >= 0
        return iter([(pl.DataFrame(schema=CONNECTION_SCHEMA), self._clock)] if moved else [])


class _Present:
    """The time that a log has reached, by the stamps that can be believed."""

    def __init__(self) -> None:
        self.time = -math.inf
        self._since = 0.0
        self._last_two = np.full(2, -math.inf)

    def see(self, ends: np.ndarray, now: float) -> None:
        """A leap ahead counts once three records in a row make it, or real time explains it."""
        tomorrow = time.time() + _DAY
        if -math.inf < self.time < tomorrow:
            ends = ends[ends < tomorrow]
        series = np.concatenate([self._last_two, ends])
        self._last_two = series[-2:].copy()
        agreed = np.minimum(np.minimum(series[:-2], series[1:-1]), ends).max(initial=self.time)
        explained = series[series <= self.time + (now - self._since) + REORDER_SECONDS]
        self._move(_reached(explained.max(initial=agreed), series), now)

    def settle(self, last_arrival: float) -> None:
        """Believe the earlier of the only one or two records of a log that has gone quiet."""
        seen = self._last_two[np.isfinite(self._last_two)]
        if self.time == -math.inf and seen.min(initial=math.inf) < time.time() + _DAY:
            self._move(_reached(seen.min(), seen), last_arrival)

    def _move(self, moment: float, now: float) -> None:
        if moment > self.time:
            self.time, self._since = moment, now


def _reached(start: float, ends: np.ndarray) -> float:
    """The latest of `ends` that can be reached from `start` without a leap."""
    steps = np.concatenate([[start], np.sort(ends[ends > start])])
    leaps = np.flatnonzero(np.diff(steps) > REORDER_SECONDS)
    return float(steps[leaps[0] if len(leaps) else -1])


def _after(moment: float) -> float:
    return math.nextafter(moment, math.inf) if math.isfinite(moment) else moment


def _in_batches(rows: pl.DataFrame, before: float, clock: float) -> Traffic:
    *full, last = rows.iter_slices(BATCH_ROWS)
    for frame in full:
        yield frame, max(before, float(record_times(frame[-1:])[0]))
    yield last, clock
