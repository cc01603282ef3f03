"""Rollups in bounded memory: the newest are held, and the rest lie in Parquet files."""

import secrets
import tempfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import polars as pl

from flowmoth.core.cuts import BUCKETS, bucket_of, cuts
from flowmoth.core.groups import hash_of
from flowmoth.core.memory import detached
from flowmoth.core.parallel import read_ahead
from flowmoth.core.spilling import needing_room
from flowmoth.features.rollups.tables import ROLLUPS, Rollups

MOST_ROWS = 500_000
"""About the most rows that are held, and that are judged at once. A usual part has half."""
_ROW_GROUP = 16_384
_BUCKET, _HOUR, _PROBE = pl.col("bucket"), pl.col("hour"), pl.col("probe")
# Rows are cut by the next key only where one value has too many. A scanner's probes part from the
# rest of its traffic, and then go by port and target, which keeps each sweep and each call whole.
_SOURCE_KEYS = (
    _BUCKET,
    bucket_of("source"),
    _PROBE.cast(pl.UInt8),
    pl.when(_PROBE).then(bucket_of("port").cast(pl.Int32)).otherwise(_HOUR),
    bucket_of("target"),
    bucket_of("detail", "hour"),
)
_CUT_BY = ("bucket", "source", "probe", "port", "hour", "target", "detail")
_HOUR_KEYS = (_HOUR, bucket_of("target"), bucket_of("target", "hour"), bucket_of("source", "port"))
_PROBE_KEY, _SPLITS_A_TARGET = 2, 3
_DETAIL = {"flows": "claimed", "open_flows": "claimed", "alerts": "claimed", "lookups": "name"}

Result = TypeVar("Result")
Selection = Mapping[str, Sequence[str]] | None
Lane = tuple[int, int]
"""One of several equal shares of the rows: its place, and how many there are."""


@dataclass(frozen=True)
class Segment:
    """One file of one rollup. It never changes."""

    table: str
    path: Path
    rows_by_hour: Mapping[int, int]
    end: float
    """The latest end of its rows."""

    @property
    def rows(self) -> int:
        return sum(self.rows_by_hour.values())


