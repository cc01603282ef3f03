"""Alerts as the grouper takes them, with the connections that led up to them."""

from typing import NamedTuple

import numpy as np
import polars as pl

from flowmoth.core.events import END_TIME
from flowmoth.core.schema import CONNECTION_SCHEMA
from flowmoth.features.connection import SERVICE_PORT
from flowmoth.incidents import incident

CONNECTION_FIELDS = [name for name in CONNECTION_SCHEMA if name not in ("label", "family")]

ALERT_SCHEMA = pl.Schema(
    {
        "time": pl.Float64,  # when it became an alert; never falls from one row to the next
        "row": pl.Int64,  # the connection's place in its stream, from 0
        "family": pl.String,
        "confidence": pl.Float64,  # from 0 to 1; null for a lead-in, which only a later alert shows
        "was_unusual": pl.Boolean,  # a lead-in that has already been an alert of family UNUSUAL
        "true_family": pl.String,  # what the input's labels say
        "failed": pl.Boolean,
    }
)
"""One alert. A further column, the struct `features`, holds whatever explains it."""
ALERT_SCHEMA.update({name: CONNECTION_SCHEMA[name] for name in CONNECTION_FIELDS})

LEAD_IN_SECONDS = 3600.0
MAX_LEAD_IN_ROWS = 250_000
"""How many connections before an alert are searched for its lead-in."""

_SOURCE, _TARGET = pl.col("id.orig_h").hash(1), pl.col("id.resp_h").hash(2)
_PORT = SERVICE_PORT.hash(3) ^ pl.col("proto").hash(4)
_KEYS = {
    "target": _TARGET,
    "pair": _SOURCE ^ _TARGET,
    "source_port": _SOURCE ^ _PORT,
    "triple": _SOURCE ^ _TARGET ^ _PORT,
}


class _Claim(NamedTuple):
    """Which earlier connections belong to an alert of a family."""

    family: str
    key: str
    seconds: float
    which: pl.Expr


_EMPTY, _BROADCAST, _ANY = pl.col("empty"), pl.col("broadcast"), pl.lit(True)
_CLAIMS = (
    _Claim(incident.PORT_SCAN, "pair", LEAD_IN_SECONDS, _EMPTY & (pl.col("proto") != "icmp")),
    _Claim(incident.HOST_SWEEP, "source_port", LEAD_IN_SECONDS, _EMPTY | pl.col("ping")),
    _Claim(incident.FLOOD, "target", 60.0, _EMPTY),
    _Claim(incident.FLOOD, "triple", 60.0, _ANY),
    _Claim(incident.PASSWORD_GUESSING, "triple", LEAD_IN_SECONDS, _ANY),
    _Claim(incident.BEACON, "triple", LEAD_IN_SECONDS, _ANY),
    _Claim(incident.BACKGROUND_SCAN, "target", LEAD_IN_SECONDS, pl.col("failed") & ~_BROADCAST),
)


class AlertStream:
    """Turns verdicts into alerts.

    A scan's first probes look harmless, yet its incident must count them and start with them. So
    recent connections are kept, and each is given out just before the first alert that claims it.
    """

    def __init__(self) -> None:
        self._clock = -np.inf
        self._next_row = 0
        self._recent: pl.DataFrame | None = None

    def push(
        self, connections: pl.DataFrame, features: pl.DataFrame, verdicts: pl.DataFrame
    ) -> pl.DataFrame:
        """The alerts among these connections, of which there must be at least one.

        `verdicts` has `family` (null for no alert), `confidence`, and `named`: whether a built-in
        rule gave the family. `features` has at least `failed`, `empty` and `port_role`.
        """
        rows = self._rows(connections, features, verdicts)
        recent = self._remember(rows.filter(~pl.col("named")))
        raised = rows["family"].is_not_null()
        alerts = rows.filter(raised).with_columns(
            features=features.filter(raised).to_struct(), cause="row"
        )
        lead_ins = _claimed(recent, alerts.filter("named"))
        if lead_ins is not None:
            recent = recent.filter(~pl.col("row").is_in(lead_ins["row"].implode()))
            alerts = pl.concat([alerts, lead_ins], how="diagonal").sort("cause", "row")
        stale = max(
            recent["time"].search_sorted(self._clock - LEAD_IN_SECONDS),
            recent["row"].search_sorted(self._next_row - MAX_LEAD_IN_ROWS),
        )
        self._recent = recent[stale:]
        return alerts.select(*ALERT_SCHEMA, "features")

    def advance(self, now: float) -> None:
        self._clock = max(self._clock, now)

    def _rows(
        self, connections: pl.DataFrame, features: pl.DataFrame, verdicts: pl.DataFrame
    ) -> pl.DataFrame:
        ends = connections.select(END_TIME).to_series().to_numpy()
        times = np.fmax.accumulate(np.fmax(ends, self._clock))
        first, self._next_row = self._next_row, self._next_row + len(times)
        self._clock = times[-1]
        return connections.select(
            *CONNECTION_FIELDS,
            *verdicts,
            **_KEYS,
            true_family="family",
            time=times,
            row=np.arange(first, self._next_row),
            was_unusual=False,
            failed=features["failed"].cast(pl.Boolean).fill_null(False),
            empty=features["empty"].cast(pl.Boolean).fill_null(False),
            ping=features["port_role"] == "ping",
            broadcast=features["port_role"].eq_missing("broadcast"),
        )

    def _remember(self, rows: pl.DataFrame) -> pl.DataFrame:
        recent = rows if self._recent is None else pl.concat([self._recent, rows])
        # Live input comes in many small pieces.
        return recent.rechunk() if recent.n_chunks() > 32 else recent


def _claimed(recent: pl.DataFrame, alerts: pl.DataFrame) -> pl.DataFrame | None:
    """The recent rows that these alerts claim, each with the first such alert as its `cause`."""
    found = []
    for claim in _CLAIMS:
        causes = alerts.filter(family=claim.family).select(
            claim.key, "cause", cause_time="time", cause_family="family"
        )
        if causes.is_empty():
            continue
        related = recent.filter(pl.col(claim.key).is_in(causes[claim.key].unique().implode()))
        joined = related.filter(claim.which).join_asof(
            causes,
            left_on="row",
            right_on="cause",
            by=claim.key,
            strategy="forward",
            check_sortedness=False,
        )
        found.append(
            joined.filter(
                pl.col("time") > pl.col("cause_time") - claim.seconds,
                pl.col("row") >= pl.col("cause") - MAX_LEAD_IN_ROWS,
            )
        )
    if not any(part.height for part in found):
        return None
    return (
        pl.concat(found)
        .sort("cause")
        .unique("row", keep="first")
        .with_columns(
            time="cause_time",
            family="cause_family",
            confidence=pl.lit(None, pl.Float64),
            was_unusual=pl.col("family").is_not_null(),
        )
    )
