"""Putting the records of files in order of their end, exactly and in bounded memory."""

import math
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from itertools import pairwise
from typing import IO

import numpy as np
import polars as pl

from flowmoth.core.events import Events, Log, record_times
from flowmoth.core.parallel import read_ahead
from flowmoth.core.spilling import needing_room
from flowmoth.io.ordering.interleaving import NAMING_LOGS, WRITING_DELAY

Traffic = Iterator[tuple[pl.DataFrame, float]]
"""Frames of `CONNECTION_SCHEMA`, each with a clock: all that ended before it has been given."""

BATCH_ROWS = 1 << 15
RUN_ROWS = 1 << 18
"""The most connections that are sorted at once. Longer input goes through temporary files."""
_ROW_GROUPS_A_RUN = 16


def end_order(connections: pl.DataFrame) -> np.ndarray:
    """The positions of the rows by end time, and among ties by their columns from left to right.

    The order therefore depends on the records alone, and not on the order in which they came.
    """
    ends = record_times(connections)
    order = np.argsort(ends, kind="stable")
    ends = ends[order]
    same = ends[1:] == ends[:-1]
    tied = np.flatnonzero(np.r_[same, False] | np.r_[False, same])
    if len(tied):
        rows = connections[order[tied]].insert_column(0, pl.Series("end", ends[tied]))
        among = rows.select(pl.arg_sort_by(rows.columns, maintain_order=True)).to_series()
        order[tied] = order[tied][among.to_numpy()]
    return order


def by_end(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    rows = pl.concat(frames, rechunk=True)
    return rows[end_order(rows)]


def sort_events(steps: Iterable[Events], run_rows: int = RUN_ROWS) -> Iterator[Events]:
    """All the records, each log in `end_order`, in frames of at most `BATCH_ROWS`.

    The other logs keep up with the connections. The clock is the end of the last connection.
    """
    with ExitStack() as stack:
        sorters: dict[Log, _Sorter] = defaultdict(lambda: _Sorter(stack, run_rows))
        for events in steps:
            for log, frame in events.logs():
                sorters[log].add(frame)
        connections = sorters.pop("conn").sorted() if "conn" in sorters else iter(())
        others = {log: _Cursor(sorter.sorted()) for log, sorter in sorters.items()}
        for frame in stack.enter_context(closing(read_ahead(connections))):
            clock = float(record_times(frame[-1:])[0])
            yield from _with_others(Events(conn=frame, clock=clock), clock, others)
        yield from filter(len, _with_others(Events(), math.inf, others))


def _with_others(step: Events, until: float, others: dict[Log, "_Cursor"]) -> Iterator[Events]:
    """The step with the other logs' records up to a time. Those that it has no room for lead."""
    while True:
        taken = {
            log: cursor.take(until + (WRITING_DELAY if log in NAMING_LOGS else 0.0))
            for log, cursor in others.items()
        }
        if all(frame.height < BATCH_ROWS for frame in taken.values()):
            yield Events.concat([Events.of(taken), step])
            return
        yield Events.of(taken)


class _Cursor:
    """Takes sorted records up to a time, at most `BATCH_ROWS` at once."""

    def __init__(self, frames: Iterator[pl.DataFrame]):
        self._frames = frames
        self._rest = next(frames)

    def take(self, until: float) -> pl.DataFrame:
        if self._rest.height < BATCH_ROWS and (more := next(self._frames, None)) is not None:
            self._rest = pl.concat([self._rest, more])
        count = min(int(np.searchsorted(record_times(self._rest), until, "right")), BATCH_ROWS)
        taken, self._rest = self._rest[:count], self._rest[count:]
        return taken


class _Sorter:
    """The records of one log. They stay in memory as long as they are less than a run.

    Runs are read back a span of time at once. Polars' own sort takes its limit on memory only
    from the environment, and its `merge_sorted` reads ahead without any.
    """

    def __init__(self, stack: ExitStack, run_rows: int):
        self._stack, self._run_rows = stack, run_rows
        self._group_rows = max(run_rows // _ROW_GROUPS_A_RUN, 1)
        self._held: list[pl.DataFrame] = []
        self._runs: list[tuple[IO[bytes], np.ndarray]] = []
        """Each file, with the time at which each of its row groups begins, and its last."""

    def add(self, frame: pl.DataFrame) -> None:
        self._held.append(frame)
        if sum(map(len, self._held)) >= self._run_rows:
            self._spill()

    def sorted(self) -> Iterator[pl.DataFrame]:
        if not self._runs:
            return by_end(self._held).iter_slices(BATCH_ROWS)
        if self._held:
            self._spill()
        return (batch for rows in self._spans() for batch in rows.iter_slices(BATCH_ROWS))

    def _spill(self) -> None:
        rows, self._held = pl.concat(self._held), []
        rows = rows.with_columns(_end=record_times(rows)).sort("_end")
        with needing_room("the records that are being sorted"):
            # It has no name, so that no traffic is left on the disk after a kill.
            file = self._stack.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
            rows.write_parquet(file, compression="lz4", row_group_size=self._group_rows)
        ends = rows["_end"].to_numpy()
        self._runs.append((file, np.append(ends[:: self._group_rows], ends[-1])))

    def _spans(self) -> Iterator[pl.DataFrame]:
        marks = np.sort(np.concatenate([ends[:-1] for _, ends in self._runs]))
        for since, until in pairwise([*np.unique(marks[::_ROW_GROUPS_A_RUN]), math.inf]):
            files = [file for file, ends in self._runs if ends[0] < until and ends[-1] >= since]
            for file in files:
                file.seek(0)
            span = pl.col("_end").is_between(since, until, "left")
            yield by_end([pl.scan_parquet(files).filter(span).drop("_end").collect()])