class RollupStore:
    """Takes rollups in any order, and gives them back merged, a part at a time."""

    def __init__(
        self,
        folder: Path | None = None,
        segments: Iterable[Segment] = (),
        most_rows: int = MOST_ROWS,
    ) -> None:
        """Without a `folder`, files go to a temporary one once they are needed."""
        self.segments = list(segments)
        self.losses: set[str] = set()
        """Says if a source or a target has had to be split over parts."""
        self._folder, self._most_rows = folder, most_rows
        self._temporary: tempfile.TemporaryDirectory[str] | None = None
        self._held: defaultdict[str, list[pl.DataFrame]] = defaultdict(list)

    def __enter__(self) -> "RollupStore":
        return self

    def __exit__(self, *raised: object) -> None:
        if self._temporary is not None:
            self._temporary.cleanup()

    def add(self, rollups: Rollups) -> None:
        """Each frame must be merged in itself."""
        for name, rows in rollups.items():
            self._held[name].append(_compact(rows))
            if len(self._held[name]) > 256:  # live input comes in many small pieces
                self._merged(name)
        if self._held_rows() > self._most_rows:
            for name in self._held:
                self._merged(name)
            if self._held_rows() > self._most_rows // 2:
                self.flush()

    def flush(self) -> None:
        """Write what is held as new segments."""
        for name in list(self._held):
            if (rows := self._merged(name)).height:
                self.segments.append(self.write(name, rows))
            del self._held[name]

    def rows(self, table: str) -> int:
        """How many rows it has, before merging."""
        written = sum(segment.rows for segment in self.segments if segment.table == table)
        return written + sum(map(len, self._held.get(table, ())))

    @property
    def is_one_part(self) -> bool:
        return not self.segments or sum(map(self.rows, ROLLUPS)) <= self._most_rows

    def forget(self, before: float) -> None:
        """Drop the rows that ended before this time. Files that drop out are the caller's."""
        kept = pl.col("end") >= before
        for name in self._held:
            self._held[name] = [_compact(self._merged(name).filter(kept))]
        old, self.segments = self.segments, []
        for segment in old:
            if min(segment.rows_by_hour) * 3600 >= before:
                self.segments.append(segment)
            elif segment.end >= before:
                rows = _scan([segment]).filter(kept).drop("bucket", "detail", "probe").collect()
                same = rows.height == segment.rows
                self.segments.append(segment if same else self.write(segment.table, rows))
        if self._temporary is not None:
            for gone in {s.path for s in old} - {s.path for s in self.segments}:
                gone.unlink()

    def map_sources(
        self, work: Callable[[Rollups], Result], columns: Selection = None
    ) -> Iterator[Result]:
        """The work's result for each part of `by_source`. A cluster's store does it elsewhere."""
        parts = self.by_source(columns)
        return map(work, parts if self.is_one_part else read_ahead(parts))

    def map_hours(
        self, work: Callable[[Iterable[pl.DataFrame]], Iterable[pl.DataFrame]], table: str
    ) -> Iterator[pl.DataFrame]:
        """What the work yields for each lane of `by_hour`, of which this store has one."""
        return iter(work(read_ahead(self.by_hour(table))))

    def by_source(self, columns: Selection = None, lane: Lane = (0, 1)) -> Iterator[Rollups]:
        """All the tables, in parts of which each has all the rows of some sources.

        With `columns`, only those tables and columns, and a key may have several rows.
        """
        for wanted in self._source_cuts(lane):
            yield {
                name: self._read(name, self.segments, wanted, columns[name] if columns else None)
                for name in columns or ROLLUPS
            }

    def by_hour(self, table: str, lane: Lane = (0, 1)) -> Iterator[pl.DataFrame]:
        """One table in order of time, in parts of which each has all of some targets' hours."""
        self.flush()
        segments = [segment for segment in self.segments if segment.table == table]
        own = pl.col("target").hash() % lane[1] == lane[0] if lane[1] > 1 else pl.lit(True)
        size = self._most_rows // 2
        for hours, rows in _runs_of_hours(segments, size * lane[1]):
            holding = [s for s in segments if not s.rows_by_hour.keys().isdisjoint(hours)]
            wanted = _HOUR.is_between(hours[0], hours[-1]) & own
            if rows <= size:
                yield self._read(table, holding, wanted, None)
                continue
            for cut in cuts(_scan(holding).filter(wanted), _HOUR_KEYS, size, self._most_rows):
                if len(cut.within) >= _SPLITS_A_TARGET:
                    self._split("a target has over {:,} sources and ports in an hour")
                yield self._read(table, holding, wanted & cut.wanted, None)

    def _source_cuts(self, lane: Lane) -> Iterator[pl.Expr]:
        if self.is_one_part and lane[1] == 1:
            yield pl.lit(True)
            return
        self.flush()
        low, high = (BUCKETS * place // lane[1] for place in (lane[0], lane[0] + 1))
        own = _BUCKET.is_between(low, high, "left")
        rows = pl.concat(
            _scan(files).select(_CUT_BY).filter(own)
            for table in ROLLUPS
            if (files := [segment for segment in self.segments if segment.table == table])
        )
        if lane[1] > 1 and rows.select(pl.len()).collect().item() <= 2 * self._most_rows:
            yield own
            return
        for cut in cuts(rows, _SOURCE_KEYS, self._most_rows // 2, self._most_rows):
            if len(cut.within) > _PROBE_KEY and not cut.within[_PROBE_KEY]:
                self._split("a source has over {:,} hourly rows of peers, ports and names")
            yield cut.wanted

    def _split(self, cause: str) -> None:
        effect = "so it was judged in pieces, and something slow or small of it may be missed"
        self.losses.add(f"{cause.format(self._most_rows)}, {effect}")

    def write(self, table: str, rows: pl.DataFrame) -> Segment:
        """A new file in the store's folder, in order of a hash of the source that never changes."""
        sources = rows["source"].unique()
        buckets = [zlib.crc32(source.encode()) % BUCKETS for source in sources]
        bucket = pl.col("source").replace_strict(sources, buckets, return_dtype=pl.UInt16)
        temporary = self._folder is None or self._temporary is not None
        with needing_room("the hourly rollups", temporary=temporary):
            path = self._place() / f"{table}-{secrets.token_hex(8)}.parquet"
            rows.with_columns(bucket=bucket).sort("bucket").write_parquet(
                path, compression="lz4", row_group_size=_ROW_GROUP
            )
        hours = dict(rows["hour"].value_counts().iter_rows())
        return Segment(table, path, hours, rows.select(pl.col("end").max()).item())

    def _read(
        self, table: str, segments: list[Segment], wanted: pl.Expr, columns: Sequence[str] | None
    ) -> pl.DataFrame:
        """`wanted` applies to files only: whenever there are several parts, nothing is held."""
        names = columns or ROLLUPS[table].schema.names()
        held = self._merged(table).select(names)
        own = [segment for segment in segments if segment.table == table]
        if not own:
            return held
        rows = pl.concat([held, _scan(own).filter(wanted).select(names).collect()], rechunk=True)
        return (
            rows if columns or (len(own) == 1 and held.is_empty()) else ROLLUPS[table].merge(rows)
        )

    def _merged(self, table: str) -> pl.DataFrame:
        parts = self._held.get(table, [])
        if len(parts) > 1:
            parts[:] = [ROLLUPS[table].merge(pl.concat(parts, rechunk=True)).rechunk()]
        return parts[0] if parts else ROLLUPS[table].empty()

    def _held_rows(self) -> int:
        return sum(len(part) for parts in self._held.values() for part in parts)

    def _place(self) -> Path:
        if self._folder is None:
            self._temporary = tempfile.TemporaryDirectory(prefix="flowmoth-")
            self._folder = Path(self._temporary.name)
        return self._folder


def _compact(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(detached(rows.select(pl.col(pl.String))))


def _scan(segments: Sequence[Segment]) -> pl.LazyFrame:
    """With `probe`, and the `detail` that tells apart one source's rows for one target and hour."""
    table = segments[0].table
    return pl.scan_parquet([segment.path for segment in segments], glob=False).with_columns(
        probe="empty" if "empty" in ROLLUPS[table].schema else False,
        detail=hash_of("port", _DETAIL.get(table, "proto")),
    )


def _runs_of_hours(segments: Sequence[Segment], most_rows: int) -> Iterator[tuple[list[int], int]]:
    """Consecutive hours with their rows, which pass `most_rows` only for a single hour."""
    counts: Counter[int] = sum((Counter(segment.rows_by_hour) for segment in segments), Counter())
    hours: list[int] = []
    rows = 0
    for hour in sorted(counts):
        if hours and rows + counts[hour] > most_rows:
            yield hours, rows
            hours, rows = [], 0
        hours.append(hour)
        rows += counts[hour]
    if hours:
        yield hours, rows
