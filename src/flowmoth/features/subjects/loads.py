"""The load on one target's port in one hour, minute by minute."""

import numpy as np
import polars as pl

from flowmoth.core.groups import hash_of
from flowmoth.features.rollups.rollup import HOUR
from flowmoth.features.subjects.logins import RATE
from flowmoth.features.subjects.measure import (
    DIRECTION,
    PROTO,
    ROLE,
    category,
    count,
    either,
    share,
    size,
)
from flowmoth.features.subjects.part import BUSY_SECONDS, Part
from flowmoth.features.subjects.rhythm import CALL_MEASURES, call_measures, unpack_calls
from flowmoth.features.subjects.table import CrowdTable, subject_of, with_measures

_FEWEST_CONNECTIONS, _FEWEST_PACKETS = 60, 400
_LEAST_HISTORY_MINUTES = 2
_PACKETS_JUDGED_ALONE = 5000
_SERVICE = ("target", "aim", "proto")
_LOAD = ("service_hour", "empty", "direction")
_CONNECTIONS, _ROLE = pl.col("connections"), pl.col("role")

# A UDP flood may spray its datagrams over any ports.
_AIM = pl.when((pl.col("proto") != "udp") | ~_ROLE.is_in(["other", "ephemeral", "reply"])).then(
    "port"
)
_IS_BARE = (pl.col("proto") != "tcp") | (pl.col("failed") > 0) | (pl.col("sent") == 0)
_FLOOD_PACKETS = (
    pl.when((pl.col("empty") & _IS_BARE) | (_ROLE == "ping")).then("packets").otherwise(0)
)
_PACKET_RATE = pl.col("flood_packets") / BUSY_SECONDS.clip(1)
# A popular server's many clients each retry slowly, and their rates do not add up to a flood.
_IS_A_STREAM = (pl.col("flood_packets") >= 20 * _CONNECTIONS) & (pl.col("packet_rate") >= 2)
# Each home host has an incident of its own, whose reasons must count its own packets.
_LONE_SENDER = pl.when(
    _IS_A_STREAM,
    pl.col("flood_packets") >= _PACKETS_JUDGED_ALONE,
    pl.col("direction").is_in(["outbound", "internal"]),
).then("source")
_COLUMNS = (
    *("flow", "hour", "source", "target", "port", "proto", "direction", "role", "empty", "start"),
    *("last_start", "minutes", "calls", "connections", "sent", "orig_bytes"),
)


def _aimed(flows: pl.DataFrame) -> pl.DataFrame:
    """The flows that were meant for a service, each with its `service_hour` and `subject`."""
    return (
        flows.lazy()
        .filter(~_ROLE.is_in(["broadcast", "notice", "none"]))
        .with_columns(aim=_AIM, rate=RATE, flood_packets=_FLOOD_PACKETS)
        .select(*_COLUMNS, "aim", "rate", "flood_packets", packet_rate=_PACKET_RATE)
        .with_columns(service_hour=hash_of("hour", *_SERVICE))
        .with_columns(subject_of(*_LOAD, _LONE_SENDER))
        .collect(engine="in-memory")
    )


def _at_the_peak(rows: pl.DataFrame, subjects: pl.DataFrame) -> pl.DataFrame:
    hot = pl.col("minutes") & pl.col("hot_minutes") != 0
    rows = rows.join(subjects.select("subject", "hot_minutes"), "subject")
    return rows.filter(hot | (pl.col("flood_packets") >= _FEWEST_PACKETS))


def _loads(part: Part) -> pl.DataFrame | None:
    heavy = (_CONNECTIONS.sum() >= _FEWEST_CONNECTIONS) | (
        pl.col("flood_packets").max() >= _FEWEST_PACKETS
    )
    rows = _aimed(part.flows).filter(heavy.over("service_hour"))
    before = _hour_before(rows, part)
    if rows.is_empty():
        return None
    subjects = rows.group_by("subject").agg(
        pl.col("service_hour", "hour", "empty", "direction", *_SERVICE).first(),
        pl.col("connections", "sent").sum(),
        role=_ROLE.filter(_CONNECTIONS.max() == _CONNECTIONS).min(),
        span=pl.col("last_start").max() - pl.col("start").min(),
        sources=pl.col("source").n_unique(),
        ports=pl.col("port").n_unique(),
        source_minute=pl.col("rate").max(),
        packets=pl.col("flood_packets").sum(),
        packet_rate=pl.col("packet_rate").filter(_IS_A_STREAM).sum(),
        sized=pl.col("orig_bytes").count() > 0,
    )
    subjects = subjects.with_columns(pl.col("packet_rate").sum().over(_LOAD))
    subjects = _with_curves(
        subjects.join(before, ["hour", *_SERVICE], "left", nulls_equal=True), rows, part
    )
    subjects = subjects.filter(
        (pl.col("peak_minute") >= _FEWEST_CONNECTIONS) | (pl.col("packet_rate") > 0)
    )
    leaders = _at_the_peak(rows, subjects).filter(
        pl.col("rate") >= pl.col("rate").max().over("subject") / 2, _CONNECTIONS > 1
    )
    return with_measures(subjects, call_measures(unpack_calls(leaders))).with_columns(
        outcome=either(pl.col("empty"), "failed or empty", "served"),
        per_second=_CONNECTIONS / pl.col("span").clip(1),
        sent_each=pl.when("sized").then(pl.col("sent") / _CONNECTIONS),
    )


