"""Many sources at one target in one hour, each of which does too little to stand out."""

import polars as pl

from flowmoth.features.subjects.logins import IS_LOGIN
from flowmoth.features.subjects.part import Part
from flowmoth.features.subjects.probes import IS_PROBE
from flowmoth.features.subjects.table import (
    DIRECTION,
    ROLE,
    Subjects,
    Table,
    count,
    in_groups_with,
    seconds,
    size,
)

_FEWEST_SOURCES = 8
_SOURCES, _CONNECTIONS = pl.col("source").n_unique(), pl.col("connections")
# A busy server's own clients fail on its everyday ports all the time.
_STRAY = IS_PROBE & ~pl.col("role").is_in(
    ["web", "mail", "housekeeping", "one way", "peer to peer"]
)


def _probed_hosts(part: Part) -> Subjects | None:
    rows = part.flows.filter(
        pl.col("failed") > 0, ~pl.col("role").is_in(["broadcast", "notice", "none"])
    )
    rows = in_groups_with(rows, ("hour", "target", "direction"), _FEWEST_SOURCES, "source")
    if rows.is_empty():
        return None
    subjects = rows.group_by("subject").agg(
        pl.col("direction").first(),
        sources=pl.col("source").filter(_STRAY).n_unique(),
        ports=pl.col("port").filter(IS_PROBE).n_unique(),
    )
    return Subjects(subjects, rows)


def _login_ports(part: Part) -> Subjects | None:
    key = ("hour", "target", "port", "direction")
    rows = in_groups_with(part.flows.filter(IS_LOGIN), key, _FEWEST_SOURCES, "source")
    if rows.is_empty():
        return None
    subjects = rows.group_by("subject").agg(
        pl.col("direction", "role").min(),
        sources=_SOURCES,
        call_sent=(pl.col("sent") / _CONNECTIONS).median(),
        most_received=(pl.col("received") / _CONNECTIONS).quantile(0.9),
        longest=pl.col("longest").quantile(0.9),
    )
    return Subjects(subjects, rows)


PROBED_HOSTS = Table(
    "probed_hosts",
    "One hour's failed connections to a target, from eight sources on.",
    (
        DIRECTION,
        count("sources", "the number of sources that probed other than everyday ports", "sources"),
        count("ports", "the number of ports probed", "ports"),
    ),
    _probed_hosts,
    by_hour=True,
)
LOGIN_PORTS = Table(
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
    by_hour=True,
)
