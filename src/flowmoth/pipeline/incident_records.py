"""Picking the records of one incident out of the traffic."""

import polars as pl

from flowmoth.core.events import Events
from flowmoth.core.finding import EVIDENCE_KEY
from flowmoth.errors import InputError
from flowmoth.features.rollups.records import RECORD_KEY
from flowmoth.logkinds.conn import FLOW_KINDS
from flowmoth.pipeline.judgement import Judgement

_ENDS = tuple(RECORD_KEY)
_KEYS = {
    "conn": (*_ENDS, "claimed", *FLOW_KINDS),
    "dns": (*_ENDS, "query"),
    "ssh": _ENDS,
    "alert": _ENDS,
}


class IncidentRecords:
    """An incident holds whole rows of the rollups, so their keys find each record it counts."""

    def __init__(self, judgement: Judgement, incident: str) -> None:
        findings = judgement.grouped.filter(id=incident.strip().lower())
        if findings.is_empty():
            raise InputError(
                f"these inputs have no incident {incident!r}: give the inputs and the options with "
                "which `detect` found it"
            )
        self._evidence = judgement.findings.evidence(findings).select(*EVIDENCE_KEY)
        self.uids = pl.Series(dtype=pl.String)
        """Of the connections that the records so far belong to."""

    def connections(self, events: Events, named: pl.DataFrame) -> pl.Series:
        """Which of a step's connections it holds, or that carried a look-up or alert of it."""
        for log, records in events.logs():
            if log in _KEYS and log != "conn":
                self._remember(records.filter(self.holds(log, records)))
        held = self.holds("conn", named.with_columns(**FLOW_KINDS))
        held |= named["uid"].is_in(self.uids.implode()).fill_null(False)
        self._remember(named.filter(held))
        return held

    def records(self, log: str, records: pl.DataFrame) -> pl.DataFrame:
        """Those of another log that it counts, or else those of its connections."""
        if (self._evidence["log"] == log).any():
            return records.filter(self.holds(log, records))
        return records.filter(pl.col("uid").is_in(self.uids.implode()))

    def holds(self, log: str, records: pl.DataFrame) -> pl.Series:
        wanted = self._evidence.filter(log=log).select(_KEYS[log]).unique().with_columns(held=True)
        keys = records.with_columns(**RECORD_KEY).select(_KEYS[log])
        joined = keys.join(wanted, _KEYS[log], "left", nulls_equal=True, maintain_order="left")
        return joined["held"].is_not_null()

    def _remember(self, records: pl.DataFrame) -> None:
        self.uids = pl.concat([self.uids, records["uid"].drop_nulls()])
