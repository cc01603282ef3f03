"""A rollup: rows of a key, an hour and aggregates that merge."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from flowmoth.core.groups import Groups
from flowmoth.features.rollups.calls import first_calls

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
        return self._no_rows

    @cached_property
    def _no_rows(self) -> pl.DataFrame:
        return pl.DataFrame(schema=self.schema)

    def merge(self, rows: pl.DataFrame) -> pl.DataFrame:
        """One row for each key and hour, in no particular order. `calls` may be single calls."""
        if rows.is_empty():
            return self.empty()
        if rows.height > _MOST_ROWS:
            return self.merge(pl.concat(map(self.merge, rows.iter_slices(_MOST_ROWS // 2))))
        rows = rows.rechunk()
        keys = ["hour", "source", "target", *self.key]
        # The least of these is the first record, and its low bits say where it stands.
        rank = MILLISECOND_OF_TS * 65536 + pl.col("id.orig_p").fill_null(0)
        groups = Groups(rows.select(keys).hash_rows(_SEED))
        ranks = rows.select(rank * _MOST_ROWS + pl.int_range(pl.len())).to_series().to_numpy()
        firsts = groups.reduce(np.minimum, ranks) % _MOST_ROWS
        merged = rows.select(*keys, "ts", "uid", "id.orig_p", *self.sample)[firsts]
        columns = [_reduced(rows[name], how, groups) for name, how in self._aggregates.items()]
        if self.has_calls:
            columns.append(first_calls(rows["calls"], groups.of_row))
        return merged.hstack(columns).select(self.schema.names())

    @cached_property
    def _aggregates(self) -> dict[str, np.ufunc]:
        return (
            {"start": np.minimum}
            | dict.fromkeys(("end", *self.maxima), np.maximum)
            | dict.fromkeys(("connections", *self.sums), np.add)
            | ({"last_start": np.maximum, "minutes": np.bitwise_or} if self.has_calls else {})
        )


def _reduced(values: pl.Series, how: np.ufunc, groups: Groups) -> pl.Series:
    if how is np.maximum and (values.has_nulls() or not values.dtype.is_numeric()):
        each = values.to_frame().group_by(pl.Series("group", groups.of_row), maintain_order=True)
        return each.max()[values.name]
    return pl.Series(values.name, groups.reduce(how, values.fill_null(0).to_numpy()))
