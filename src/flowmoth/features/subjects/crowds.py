"""Many sources at one target in one hour, each of which does too little to stand out."""

import polars as pl

from flowmoth.features.connection import is_stray
from flowmoth.features.subjects.logins import IS_LOGIN
from flowmoth.features.subjects.measure import DIRECTION, ROLE, count, seconds, size
from flowmoth.features.subjects.part import Part
from flowmoth.features.subjects.table import CrowdTable, subject_of

_FEWEST_SOURCES = 8
_CONNECTIONS, _PROBE = pl.col("connections"), pl.col("probe")
_SOURCE = pl.col("source").hash()


def _failures(flows: pl.DataFrame, *_: pl.DataFrame) -> pl.DataFrame:
    rows = flows.select("flow", "hour", "source", "target", "port", "direction", "role", "probe")
    is_aimed = ~flows["role"].is_in(["broadcast", "notice", "none"])
    rows = rows.filter((flows["failed"] > 0) & is_aimed)
    return rows.with_columns(subject_of("hour", "target", "direction"))


def _probed_hosts(part: Part) -> pl.DataFrame:
    rows = _failures(part.flows).with_columns(_SOURCE, stray=is_stray(_PROBE, pl.col("role")))
    subjects = rows.group_by("subject").agg(
        pl.col("target", "direction").first(),
        failing=pl.col("source").n_unique(),
        sources=pl.col("source").filter("stray").n_unique(),
        ports=pl.col("port").filter(_PROBE).n_unique(),
    )
    return subjects.filter(pl.col("failing") >= _FEWEST_SOURCES)


def _sessions(flows: pl.DataFrame, *_: pl.DataFrame) -> pl.DataFrame:
    return flows.filter(IS_LOGIN).with_columns(subject_of("hour", "target", "port", "direction"))


def _login_ports(part: Part) -> pl.DataFrame:
    subjects = (
        _sessions(part.flows)
        .group_by("subject")
        .agg(
            pl.col("target", "direction", "role").min(),
            sources=_SOURCE.n_unique(),
            call_sent=(pl.col("sent") / _CONNECTIONS).median(),
            most_received=(pl.col("received") / _CONNECTIONS).quantile(0.9),
            longest=pl.col("longest").quantile(0.9),
        )
    )
    return subjects.filter(pl.col("sources") >= _FEWEST_SOURCES)


PROBED_HOSTS = CrowdTable(
    "probed_hosts",
    "One hour's failed connections to a target, from eight sources on.",
    (
        DIRECTION,
        count("sources", "the number of sources that probed other than everyday ports", "sources"),
        count("ports", "the number of ports probed", "ports"),
    ),
    _probed_hosts,
    _failures,
)
LOGIN_PORTS = CrowdTable(
    "login_ports",
    "One hour's sessions on a target's login port, from eight sources on.",
    (
        *(DIRECTION, ROLE),
        count("sources", "the number of sources", "sources"),
        size("call_sent", "the data sent by a typical session"),
        size("most_received", "the data within which nine in ten sources' sessions stay"),
        seconds("longest", "the time within which nine in ten sources' sessions end"),
    ),
    _login_ports,
    _sessions,
)
