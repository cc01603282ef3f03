"""Mail that a host sends out by itself."""

import polars as pl

from flowmoth.features.rollups.rollup import HOUR
from flowmoth.features.subjects.census import DNS_PORT, MAIL_PORTS, Census
from flowmoth.features.subjects.measure import DIRECTION, category, count, either, seconds, share
from flowmoth.features.subjects.part import Part
from flowmoth.features.subjects.table import (
    Subjects,
    Table,
    episodes,
    in_groups_with,
    peak,
    with_measures,
)

MAIL_ROLE = category("mail_role", "the host", "a mail server", "no mail server")
_IS_MAIL = pl.col("port").is_in(MAIL_PORTS) & (pl.col("proto") == "tcp")
_CONNECTIONS = pl.col("connections")


def mail_role(census: Census) -> pl.Expr:
    """`MAIL_ROLE` of the `source`: a mail server also accepts mail."""
    accepts = pl.col("source").is_in(census.serving(*MAIL_PORTS))
    return either(accepts, "a mail server", "no mail server").alias("mail_role")


def _senders(part: Part) -> Subjects | None:
    rows = part.flows.filter(_IS_MAIL, ~pl.col("target_home"))
    rows = in_groups_with(rows, ["source"], 5, "target")
    if rows.is_empty():
        return None
    rows = episodes(rows, ["source"], 6 * HOUR)
    servers = rows.group_by("subject", "target").agg(pl.col("start").min())
    subjects = rows.group_by("subject").agg(
        pl.col("source", "direction").first(),
        answered=1 - pl.col("failed").sum() / _CONNECTIONS.sum(),
        quiet_before=pl.col("start").min() - part.census.since,
    )
    work = part.flows.filter(pl.col("port") != DNS_PORT).group_by("source")
    shares = work.agg(mail_share=_CONNECTIONS.filter(_IS_MAIL).sum() / _CONNECTIONS.sum())
    subjects = with_measures(subjects, peak(servers, HOUR, "servers_hour")).join(shares, "source")
    return Subjects(subjects.with_columns(mail_role(part.census)), rows)


MAIL_SENDERS = Table(
    "mail_senders",
    "A host's mail to five or more outside servers, until a pause of six hours.",
    (
        *(DIRECTION, MAIL_ROLE),
        count("servers_hour", "the most new mail servers in an hour", "servers"),
        share("answered", "the share of connections that were answered"),
        share("mail_share", "the share of mail among the host's connections, DNS apart"),
        seconds("quiet_before", "the time from the traffic's start to the first mail"),
    ),
    _senders,
)
