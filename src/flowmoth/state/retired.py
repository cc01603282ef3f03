"""The past of incidents that outlive their traffic, so that their ids, starts and counts stay."""

from collections.abc import Collection
from typing import Any

import polars as pl

from flowmoth.core.finding import EVIDENCE_KEY, EVIDENCE_SCHEMA, TOTALS
from flowmoth.core.groups import hash_of
from flowmoth.core.memory import detached
from flowmoth.state.files import conformed
from flowmoth.state.horizon import DAY
from flowmoth.triage.evidence import Evidence

MARGIN = 2 * DAY
"""A verdict also rests on what came before it, such as the look-up of a name. So once an incident
reaches back to this near the horizon, its evidence is kept in case what is left no longer convicts.
"""
MOST_ROWS_BY_HOUR, MOST_ROWS = 2_000, 70_000

_OF_THE_INCIDENT = {"id": pl.String, "key": pl.String, "family": pl.String, "score": pl.Float64}
_SCHEMA: dict[str, Any] = {
    **EVIDENCE_SCHEMA,
    **_OF_THE_INCIDENT,
    "pruned": pl.Boolean,
    "thinned": pl.Boolean,
}
_SAME_RECORDS = ("family", *(name for name in EVIDENCE_KEY if name not in ("bulk", "signature")))
"""Without the two columns that rows stored by 0.2.0 may lack."""
_SAME_UNDER_ANY_NAME = tuple(name for name in _SAME_RECORDS if name not in ("claimed", "proxied"))
"""A name may come after its connection was judged."""
_ID, _PRUNED = pl.col("id"), pl.col("pruned")


class Retired:
    def __init__(self, rows: pl.DataFrame | None = None) -> None:
        stored = pl.DataFrame(schema=_SCHEMA) if rows is None else rows
        stored = stored.rename({"folded": "thinned"}, strict=False)  # as 0.2.0 stored it
        self.rows = conformed(stored, _SCHEMA, (*TOTALS, "thinned"))
        """Evidence that is `pruned` from the rollups, or will be. A `thinned` row counts many."""

    @property
    def ids(self) -> set[str]:
        return set(self.rows["id"].unique())

    def with_old_ids(self, findings: pl.DataFrame, evidence: Evidence) -> pl.DataFrame:
        """Grouped findings, with the id of the earlier incident that they carry on, if any."""
        if self.rows.is_empty():
            return findings
        links = self._links(findings, evidence)
        heirs = links.unique("id", keep="first")
        # Two that one incident now spans become the earlier.
        absorbed = links.join(heirs, "id").filter(~pl.col("old").is_in(heirs["old"].implode()))
        absorbed = absorbed.sort("old_right").unique("old", keep="first")
        self.rows = self.rows.with_columns(_ID.replace(absorbed["old"], absorbed["old_right"]))
        return findings.with_columns(_ID.replace(heirs["id"], heirs["old"]))

    def added_to(self, evidence: Evidence) -> Evidence:
        """With what was pruned, and what is still held but was not found again."""
        if self.rows.is_empty():
            return evidence
        fading = self.rows.filter(~_PRUNED)
        for rows in evidence if fading.height else ():
            fading = fading.join(rows, _SAME_UNDER_ANY_NAME, "anti", nulls_equal=True)
        past = pl.concat([self.rows.filter(_PRUNED), fading])
        past = past.with_columns(finding=pl.lit(None, pl.UInt64), rank=pl.lit(None, pl.UInt32))
        return Evidence([*evidence.parts, lambda: past])

    def retire(self, findings: pl.DataFrame, evidence: Evidence, horizon: float) -> None:
        """Keep what is needed of the evidence, with what was `added_to` it, before the traffic
        that ended by the `horizon` is pruned.
        """
        keys, kept = findings.unique("id"), self.rows.clear()
        old = self.ids | set(findings.filter(pl.col("start") < horizon + MARGIN)["id"])
        for rows in evidence if old else ():
            rows = conformed(rows.filter(_ID.is_in(old)), _SCHEMA, ["thinned"])
            rows = rows.with_columns(
                pruned=_PRUNED.fill_null(False) | (pl.col("end") < horizon),
                key=_ID.replace_strict(keys["id"], keys["key"], default=pl.col("key")),
            )
            if rows.height:
                kept = _thinned(pl.concat([kept, rows]))
        self.rows = detached(kept)

    def forget(self, ids: Collection[str]) -> None:
        if ids:
            self.rows = detached(self.rows.filter(~_ID.is_in(ids)))

    def _links(self, findings: pl.DataFrame, evidence: Evidence) -> pl.DataFrame:
        """Each `id` with the `old` ones that it carries on, the earliest of those first.

        The key may change when the past is pruned. The records that they share then still tell.
        """
        old = self.rows.group_by("key", old="id").agg(since=pl.min("start"), until=pl.max("end"))
        gap = pl.max_horizontal(pl.col("start") - pl.col("until"), pl.col("since") - pl.col("end"))
        near = findings.join(old, "key").filter(gap <= pl.col("idle")).select("id", "old")
        records = self.rows.select(*_SAME_RECORDS, old="id")
        shared = evidence.map(
            lambda rows: rows.join(records, _SAME_RECORDS, nulls_equal=True)["id", "old"].unique()
        )
        starts = old.group_by("old").agg(pl.min("since"))
        links = pl.concat([near, *shared]).unique().join(starts, "old")
        return links.sort("since", "old", "id").drop("since")


def _thinned(rows: pl.DataFrame) -> pl.DataFrame:
    """Totals and times of what is pruned stay exact. A large incident's hours blur into days and
    then altogether, and at last its rarest addresses and ports are counted as one.
    """
    held = rows.filter(~_PRUNED).sort("start")
    held = held.filter(pl.int_range(pl.len()).over("id") < MOST_ROWS)
    rows, size = rows.filter(_PRUNED), pl.len().over("id")
    ends = ("source", "target", "port", "proto", "query")
    for key in (hash_of(*ends, pl.col("hour") // 24), hash_of(*ends)):
        is_large = size > MOST_ROWS_BY_HOUR
        rows = pl.concat([rows.filter(~is_large), _merged(rows.filter(is_large), key)])
    place = pl.col("connections").rank("ordinal", descending=True).over("id")
    is_rare = (place >= MOST_ROWS) & (size > MOST_ROWS) | pl.col("thinned")
    rare = _merged(rows.filter(is_rare).with_columns(thinned=True), pl.col("thinned"))
    return pl.concat([rows.filter(~is_rare), rare, held])


def _merged(rows: pl.DataFrame, key: pl.Expr) -> pl.DataFrame:
    least, most = ("start", "hour"), ("end", "longest", "score", "thinned")
    merged = (
        rows.sort("start")
        .with_columns(same=key)
        .group_by("id", "same")
        .agg(
            pl.col(TOTALS).sum(),
            pl.col(least).min(),
            pl.col(most).max(),
            pl.exclude("id", "same", *TOTALS, *least, *most).first(),
        )
    )
    return merged.select(rows.columns)
