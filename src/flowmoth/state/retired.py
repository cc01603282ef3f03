"""The findings of incidents that outlive their traffic, so that ids, starts and counts stay."""

from collections.abc import Collection

import polars as pl

from flowmoth.core.finding import TOTALS
from flowmoth.core.memory import detached
from flowmoth.state.files import conformed
from flowmoth.state.horizon import DAY

_RECORDS = (
    "family",
    "log",
    "hour",
    "source",
    "target",
    "port",
    "proto",
    "claimed",
    "empty",
    "query",
)
_OF_A_VERDICT = ("detection", "raised_by")
"""Taken from the incident's present findings, whose detection is sure to exist."""
_NOT_KEPT = (*_OF_A_VERDICT, "measures", "support", "subject", "incident")
_PRUNED = pl.col("pruned")
_MARGIN = 2 * DAY  # a verdict also rests on what came before it, such as the look-up of a name

_ENDS = ("source", "target", "port", "proto", "query")


def _rarest_as_one(kept: int) -> tuple[pl.Expr]:
    return (pl.col("connections").rank("ordinal", descending=True).over("id").clip(0, kept),)


_FOLDS = (
    (2_000, (*_ENDS, pl.col("hour") // 24)),
    (2_000, _ENDS),
    (70_000, _rarest_as_one(70_000)),
)
"""In turn: the rows that an incident may have, and what those past it are merged by."""


class Retired:
    """Once an incident reaches back to near the horizon, all its findings are kept.

    Those whose traffic is `pruned` stand for it. The others count only if no later judgement finds
    the same records, for what is left of the traffic may be too little to convict.
    """

    def __init__(self, rows: pl.DataFrame | None = None) -> None:
        self.rows = pl.DataFrame() if rows is None else rows

    @property
    def ids(self) -> set[str]:
        return set(self.rows["id"].unique()) if self.rows.height else set()

    def joined(self, grouped: pl.DataFrame) -> pl.DataFrame:
        """The findings of a judgement, with the ids and the findings of what they carry on."""
        if self.rows.is_empty():
            return grouped
        old = conformed(self.rows, {**grouped.schema, "pruned": pl.Boolean}, TOTALS)
        links = _links(grouped, old)
        heirs = links.unique("id", keep="first")
        grouped = grouped.with_columns(pl.col("id").replace(heirs["id"], heirs["old"]))
        # Two that one incident now spans become the earlier.
        absorbed = links.join(heirs, "id").filter(~pl.col("old").is_in(heirs["old"].implode()))
        absorbed = absorbed.sort("old_right").unique("old", keep="first")
        self.rows = self.rows.with_columns(
            pl.col("id").replace(absorbed["old"], absorbed["old_right"])
        )
        old = old.with_columns(self.rows["id"])
        unfound = old.filter(~_PRUNED).join(grouped, _RECORDS, "anti", nulls_equal=True)
        # A folded finding stands for records that it does not name.
        unfound = unfound.join(grouped.filter("folded"), ["id", "hour"], "anti")
        verdicts = grouped.sort(_OF_A_VERDICT).group_by("id").agg(pl.col(_OF_A_VERDICT).first())
        old = pl.concat([old.filter(_PRUNED), unfound]).drop(_OF_A_VERDICT).join(verdicts, "id")
        return pl.concat([grouped, old.with_columns(subject=pl.lit(0, pl.UInt64))], how="diagonal")

    def retire(self, joined: pl.DataFrame, horizon: float) -> None:
        """Keep what is needed of `joined`, before the traffic that ended by then is pruned."""
        pruned = pl.col("end") < horizon
        if "pruned" in joined:
            pruned |= _PRUNED.fill_null(False)
        rows = joined.with_columns(pruned=pruned).drop(_NOT_KEPT, strict=False)
        is_old = pl.col("start").min().over("id") < horizon + _MARGIN
        rows = rows.filter(is_old | pl.col("id").is_in(self.ids))
        if self.rows.height:
            silent = self.rows.filter(~pl.col("id").is_in(joined["id"].implode()))
            silent = conformed(silent, rows.schema, TOTALS)
            rows = pl.concat(
                [rows, silent.with_columns(pruned=_PRUNED | (pl.col("end") < horizon))]
            )
        self.rows = detached(pl.concat([rows.filter(~_PRUNED), _folded(rows.filter(_PRUNED))]))

    def forget(self, ids: Collection[str]) -> None:
        if self.rows.height and ids:
            self.rows = detached(self.rows.filter(~pl.col("id").is_in(ids)))


def _links(grouped: pl.DataFrame, old: pl.DataFrame) -> pl.DataFrame:
    """Each `id` with the `old` ones that it carries on, the earliest of those first."""
    extent = pl.col("start").min(), pl.col("end", "idle").max()
    spans = grouped.group_by("id", "key").agg(extent)
    earlier = old.group_by("key", old="id").agg(extent)
    near = spans.join(earlier, "key").filter(
        pl.col("start") - pl.col("end_right") <= pl.col("idle"),
        pl.col("start_right") - pl.col("end") <= pl.col("idle"),
    )
    shared = grouped.select("id", *_RECORDS).join(
        old.select(*_RECORDS, old="id"), _RECORDS, nulls_equal=True
    )
    links = pl.concat(rows.select("id", "old") for rows in (near, shared)).unique()
    starts = earlier.group_by("old").agg(pl.col("start").min())
    return links.join(starts, "old").sort("start", "old").select("id", "old")


def _folded(rows: pl.DataFrame) -> pl.DataFrame:
    """Totals and times stay exact. Hours blur first, and the rarest addresses and ports last."""
    least, most = ("start", "hour"), ("end", "longest", "score")
    for room, key in _FOLDS:
        is_large = pl.len().over("id") > room
        large = rows.filter(is_large).sort("start").with_columns(fold=pl.struct(key).hash())
        merged = large.group_by("id", "fold").agg(
            pl.col(TOTALS).sum(),
            pl.col(least).min(),
            pl.col(most).max(),
            pl.exclude("id", "fold", *TOTALS, *least, *most).first(),
        )
        rows = pl.concat([rows.filter(~is_large), merged.select(rows.columns)])
    return rows
