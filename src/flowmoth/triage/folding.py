"""Findings in bounded memory: past a limit, the largest incidents' surplus is added up."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from flowmoth.core.cuts import BUCKETS, bucket_of, cuts
from flowmoth.core.finding import (
    FINDING_SCHEMA,
    IS_NOISE,
    NO_FINDINGS,
    SCORE,
    THRESHOLD,
    TOTALS,
    Behaviours,
)
from flowmoth.core.groups import Groups, hash_of, merged_by, order_within
from flowmoth.core.memory import detached
from flowmoth.core.parallel import read_ahead
from flowmoth.core.spilling import needing_room
from flowmoth.core.tally import Tally
from flowmoth.triage.grouper import group, without_hidden
from flowmoth.triage.ignore import IgnoreList

MOST_FINDINGS = 600_000
"""Up to this many are kept as they are."""
_WHOLE_AT_FIRST, _WHOLE_AT_LAST = 200, 8
_ROW_GROUP = 16_384
_BUCKETS = {"bucket": bucket_of("source"), "finer": bucket_of("target", "query")}
"""Stored, and in order, so that a part reads only its own stretch of each file."""
_TEXTS = ("source", "target", "claimed", "query", "name", "peer", "uid", "service")
_MERGED = dict.fromkeys(TOTALS, np.add) | {
    "start": np.minimum,
    "end": np.maximum,
    "longest": np.maximum,
}
_IS_STRONG = pl.col("confidence") >= THRESHOLD
_ONE_ORDER = hash_of("detection", "source", "target", "port", "ts", "id.orig_p", "query", "end")
"""So that the same rows are kept, in whichever parts they came."""


class Findings:
    """Takes findings a part at a time. Too many go to files, since all the verdicts on a record
    must meet before it can be added to a total.
    """

    def __init__(
        self,
        behaviours: Behaviours,
        ignore: IgnoreList | None,
        tally: Tally,
        *,
        faint: bool = False,
    ) -> None:
        """Findings that are too `faint` to be in any incident go to files sooner."""
        self._faint = faint
        self._behaviours, self._ignore, self._tally = behaviours, ignore, tally
        self._held: list[pl.DataFrame] = []
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._files: list[Path] = []

    def add(self, findings: pl.DataFrame) -> None:
        self._held.append(findings)
        if sum(map(len, self._held)) > MOST_FINDINGS // (4 if self._files or self._faint else 1):
            self._write()

    def gathered(self) -> pl.DataFrame:
        """All that were added, or fewer rows that make the same incidents with the same totals."""
        if self._folder is None:
            return pl.concat([NO_FINDINGS, *self._held]).rechunk()
        with self._folder:
            self._write()
            kept = NO_FINDINGS
            for folded in self._folded_parts():
                kept = pl.concat([kept, folded])
                if kept.height > MOST_FINDINGS // 2:
                    kept = self._highest(self._folded(kept, MOST_FINDINGS // 6, _WHOLE_AT_LAST))
        return kept.rechunk()

    def _write(self) -> None:
        self._folder = self._folder or tempfile.TemporaryDirectory(prefix="flowmoth-")
        rows, self._held = pl.concat([NO_FINDINGS, *self._held]), []
        for some in rows.iter_slices(MOST_FINDINGS // 2):
            self._files.append(Path(self._folder.name, f"{len(self._files)}.parquet"))
            ordered = some.with_columns(**_BUCKETS).sort(
                pl.col("bucket") * BUCKETS + pl.col("finer")
            )
            with needing_room("the findings"):
                ordered.write_parquet(self._files[-1], compression="lz4", row_group_size=_ROW_GROUP)

    def _folded_parts(self) -> Iterator[pl.DataFrame]:
        rows, size = pl.scan_parquet(self._files, glob=False), MOST_FINDINGS // 4
        keys = (*map(pl.col, _BUCKETS), bucket_of("hour", "port"))
        parts = list(cuts(rows, keys, size, size))
        read = (rows.filter(part.wanted).drop(_BUCKETS).collect() for part in parts)
        for findings in read_ahead(read):
            yield self._folded(findings, MOST_FINDINGS // 6 // len(parts), _WHOLE_AT_FIRST)

    def _folded(self, findings: pl.DataFrame, room: int, whole: int) -> pl.DataFrame:
        """What the ignore list hides is added up apart."""
        if self._ignore is None or not (hides := self._ignore.hides(findings)).any():
            return self._added_up(findings, room, whole)
        shown = self._added_up(without_hidden(findings, hides, self._behaviours), room, whole)
        return pl.concat([shown, self._added_up(findings.filter(hides), room // 8, whole)])

    def _added_up(self, findings: pl.DataFrame, room: int, whole: int) -> pl.DataFrame:
        """Each incident and each weak subject keeps as many rows as `room` allows, and no fewer
        than `whole`. Its other rows become one an hour.
        """
        strong = group(findings, self._behaviours).select(
            *FINDING_SCHEMA, unit=pl.col("incident").cast(pl.UInt64)
        )
        rows = pl.concat([strong, findings.filter(~_IS_STRONG).with_columns(unit="subject")])
        rows = rows.rechunk()[rows.select(_ONE_ORDER.arg_sort()).to_series()]
        is_kept = _among_the_best(rows, room, whole)
        # Noise is grouped by its subnet once enough outsiders make it.
        surplus = rows.filter(~is_kept).with_columns(place=pl.when(IS_NOISE).then("subnet"))
        sums = merged_by(surplus, ("unit", "hour", "log", "place"), **_MERGED)
        sums = sums.with_columns(folded=True).drop("place")
        rows = pl.concat([rows.filter(is_kept), sums]).drop("unit")
        measures = rows["measures"].cast(pl.Enum(rows["measures"].drop_nulls().unique()))
        return rows.with_columns(*detached(rows.select(_TEXTS)), measures.cast(pl.String))

    def _highest(self, findings: pl.DataFrame) -> pl.DataFrame:
        if findings.height <= MOST_FINDINGS // 3:
            return findings
        ranked = findings.sort(_IS_STRONG, SCORE, "subject", descending=True)
        kept, dropped = ranked[: MOST_FINDINGS // 3], ranked[MOST_FINDINGS // 3 :]
        self._tally.add("evicted", "findings of the lowest rank, for lack of room", dropped.height)
        if dropped.select((_IS_STRONG | ~IS_NOISE).any()).item():
            self._tally.lose("there are too many separate findings, and the lowest are left out")
        return kept


def _among_the_best(rows: pl.DataFrame, room: int, whole: int) -> pl.Series:
    """A unit's rows that show another source, target or port come first, and then the highest."""
    units = Groups(rows["unit"].hash())
    sizes = np.bincount(units.of_row)
    novel = (
        hash_of("unit", name).is_first_distinct() * worth
        for name, worth in (("source", 8), ("target", 4), ("port", 2))
    )
    merit = pl.sum_horizontal(*novel, SCORE, pl.col("connections").log1p() / 1e6)
    order = order_within(units.of_row, -rows.select(merit).to_series().to_numpy())
    places = np.empty(len(order), np.intp)
    places[order] = np.arange(len(order)) - np.repeat(sizes.cumsum() - sizes, sizes)
    # The rows at each place are one for each unit that is so large.
    fitting = np.searchsorted(np.bincount(places).cumsum(), room, "right")
    return pl.Series(places < max(whole, int(fitting)))
