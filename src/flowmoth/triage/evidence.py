"""The rows of rollups that findings rest on, fetched a part at a time and only when asked for."""

import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

import polars as pl

from flowmoth.core.parallel import frame_threads, map_stream
from flowmoth.core.spilling import needing_room

MOST_THREADS = 4  # each holds a part of its own

Result = TypeVar("Result")


@dataclass(frozen=True)
class Evidence:
    """Rows in `EVIDENCE_SCHEMA`, each with the `id` of its incident or lead, its `finding`, and
    that finding's `family`, `score` and `rank`.
    """

    parts: Sequence[Callable[[], pl.DataFrame]]

    def __iter__(self) -> Iterator[pl.DataFrame]:
        return (part() for part in self.parts)

    def map(self, work: Callable[[pl.DataFrame], Result]) -> Iterator[Result]:
        threads = min(frame_threads(), len(self.parts), MOST_THREADS)
        return map_stream(lambda part: work(part()), self.parts, threads)

    def changed(self, change: Callable[[pl.DataFrame], pl.DataFrame]) -> "Evidence":
        return Evidence([partial(lambda own: change(own()), part) for part in self.parts])

    def select(self, *columns: str | pl.Expr) -> pl.DataFrame:
        """These columns of all the rows at once."""
        return pl.concat(self.map(lambda rows: rows.select(columns)))


class EvidenceFiles:
    """Where the evidence waits if the rollups did not fit in memory. It lasts as long as this."""

    def __init__(self) -> None:
        self._count = 0

    def keep(self, rows: pl.DataFrame) -> pl.LazyFrame:
        self._count += 1
        with needing_room("the evidence"):
            rows.write_ipc(path := self._folder / f"{self._count}.arrow", compression="lz4")
        return pl.scan_ipc(path, glob=False)

    @cached_property
    def _folder(self) -> Path:
        folder = tempfile.mkdtemp(prefix="flowmoth-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return Path(folder)
