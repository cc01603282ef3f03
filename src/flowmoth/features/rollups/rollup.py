"""A rollup: rows of a key, an hour and aggregates that merge."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import polars as pl

from flowmoth.features.rollups.calls import MOST_CALLS, first_calls

HOUR = 3600
HOUR_OF_TS = (pl.col("ts") // HOUR).cast(pl.Int32)
MILLISECOND_OF_TS = (pl.col("ts") % HOUR * 1000).cast(pl.Int64)

Columns = Mapping[str, Any]

# Keys are told apart by a 64-bit hash that is never stored. A secret seed keeps senders from
# forging one.
_SEED = secrets.randbits(63)
_MOST_ROWS = 1 << 25


@dataclass(frozen=True, eq=False)
class Rollup:
    """How one table's rows merge. Any cut of the input, in any order, gives the same result.

    Every table has `hour` (since 1970, of the start), `source`, `target`, `start`, `end`,
    `connections`, and one sample record: the row's first, under Zeek's names.
    """

    name: str
    key: Columns
    sample: Columns = field(default_factory=dict)
    sums: Columns = field(default_factory=dict)
    maxima: Columns = field(default_factory=dict)
    has_calls: bool = False
    """Whether it has `calls`, `last_start`, and `minutes`: a bit for each minute with a start."""

    @cached_property
    def schema(self) -> pl.Schema:
        calls = {"calls": pl.List(pl.Int64), "last_start": pl.Float64, "minutes": pl.Int64}
        return pl.Schema(
            {"hour": pl.Int32, "source": pl.String, "target": pl.String, **self.key}
            | {"ts": pl.Float64, "uid": pl.String, "id.orig_p": pl.Int32, **self.sample}
            | {"start": pl.Float64, "end": pl.Float64, "connections": pl.Int64}
            | {**self.sums, **self.maxima, **(calls if self.has_calls else {})}
        )

    def empty(self) -> pl.DataFrame:
        return pl.DataFrame(schema=self.schema)

    def merge(self, rows: pl.DataFrame) -> pl.DataFrame:
        """One row for each key and hour, in no particular order. `calls` may be single calls."""
        if rows.is_empty():
            return self.empty()
        if rows.height > _MOST_ROWS:
            return self.merge(pl.concat(map(self.merge, rows.iter_slices(_MOST_ROWS // 2))))
        keys = ["hour", "source", "target", *self.key]
        # The least of these is the first record, and its low bits say where it stands.
        rank = MILLISECOND_OF_TS * 65536 + pl.col("id.orig_p").fill_null(0)
        merged = (
            rows.with_columns(
                key=rows.select(keys).hash_rows(_SEED),
                first=rank * _MOST_ROWS + pl.int_range(pl.len()),
            )
            .group_by("key")
            .agg(pl.col("first").min(), *self._aggregates(rows))
        )
        firsts = rows.select(*keys, "ts", "uid", "id.orig_p", *self.sample)
        merged = firsts[merged["first"] % _MOST_ROWS].hstack(merged).select(self.schema.names())
        return _with_first_calls(merged) if self.has_calls else merged

    def _aggregates(self, rows: pl.DataFrame) -> list[pl.Expr]:
        aggregates = [
            pl.col("start").min(),
            pl.col("end", *self.maxima).max(),
            pl.col("connections", *self.sums).sum(),
        ]
        if self.has_calls:
            calls = pl.col("calls")
            calls = (
                calls.explode(empty_as_null=False) if rows.schema["calls"].is_nested() else calls
            )
            aggregates += [calls, pl.col("last_start").max(), pl.col("minutes").bitwise_or()]
        return aggregates


def _with_first_calls(rows: pl.DataFrame) -> pl.DataFrame:
    overfull = rows["calls"].list.len() > MOST_CALLS
    if not overfull.any():
        return rows
    cut = rows.filter(overfull)
    return pl.concat([rows.filter(~overfull), cut.with_columns(first_calls(cut["calls"]))])
