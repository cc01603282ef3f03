"""Putting the records of files in order of their end, exactly and in bounded memory."""

import io
import math
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import IO

import numpy as np
import polars as pl

from flowmoth.core.events import Events, Log, record_times
from flowmoth.core.parallel import read_ahead
from flowmoth.errors import OutputError
from flowmoth.io.ordering.interleaving import NAMING_LOGS, WRITING_DELAY

Traffic = Iterator[tuple[pl.DataFrame, float]]
"""Frames of `CONNECTION_SCHEMA`, each with a clock: all that ended before it has been given."""

BATCH_ROWS = 1 << 15
RUN_ROWS = 1 << 18
"""The most connections that are sorted at once. Longer input goes through a temporary file."""
_BLOCKS_A_RUN = 64
_MAX_RUNS = 48  # merged at once, each with one block in memory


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
    # A second thread sorts one run while the next is read.
    with ExitStack() as stack:
        beside = stack.enter_context(ThreadPoolExecutor(1))
        sorters: dict[Log, _Sorter] = defaultdict(lambda: _Sorter(stack, beside, run_rows))
        try:
            for events in steps:
                for log, frame in events.logs():
                    sorters[log].add(frame)
        finally:
            beside.shutdown()  # before the files that it writes are closed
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
    """The records of one log. They stay in memory as long as they are less than a run."""

    def __init__(self, stack: ExitStack, beside: ThreadPoolExecutor, run_rows: int):
        self._store = _Store(stack, block_rows=max(run_rows // _BLOCKS_A_RUN, 1))
        self._beside = beside
        self._run_rows = run_rows
        self._held: list[pl.DataFrame] = []
        self._writes: list[Future[list[_Block]]] = []

    def add(self, frame: pl.DataFrame) -> None:
        self._held.append(frame)
        while sum(map(len, self._held)) >= self._run_rows:
            rows = pl.concat(self._held)
            self._held = [rows[self._run_rows :]]
            if self._writes:
                self._writes[-1].result()
            run = rows[: self._run_rows]
            self._writes.append(self._beside.submit(self._store.write_sorted, run))

    def sorted(self) -> Iterator[pl.DataFrame]:
        store, rest, self._held = self._store, by_end(self._held), []
        if not self._writes:
            return rest.iter_slices(BATCH_ROWS)
        runs = [*(write.result() for write in self._writes), store.write([rest])]
        while len(runs) > _MAX_RUNS:
            runs = [*runs[_MAX_RUNS:], store.write(store.merged(runs[:_MAX_RUNS]))]
        return regrouped(store.merged(runs), BATCH_ROWS)


def regrouped(frames: Iterable[pl.DataFrame], size: int) -> Iterator[pl.DataFrame]:
    """The same rows in frames of `size`, and a last one of what is left."""
    held: list[pl.DataFrame] = []
    count = 0
    for frame in frames:
        while count + frame.height >= size:
            held.append(frame[: size - count])
            frame = frame[size - count :]
            yield pl.concat(held, rechunk=True)
            held, count = [], 0
        if frame.height:
            held.append(frame)
            count += frame.height
    if count:
        yield pl.concat(held, rechunk=True)


@dataclass(frozen=True)
class _Block:
    """Consecutive rows of a sorted run."""

    offset: int
    size: int
    first_row: tuple[object, ...]


class _Store:
    """Sorted runs in one file that has no name, so that nothing is left after a kill."""

    def __init__(self, stack: ExitStack, block_rows: int):
        self._stack = stack
        self._block_rows = block_rows
        self._file: IO[bytes] | None = None
        self._schema = pl.Schema()

    def write(self, frames: Iterable[pl.DataFrame]) -> list[_Block]:
        try:
            return [self._append(rows) for rows in regrouped(frames, self._block_rows)]
        except OSError as error:
            raise OutputError(
                f"cannot sort the records in {tempfile.gettempdir()}: {error.strerror}; "
                "set TMPDIR to a folder with more room"
            ) from error

    def write_sorted(self, rows: pl.DataFrame) -> list[_Block]:
        return self.write([by_end([rows])])

    def merged(self, runs: list[list[_Block]]) -> Iterator[pl.DataFrame]:
        """Load blocks in the order of their first rows: all that precedes the next one is final."""
        blocks = [block for run in runs for block in run]
        if not blocks:
            return
        firsts = pl.DataFrame([block.first_row for block in blocks], self._schema, orient="row")
        order = end_order(firsts).tolist()
        # Sorting again what is held costs the more, the more runs overlap.
        held, done = firsts.clear(), 0
        while done < len(order):
            count = 8 + held.height // self._block_rows // 2
            loaded = [self._read(blocks[place]) for place in order[done : done + count]]
            done += count
            bound = firsts[order[done : done + 1]]
            rows = pl.concat([held, *loaded, bound], rechunk=True)
            ranks = end_order(rows)
            final = int(np.argmax(ranks == rows.height - 1)) if bound.height else rows.height
            held = rows[ranks[final + 1 :]]
            yield rows[ranks[:final]]

    def _append(self, rows: pl.DataFrame) -> _Block:
        if self._file is None:
            self._file = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            self._schema = rows.schema
        # The oldest layout of strings is the quickest to compress.
        layout = pl.CompatLevel.oldest()
        data = rows.write_ipc(None, compression="lz4", compat_level=layout).getbuffer()
        offset = self._file.seek(0, io.SEEK_END)
        self._file.write(data)
        self._file.flush()
        return _Block(offset, len(data), rows.row(0))

    def _read(self, block: _Block) -> pl.DataFrame:
        assert self._file is not None
        self._file.seek(block.offset)
        return pl.read_ipc(self._file.read(block.size))
