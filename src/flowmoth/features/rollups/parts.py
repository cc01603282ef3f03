"""The rollups cut into parts, each small enough to be judged at once."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Protocol, TypeVar

import polars as pl

from flowmoth.core.cuts import BUCKETS, bucket_of, cuts
from flowmoth.core.groups import hash_of
from flowmoth.core.parallel import map_stream, map_threads, read_ahead
from flowmoth.features.rollups.tables import ROLLUPS, Rollups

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

Result = TypeVar("Result")
Selection = Mapping[str, Sequence[str]] | None
Lane = tuple[int, int]
"""One of several equal shares of the rows: its place, and how many there are."""
HourWork = Callable[[Iterable[pl.DataFrame]], Iterable[Result]]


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


class Parts(Protocol):
    @property
    def in_memory(self) -> bool: ...

    @property
    def losses(self) -> set[str]:
        """Says if a source or a target has had to be split over parts."""

    def map_sources(
        self, work: Callable[[Rollups], Result], columns: Selection = None
    ) -> Iterator[Result]:
        """The work's result for each part that has all the rows of some sources.

        Work that needs only some `columns` may get only those, and several rows for a key.
        """

    def map_hours(self, work: HourWork[Result]) -> Iterator[Result]:
        """What the work yields for each run of parts of the flows. A run has all the flows of some
        targets, in order of time, and each of its parts has whole hours of them.
        """


@dataclass(frozen=True)
class HeldParts:
    parts: Sequence[Rollups]
    threads: int
    in_memory = True
    losses: set[str] = field(default_factory=set)

    def map_sources(
        self, work: Callable[[Rollups], Result], columns: Selection = None
    ) -> Iterator[Result]:
        return map_threads(work, self.parts, self.threads)

    def map_hours(self, work: HourWork[Result]) -> Iterator[Result]:
        flows, count = [part["flows"] for part in self.parts], len(self.parts)
        lanes = [rows["target"].hash() % count for rows in flows]

        def in_lane(place: int) -> list[Result]:
            own = (rows.filter(lane == place) for rows, lane in zip(flows, lanes, strict=True))
            return list(work([pl.concat(own, rechunk=True)]))

        return chain.from_iterable(map_threads(in_lane, range(count), self.threads))


@dataclass(frozen=True)
class FileParts:
    segments: Sequence[Segment]
    most_rows: int
    """In a part. A usual one has half as many."""
    threads: int
    in_memory = False
    losses: set[str] = field(default_factory=set)

    def map_sources(
        self, work: Callable[[Rollups], Result], columns: Selection = None, lane: Lane = (0, 1)
    ) -> Iterator[Result]:
        def in_part(wanted: pl.Expr) -> Result:
            return work(
                {
                    name: _read(name, self._of(name), wanted, columns[name] if columns else None)
                    for name in columns or ROLLUPS
                }
            )

        return map_stream(in_part, self._source_cuts(lane), self.threads)

    def map_hours(self, work: HourWork[Result], lane: Lane = (0, 1)) -> Iterator[Result]:
        return iter(work(read_ahead(self._by_hour(lane))))

    def _of(self, table: str) -> list[Segment]:
        return [segment for segment in self.segments if segment.table == table]

    def _by_hour(self, lane: Lane) -> Iterator[pl.DataFrame]:
        segments, size = self._of("flows"), self.most_rows // 2
        own = pl.col("target").hash() % lane[1] == lane[0] if lane[1] > 1 else pl.lit(True)
        for hours, rows in _runs_of_hours(segments, size * lane[1]):
            holding = [s for s in segments if not s.rows_by_hour.keys().isdisjoint(hours)]
            wanted = _HOUR.is_between(hours[0], hours[-1]) & own
            if rows <= size:
                yield _read("flows", holding, wanted)
                continue
            for cut in cuts(_scan(holding).filter(wanted), _HOUR_KEYS, size, self.most_rows):
                if len(cut.within) >= _SPLITS_A_TARGET:
                    self._split("a target has over {:,} sources and ports in an hour")
                yield _read("flows", holding, wanted & cut.wanted)

    def _source_cuts(self, lane: Lane) -> Iterator[pl.Expr]:
        low, high = (BUCKETS * place // lane[1] for place in (lane[0], lane[0] + 1))
        own = _BUCKET.is_between(low, high, "left")
        files = filter(None, map(self._of, ROLLUPS))
        rows = pl.concat(_scan(segments).select(_CUT_BY).filter(own) for segments in files)
        for cut in cuts(rows, _SOURCE_KEYS, self.most_rows // 2, self.most_rows):
            if len(cut.within) > _PROBE_KEY and not cut.within[_PROBE_KEY]:
                self._split("a source has over {:,} hourly rows of peers, ports and names")
            yield cut.wanted

    def _split(self, cause: str) -> None:
        effect = "so it was judged in pieces, and something slow or small of it may be missed"
        self.losses.add(f"{cause.format(self.most_rows)}, {effect}")


def read_segments(segments: Sequence[Segment]) -> pl.LazyFrame:
    """The rows of one table's files, with their `bucket`."""
    return pl.scan_parquet([segment.path for segment in segments], glob=False)


def _read(
    table: str, segments: Sequence[Segment], wanted: pl.Expr, columns: Sequence[str] | None = None
) -> pl.DataFrame:
    rollup = ROLLUPS[table]
    names = columns or rollup.schema.names()
    if not segments:
        return rollup.empty().select(names)
    rows = _scan(segments).filter(wanted).select(names).collect().rechunk()
    return rows if columns or len(segments) == 1 else rollup.merge(rows)


def _scan(segments: Sequence[Segment]) -> pl.LazyFrame:
    """With `probe`, and the `detail` that tells apart one source's rows for one target and hour."""
    rollup = ROLLUPS[segments[0].table]
    absent = {"target": pl.lit(None, pl.String), "port": pl.lit(None, pl.Int32)}
    return read_segments(segments).with_columns(
        probe="empty" if "empty" in rollup.schema else False,
        detail=hash_of("hour", *rollup.key),
        **{name: nothing for name, nothing in absent.items() if name not in rollup.schema},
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
