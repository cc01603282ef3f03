"""The past of incidents that outlive their traffic, so that their ids, starts and counts stay."""

from collections.abc import Collection, Iterable
from typing import Any

import polars as pl

from flowmoth.core.finding import EVIDENCE_KEY, EVIDENCE_SCHEMA, TOTALS
from flowmoth.core.memory import detached
from flowmoth.state.files import conformed
from flowmoth.state.horizon import DAY
from flowmoth.triage.evidence import Evidence
from flowmoth.triage.incident import Incident

MARGIN = 2 * DAY
"""A verdict also rests on what came before it, such as the look-up of a name. So evidence is kept
from this long before it is pruned, in case what is left no longer convicts."""
MOST_ROWS_BY_HOUR, MOST_ROWS = 2_000, 70_000

_OF_THE_INCIDENT = {"id": pl.String, "key": pl.String, "family": pl.String, "score": pl.Float64}
_SCHEMA: dict[str, Any] = {
    **EVIDENCE_SCHEMA,
    **_OF_THE_INCIDENT,
    "pruned": pl.Boolean,
    "thinned": pl.Boolean,
}
_SAME_RECORDS = ("family", *(name for name in EVIDENCE_KEY if name != "bulk"))
"""Rows that an early state holds lack `bulk`."""
_ID, _PRUNED = pl.col("id"), pl.col("pruned")


class Retired:
    def __init__(self, rows: pl.DataFrame | None = None) -> None:
        stored = pl.DataFrame(schema=_SCHEMA) if rows is None else rows
        stored = stored.rename({"folded": "thinned"}, strict=False)  # as 0.2.0 stored it
        self.rows = conformed(stored, _SCHEMA, (*TOTALS, "thinned"))
        """Evidence that is `pruned` from the rollups, or soon will be."""

    @property
    def ids(self) -> set[str]:
        return set(self.rows["id"].unique())

    def with_old_ids(self, findings: pl.DataFrame, known: Iterable[Incident]) -> pl.DataFrame:
        """Grouped findings, with the id of the `known` incident that they carry on, if any."""
        ids = self.ids
        if not (old := [one for one in known if one.id in ids]):
            return findings
        links = self._links(findings, old)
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
            fading = fading.join(rows, _SAME_RECORDS, "anti", nulls_equal=True)
        past = pl.concat([self.rows.filter(_PRUNED), fading])
        past = past.with_columns(finding=pl.lit(None, pl.UInt64), rank=pl.lit(None, pl.UInt32))
        return Evidence([*evidence.parts, lambda: past])

    def retire(self, findings: pl.DataFrame, evidence: Evidence, horizon: float) -> None:
        """Keep what is needed of the evidence, with what was `added_to` it, before the traffic
        that ended by the `horizon` is pruned.
        """
        keys, kept = findings.unique("id"), self.rows.clear()
        for rows in evidence:
            rows = conformed(rows.filter(pl.col("start") < horizon + MARGIN), _SCHEMA, ["thinned"])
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

    def _links(self, findings: pl.DataFrame, known: list[Incident]) -> pl.DataFrame:
        """Each `id` with the `old` ones that it carries on, the earliest of those first.

        The key may change when the past is pruned. The addresses and the time then still tell.
        """
        old = pl.DataFrame(
            [(one.id, one.family, one.direction, one.start, one.end) for one in known],
            ["old", "family", "direction", "since", "until"],
            orient="row",
        )
        keys = old.join(self.rows.select("key", old="id").unique(), "old")
        gap = pl.max_horizontal(pl.col("start") - pl.col("until"), pl.col("since") - pl.col("end"))
        near = findings.join(keys, "key").filter(gap <= pl.col("idle"))
        ends = old.with_columns(address=pl.Series([one.detail.addresses for one in known]))
        ends = ends.explode("address", empty_as_null=False)
        same = findings.join(ends.rename({"address": "source"}), ["family", "direction", "source"])
        same = same.filter(gap <= 0).join(ends.select("old", target="address"), ["old", "target"])
        links = pl.concat(rows.select("id", "old", "since") for rows in (near, same))
        return links.unique().sort("since", "old").drop("since")


def _thinned(rows: pl.DataFrame) -> pl.DataFrame:
    """Totals and times stay exact. A large incident's hours blur into days, and then its rarest
    addresses and ports are counted as one.
    """
    fading = rows.filter(~_PRUNED).filter(pl.int_range(pl.len()).over("id") < MOST_ROWS)
    rows, size = rows.filter(_PRUNED), pl.len().over("id")
    if rows.select((size > MOST_ROWS_BY_HOUR).any()).item():
        ends = pl.struct("source", "target", "port", "proto", "query", pl.col("hour") // 24)
        alone = pl.int_range(pl.len(), dtype=pl.UInt64)
        rows = _merged(rows, pl.when(size > MOST_ROWS_BY_HOUR).then(ends.hash()).otherwise(alone))
        place = pl.col("connections").rank("ordinal", descending=True).over("id")
        rows = rows.with_columns(thinned=pl.col("thinned") | (size > MOST_ROWS))
        rows = _merged(rows, place.clip(0, MOST_ROWS))
    return pl.concat([rows, fading])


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
