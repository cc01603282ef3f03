"""A store of rollups whose parts are worked on by a cluster."""

import math
import os
import secrets
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl

from flowmoth.cluster import Cluster
from flowmoth.core.spilling import needing_room
from flowmoth.features.rollups.store import MOST_ROWS, Lane, Result, RollupStore, Selection
from flowmoth.features.rollups.tables import ROLLUPS, Rollups

FEWEST_ROWS = 50_000
"""Of a part. Fewer are judged sooner than they are sent."""

_Reader = Callable[..., Iterable[Any]]
"""Gives the parts of a `lane`."""


def can_use(folder: Path) -> bool:
    """Whether this process can use the job's folder, whose name is random."""
    return os.access(folder, os.R_OK | os.W_OK | os.X_OK)


def write_frame(rows: pl.DataFrame, folder: Path) -> Path:
    path = folder / f"{secrets.token_hex(8)}.arrow"
    with needing_room(f"to {folder}"):
        # The oldest layout holds only these rows' texts, and not those of their whole step.
        rows.write_ipc(path, compat_level=pl.CompatLevel.oldest())
    return path


class ClusterStore(RollupStore):
    """Workers that can use its folder read their parts themselves. The others are sent them."""

    def __init__(self, folder: Path, cluster: Cluster) -> None:
        super().__init__(folder)
        self.folder, self._cluster = folder, cluster

    @cached_property
    def is_shared(self) -> bool:
        return all(self._cluster.map(can_use, [self.folder] * self._cluster.threads()))

    @cached_property
    def _threads(self) -> int:
        """Asked once, since `is_one_part` must not change when a worker joins."""
        return self._cluster.threads()

    @property
    def is_one_part(self) -> bool:
        return self._lanes(sum(map(self.rows, ROLLUPS))) == 1

    def map_sources(
        self, work: Callable[[Rollups], Result], columns: Selection = None
    ) -> Iterator[Result]:
        if self.is_one_part:
            return super().map_sources(work, columns)
        lanes = self._lanes(sum(map(self.rows, ROLLUPS)))
        read = partial(self._as_files().by_source, columns)
        if not self.is_shared:
            return self._cluster.map(work, _all_parts(read, lanes))
        return self._by_lane(partial(map, work), read, lanes)

    def map_hours(
        self, work: Callable[[Iterable[pl.DataFrame]], Iterable[pl.DataFrame]], table: str
    ) -> Iterator[pl.DataFrame]:
        """Each lane scans every file, so there are no more lanes than threads."""
        read, needed = partial(self._as_files().by_hour, table), self._lanes(self.rows(table))
        if self.is_shared:
            return self._by_lane(work, read, min(needed, self._threads))
        if needed > self._threads:  # A lane would be too large to send.
            return super().map_hours(work, table)
        lanes = (list(read(lane=(at, needed))) for at in range(needed))
        return chain.from_iterable(self._cluster.map(partial(_listed, work), lanes))

    def _by_lane(self, work: Callable[[Any], Any], read: _Reader, count: int) -> Iterator[Any]:
        lanes = [(place, count) for place in range(count)]
        task = partial(_on_lane, self.folder, work, read, self.losses)
        for lane, done in zip(lanes, self._cluster.map(task, lanes), strict=True):
            if done is None:  # A worker that joined late may not have the folder.
                yield from work(read(lane=lane))
                continue
            results, losses = done
            self.losses |= losses
            yield from (pl.read_ipc(one) if isinstance(one, Path) else one for one in results)

    def _lanes(self, rows: int) -> int:
        """So many that each is one part, and that the threads finish together."""
        threads = self._threads
        if rows <= threads * MOST_ROWS:
            return max(min(threads, rows // FEWEST_ROWS), math.ceil(rows / MOST_ROWS), 1)
        return threads * math.ceil(rows / MOST_ROWS / threads)

    def _as_files(self) -> RollupStore:
        self.flush()
        files = RollupStore(self.folder, self.segments, MOST_ROWS)
        files.losses = self.losses
        return files


def _all_parts(read: _Reader, lanes: int) -> Iterator[Any]:
    return (part for place in range(lanes) for part in read(lane=(place, lanes)))


def _listed(work: Callable[[Any], Iterable[Any]], parts: Any) -> list[Any]:
    return list(work(parts))


def _on_lane(
    folder: Path, work: Callable[[Any], Any], read: _Reader, losses: set[str], lane: Lane
) -> tuple[list[Any], set[str]] | None:
    """Findings return as files, which cost far less than messages. `read` adds to `losses`."""
    if not can_use(folder):
        return None
    done = work(read(lane=lane))
    results = [write_frame(one, folder) if isinstance(one, pl.DataFrame) else one for one in done]
    return results, losses
