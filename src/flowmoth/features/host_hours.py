"""Host hours: what each home host began in each hour, as a few amounts that only grow."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from flowmoth.core.site import Site
from flowmoth.features.connection import UNAIMED_ROLES
from flowmoth.features.rollups.rollup import HOUR
from flowmoth.features.subjects.part import Part
from flowmoth.features.subjects.peers import PROXY_PORTS

HOST_HOUR = ("source", "hour")

_ROLE, _TARGET, _PORT = pl.col("role"), pl.col("target"), pl.col("port")
_AIMED = ~_ROLE.is_in(UNAIMED_ROLES)
_INSIDE, _OUTSIDE = pl.col("inside") & ~pl.col("broadcast"), ~pl.col("inside")
_ACKNOWLEDGEMENTS = 0.05
"""The share of a download that flows back, where a source counts headers or QUIC is used."""
_TO_ADMINISTER = _ROLE.is_in(["encrypted login", "plain login", "file sharing", "database"])

MOST_PORT_CODE = 2 * 65536 - 1
_PORT_CODE = pl.when(_AIMED, ~_ROLE.is_in(["web", "ping"]), _PORT.is_between(0, 65535)).then(
    pl.when(_ROLE == "ephemeral").then(0).otherwise(_PORT) + 65536 * (pl.col("proto") == "udp")
)
"""A port with its transport. Ephemeral ports are one, and the web's are new to no host."""


class HourMeasure(NamedTuple):
    name: str
    description: str
    unit: str
    value: pl.Expr
    """What a row of a rollup adds, or null."""
    distinct: bool = False
    """Whether the values are counted, and not summed."""
    log: str = "conn"

    @property
    def total(self) -> pl.Expr:
        total = self.value.drop_nulls().n_unique() if self.distinct else self.value.sum()
        return total.cast(pl.Float32).alias(self.name)


def _data(where: pl.Expr, way: str, back: str) -> pl.Expr:
    """A connection of many hours counts with one hour's share."""
    net = (pl.col(way) - _ACKNOWLEDGEMENTS * pl.col(back)).clip(0)
    return pl.when(where).then((net / (pl.col("longest") / HOUR).clip(1)).round())


def _size(name: str, description: str, value: pl.Expr) -> HourMeasure:
    return HourMeasure(name, description, "bytes", value)


def _distinct(name: str, unit: str, description: str, where: pl.Expr, of: str) -> HourMeasure:
    return HourMeasure(name, description, unit, pl.when(where).then(of), distinct=True)


_MEASURES = (
    # Theft, and the staging and collection before it.
    _size("sent_out", "data sent out of the network", _data(_OUTSIDE, "sent", "received")),
    _size("sent_home", "data sent to home hosts", _data(_INSIDE, "sent", "received")),
    _size("fetched_home", "data fetched from home hosts", _data(_INSIDE, "received", "sent")),
    # Tools being brought in.
    _size("fetched_out", "data fetched from outside", _data(_OUTSIDE, "received", "sent")),
    # Discovery and lateral movement.
    _distinct("home_targets", "hosts", "home hosts called", _INSIDE & _AIMED, "target"),
    _distinct(
        *("login_targets", "hosts", "home hosts called for logins, files or databases"),
        *(_INSIDE & _TO_ADMINISTER, "target"),
    ),
    _distinct("new_ports", "ports", "new ports called", pl.col("new_port"), "port_code"),
    # A host that has become a relay or a bot, or that looks for its controller.
    _distinct("peers", "hosts", "outside hosts called", _OUTSIDE & _AIMED, "target"),
    HourMeasure("connections", "connections", "connections", pl.when(_AIMED).then("connections")),
    HourMeasure("failures", "failed connections", "connections", pl.when(_AIMED).then("failed")),
    HourMeasure("names", "names looked up", "names", pl.col("name"), distinct=True, log="dns"),
)
HOUR_MEASURES = {measure.name: measure for measure in _MEASURES}
"""Stored baselines name these, so never rename one."""


class Activity(NamedTuple):
    """The rows of the rollups that home hosts began."""

    conn: pl.DataFrame
    dns: pl.DataFrame

    def of(self, measure: HourMeasure) -> pl.DataFrame:
        return self.dns if measure.log == "dns" else self.conn

    def with_new_ports(self, is_new: pl.Expr) -> "Activity":
        return self._replace(conn=self.conn.with_columns(new_port=is_new))

    def hours(self, names: Sequence[str]) -> pl.DataFrame:
        """These measures of each `source` and `hour`, in that order. Needs `with_new_ports`."""
        conn, dns = (
            rows.group_by(HOST_HOUR).agg(one.total for one in _MEASURES if one.log == log)
            for log, rows in self._asdict().items()
        )
        both = conn.join(dns, HOST_HOUR, "full", coalesce=True)
        return both.select(*HOST_HOUR, pl.col(names).fill_null(0)).sort(HOST_HOUR)


_FLOW = (*HOST_HOUR, "target", "port", "proto", "claimed", "empty", "bulk")
_LOOKUP = (*HOST_HOUR, "target", "query")


def activity(part: Part, home: Site, named: pl.DataFrame) -> Activity:
    """What home hosts did, without the rows that the `named` evidence holds.

    `home` is the baseline's, so that a host's hours are measured as its past was. A host that only
    the part's own site calls home is measured by that site.
    """

    def at_home(rows: pl.DataFrame, end: str, site: Site = home) -> pl.Series:
        return site.networks.holds_text(rows[end])

    flows, lookups = part.flows, part.rollup("lookups").with_columns(query="name")
    flows = flows.with_columns(native=at_home(flows, "source"), near=at_home(flows, "target"))
    near = pl.col("near") | pl.col("broadcast") | (~pl.col("native") & pl.col("target_home"))
    flows = flows.filter(pl.col("native") | pl.col("source_home")).with_columns(
        inside=near
        & ~pl.col("proxied").fill_null(False)
        & ~_PORT.is_in(PROXY_PORTS).fill_null(False),
        port_code=_PORT_CODE.cast(pl.Int32),
    )
    lookups = lookups.filter(
        at_home(lookups, "source") | at_home(lookups, "source", part.census.site)
    )
    return Activity(
        flows.join(named.filter(log="conn").select(_FLOW), _FLOW, "anti", nulls_equal=True),
        lookups.join(named.filter(log="dns").select(_LOOKUP), _LOOKUP, "anti"),
    )