def _hour_before(rows: pl.DataFrame, part: Part) -> pl.DataFrame:
    """Each service's connections in the hour `before`, which an earlier part may have held."""
    totals = rows.group_by(pl.col("hour") + 1, *_SERVICE).agg(before=_CONNECTIONS.sum())
    known = pl.concat([part.earlier.get("loads", totals.clear()), totals])
    known = known.group_by("hour", *_SERVICE).sum()  # a huge target's hour comes in pieces
    part.earlier["loads"] = known.filter(pl.col("hour") >= pl.col("hour").max() - 1)
    return known


def _with_curves(subjects: pl.DataFrame, rows: pl.DataFrame, part: Part) -> pl.DataFrame:
    """The measures that come from connections by the minute."""
    places = rows["subject"].replace_strict(subjects["subject"], range(subjects.height)).to_numpy()
    bits = np.unpackbits(rows["minutes"].to_numpy().astype("<i8").view(np.uint8), bitorder="little")
    row, minute = np.divmod(np.flatnonzero(bits), 64)
    rates = rows["rate"].round(0).to_numpy()[row]
    own = np.bincount(places[row] * 64 + minute, rates, subjects.height * 64).reshape(-1, 64)
    services = subjects["service_hour"].rank("dense").to_numpy() - 1
    whole = np.zeros((services.max() + 1, 64))
    np.add.at(whole, services, own)
    whole, peak = whole[services], own.max(axis=1, keepdims=True)

    # A flood that begins within a minute has already raised that one, so it is left out.
    earlier = np.pad(whole.cumsum(axis=1), ((0, 0), (2, 0)))[:, :64]
    earlier += subjects["before"].fill_null(0).to_numpy()[:, None]
    watched = (subjects["hour"].to_numpy()[:, None] * float(HOUR) - part.census.since) / 60
    watched = np.minimum(watched, 60) + np.arange(64) - 1
    surge = own / (1 + earlier / np.maximum(watched, 1))
    surge[(watched < _LEAST_HISTORY_MINUTES) | (own < peak / 2)] = 1

    hot = own >= np.maximum(peak / 5, 1)
    hot |= np.roll(hot, 1, axis=1) | np.roll(hot, -1, axis=1)
    at_peak = np.take_along_axis(whole, own.argmax(axis=1)[:, None], axis=1)
    brief = pl.when(pl.col("span") <= 60).then(_CONNECTIONS)
    return subjects.with_columns(
        peak_minute=pl.coalesce(brief, pl.Series(peak[:, 0])),
        load_share=(peak / np.maximum(at_peak, 1))[:, 0],
        surge=surge.max(axis=1),
        hot_minutes=np.packbits(hot, axis=1, bitorder="little").view("<i8")[:, 0],
    )


LOADS = CrowdTable(
    "loads",
    "One hour's connections to a target's port, the served apart from the failed or empty, from "
    "60 in a minute or hundreds of unanswered packets on. High UDP ports count as one. A home "
    "host's stream of 5,000 packets or more has a row of its own.",
    (
        *(DIRECTION, ROLE, PROTO),
        category("outcome", "the outcome", "failed or empty", "served"),
        count("connections", "the number of connections", "connections"),
        count("peak_minute", "the busiest minute's load", "connections"),
        count("source_minute", "one source's load in a minute", "connections"),
        count("per_second", "the average load in a second", "connections"),
        count("surge", "a busy minute over the earlier rate", "times"),
        share("load_share", "their share of the port's busiest minute"),
        count("sources", "the number of sources", "sources"),
        count("ports", "the number of ports", "ports"),
        count("packets", "the number of unanswered packets or pings", "packets"),
        count("packet_rate", "all sources' unanswered packets or pings in a second", "packets"),
        size("sent_each", "the data sent in an average connection"),
        *CALL_MEASURES,
    ),
    _loads,
    lambda flows, subjects: _at_the_peak(_aimed(flows), subjects),
)
