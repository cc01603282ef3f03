"""Putting the connections of files in order of their end, exactly and in bounded memory."""

import io
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import IO

import numpy as np
import polars as pl

from flowmoth.core.events import END_TIME
from flowmoth.errors import OutputError

Traffic = Iterator[tuple[pl.DataFrame, float]]
"""Frames of `CONNECTION_SCHEMA`, each with a clock: all that ended before it has been given."""

BATCH_ROWS = 1 << 15
RUN_ROWS = 1 << 18
"""The most connections that are sorted at once. Longer input goes through a temporary file."""
_BLOCKS_A_RUN = 64
_MAX_RUNS = 48  # merged at once, each with one block in memory


def end_times(connections: pl.DataFrame) -> np.ndarray:
    return connections.select(END_TIME).to_series().to_numpy()


def end_order(connections: pl.DataFrame) -> np.ndarray:
    """The positions of the rows by end time, and among ties by their columns from left to right.

    The order therefore depends on the records alone, and not on the order in which they came.
    """
    ends = end_times(connections)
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


def sort_connections(
    frames: Iterable[pl.DataFrame], run_rows: int = RUN_ROWS
) -> Iterator[pl.DataFrame]:
    """All the rows in `end_order`, in frames of at most `BATCH_ROWS`."""
    # A second thread sorts one run while the next is read, and later merges ahead of the caller.
    with ExitStack() as stack, ThreadPoolExecutor(1) as beside:
        store = _Store(stack, block_rows=max(run_rows // _BLOCKS_A_RUN, 1))
        writes: list[Future[list[_Block]]] = []
        for rows in regrouped(frames, run_rows):
            if writes:
                writes[-1].result()
            elif rows.height < run_rows:
                yield from by_end([rows]).iter_slices(BATCH_ROWS)
                return
            writes.append(beside.submit(store.write_sorted, rows))
            del rows
        runs = [write.result() for write in writes]
        while len(runs) > _MAX_RUNS:
            runs = [*runs[_MAX_RUNS:], store.write(store.merged(runs[:_MAX_RUNS]))]
        batches = regrouped(store.merged(runs), BATCH_ROWS)
        advance = partial(next, batches, None)
        ahead = beside.submit(advance)
        while (batch := ahead.result()) is not None:
            ahead = beside.submit(advance)
            yield batch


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
                f"cannot sort the connections in {tempfile.gettempdir()}: {error.strerror}; "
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
