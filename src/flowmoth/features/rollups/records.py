"""Rolling up events: each record becomes a row of one, and those are merged."""

import polars as pl

from flowmoth.core.events import END_TIME, Events
from flowmoth.core.schema import NORMAL
from flowmoth.features.connection import FAILED, SERVICE_PORT, WEB_PORTS, is_empty
from flowmoth.features.names.answers import ADDRESSES
from flowmoth.features.rollups import tables
from flowmoth.features.rollups.calls import packed_call
from flowmoth.features.rollups.rollup import HOUR_OF_TS, MILLISECOND_OF_TS, Rollup
from flowmoth.features.rollups.tables import Rollups

_LARGEST_PACKET = 65535
_MOST_BYTES = 1 << 42  # so that sums fit 64 bits
_NO_AMOUNT = pl.lit(None, pl.Float64)
_TS = pl.col("ts")
_MINUTE_BITS = pl.Series([1 << minute for minute in range(61)])

RECORD_KEY = {
    "hour": HOUR_OF_TS,
    "source": pl.col("id.orig_h"),
    "target": pl.col("id.resp_h"),
    "port": SERVICE_PORT,
    "proto": pl.col("proto"),
}
"""What ties a record to its row of a rollup, and so to the findings about it."""
_SENT = pl.col("orig_bytes")
FLOW_KINDS = {
    "empty": is_empty(FAILED, pl.col("id.resp_p").is_in(WEB_PORTS)).fill_null(False),
    "bulk": ((_SENT >= 100_000) & (2 * pl.col("resp_bytes") < _SENT)).fill_null(False),
}
"""The rest of a connection's key, beside the name that it claimed."""

_OF_ANY_RECORD = RECORD_KEY | {
    "start": _TS,
    "last_start": _TS,
    "end": _TS,
    "minutes": pl.lit(_MINUTE_BITS).gather(MILLISECOND_OF_TS // 60_000),
    "connections": pl.lit(1),
}


def _bytes(side: str) -> pl.Expr:
    """Zeek counts by sequence numbers, so one stray packet can claim gigabytes. The other side's
    packets count too: its acknowledgements show data that the sensor missed.
    """
    size, packets = pl.col(f"{side}_bytes"), pl.col("orig_pkts") + pl.col("resp_pkts")
    most = pl.when(packets > 0).then(packets.clip(0, _MOST_BYTES) * _LARGEST_PACKET)
    return size.clip(0, most.fill_null(_MOST_BYTES).clip(0, _MOST_BYTES))


_FAILED = pl.col("failed")
_OF_A_CONNECTION = {
    "end": END_TIME,
    **FLOW_KINDS,
    "refused": _FAILED & pl.col("conn_state").is_in(["REJ", "RSTR", "RSTRH"]),
    "packets": pl.col("orig_pkts").clip(0, _MOST_BYTES),
    "attacks": pl.col("family") != NORMAL,
    "normals": pl.col("family") == NORMAL,
    "longest": pl.col("duration").fill_null(0.0),
    "calls": packed_call(MILLISECOND_OF_TS, *map(pl.col, ("sent", "received", "duration"))),
    "family": pl.col("verdict"),
    "opened": (_TS * 1000).cast(pl.Int64) * 65536 + pl.col("id.orig_p").fill_null(0),
}

_TYPE = pl.col("qtype_name")
_OF_A_LOOKUP = {
    "name": pl.col("query"),
    "addresses": ADDRESSES,
    "nxdomain": pl.col("rcode_name").eq_missing("NXDOMAIN"),
    "data_queries": _TYPE.is_in(["TXT", "NULL", "KEY", "MX", "CNAME"]),
    "calls": packed_call(
        MILLISECOND_OF_TS, pl.col("query").str.len_bytes(), _NO_AMOUNT, _NO_AMOUNT
    ),
}

_SUCCESS, _ATTEMPTS = pl.col("auth_success"), pl.col("auth_attempts")
_OF_A_LOGIN = {
    "attempts": _ATTEMPTS,
    "failures": ~_SUCCESS | (_SUCCESS.is_null() & (_ATTEMPTS > 0)),
    "successes": _SUCCESS,
    "last_success": pl.when(_SUCCESS).then(_TS),
}


def roll_up(events: Events) -> Rollups:
    """The rollups of one step of a stream, as `ClaimMatcher.named` gives it."""
    connections = ((tables.FLOWS, events.conn), (tables.OPEN_FLOWS, events.open_conn))
    rollups = {one.name: roll_up_connections(one, rows) for one, rows in connections if rows.height}
    for table, rows, columns in (
        (tables.LOOKUPS, events.dns.filter(pl.col("query") != ""), _OF_A_LOOKUP),
        (tables.LOGINS, events.ssh, _OF_A_LOGIN),
        (tables.SIGNATURES, events.alert, {"priority": pl.col("severity")}),
    ):
        if rows.height:
            rollups[table.name] = table.merge(_rows_of_one(table, rows.lazy(), columns))
    return rollups


def roll_up_connections(table: Rollup, connections: pl.DataFrame) -> pl.DataFrame:
    """They have `claimed`, `proxied` and whatever else the table needs beyond their record."""
    judged = (
        connections.rechunk()
        .lazy()
        .with_columns(failed=FAILED, sent=_bytes("orig"), received=_bytes("resp"))
    )
    return table.merge(_rows_of_one(table, judged, _OF_A_CONNECTION))


def _rows_of_one(table: Rollup, records: pl.LazyFrame, own: dict[str, pl.Expr]) -> pl.DataFrame:
    def column(name: str) -> pl.Expr:
        values = (_OF_ANY_RECORD | own).get(name, pl.col(name)).alias(name)
        values = values if name == "calls" else values.cast(table.schema[name])
        return values.fill_null(0) if table.schema[name] == pl.Int64 and name in counts else values

    counts = {*table.sums, *table.maxima}
    return records.select(map(column, table.schema)).collect(engine="in-memory")
