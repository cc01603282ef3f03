"""Look-ups: many names under one domain, and many domains that do not exist."""

import polars as pl

from flowmoth.core.addresses import is_address
from flowmoth.core.groups import hash_of
from flowmoth.features.names import known
from flowmoth.features.names.domains import LOCAL, WELL_KNOWN
from flowmoth.features.rollups.rollup import HOUR
from flowmoth.features.subjects.mail import MAIL_ROLE, mail_role
from flowmoth.features.subjects.measure import DIRECTION, count, share, text
from flowmoth.features.subjects.part import IS_VISIT, Part
from flowmoth.features.subjects.peers import BARE, PEER_MEASURES, with_standing
from flowmoth.features.subjects.table import (
    Subjects,
    Table,
    episodes,
    in_groups_with,
    peak,
    with_measures,
)

_PAUSE = 6 * HOUR
_SERVERS_OF_A_RESOLVER = 20
_FEWEST_NAMES, _FEWEST_DOMAINS = 8, 4
_QUERY, _CONNECTIONS, _SUBDOMAIN = pl.col("query"), pl.col("connections"), pl.col("subdomain")

_IS_REVERSED_ADDRESS = _SUBDOMAIN.str.contains(r"^(\d{1,3}\.){3}\d{1,3}(\.|$)|^([0-9a-f]\.){16}")
# Service records, and names to which a resolver has added its search suffix.
_IS_DIRECTORY_WORK = _SUBDOMAIN.str.contains(
    r"^_|\._(tcp|udp|msdcs|sites)\b|^(wpad|isatap)\b|\.(com|net|org|edu|gov|io|local|arpa)(\.[a-z-]+)?$"
)


def _domains(part: Part) -> Subjects | None:
    reverse = _QUERY.str.ends_with(".arpa")
    rows = _with_direct_peers(part).filter(~reverse, pl.col("domain") != _QUERY)
    rows = in_groups_with(rows, ("source", "domain"), _FEWEST_NAMES, "query")
    if rows.is_empty():
        return None
    rows = episodes(rows, ("source", "domain"), _PAUSE)
    names = rows.group_by("subject", "query").agg(
        pl.col("source", "domain").first(),
        pl.col("direction", "reputation").min(),
        pl.col("connections", "data_queries").sum(),
        pl.col("nxdomain").all(),
    )
    asked_alone = _SUBDOMAIN.is_in(part.lookups["query"].unique().implode())
    names = names.with_columns(
        subdomain=_QUERY.str.strip_suffix(pl.format(".{}", "domain"))
    ).with_columns(directory_work=_IS_DIRECTORY_WORK | asked_alone)
    subjects = (
        _with_visits(names, part)
        .group_by("subject")
        .agg(
            pl.col("direction", "reputation").min(),
            pl.col("visited").mean(),
            peer=pl.col("domain").first(),
            names=pl.len(),
            characters=_SUBDOMAIN.str.len_chars().sum(),
            repeats=_CONNECTIONS.median(),
            data_queries=pl.col("data_queries").sum() / _CONNECTIONS.sum(),
            missing=pl.col("nxdomain").mean(),
            reversed_addresses=_IS_REVERSED_ADDRESS.mean(),
            directory_work=pl.col("directory_work").mean(),
        )
        .with_columns(name_length=pl.col("characters") / pl.col("names"))
    )
    return Subjects(
        with_standing(subjects, part.census),
        rows.with_columns(name=pl.when(~is_address(pl.col("domain"))).then("domain")),
    )


def _with_direct_peers(part: Part) -> pl.DataFrame:
    """A client that asks a stranger directly can put any domain after its data, or none. The
    server is then the peer. Only a resolver has reason to ask many servers.
    """
    rows, target = part.lookups, pl.col("target")
    direct = ~pl.col("target_home") & ~target.is_in(part.census.resolvers.implode())
    direct &= pl.col("reputation").is_in([LOCAL, WELL_KNOWN]) & pl.col("source_home")
    servers = (
        rows.filter(direct)
        .group_by("target")
        .agg(_QUERY.n_unique())
        .filter(_QUERY >= _FEWEST_NAMES)["target"]
    )
    if servers.is_empty():
        return rows
    strangers = servers.filter(~known.public_resolvers().holds_text(servers))
    direct &= target.is_in(strangers.implode()) & (
        target.n_unique().over("source") < _SERVERS_OF_A_RESOLVER
    )
    own = {
        "domain": target,
        "peer": target,
        "reputation": pl.lit(BARE),
        "direction": pl.lit("outbound"),
    }
    return rows.with_columns(
        pl.when(direct).then(value).otherwise(name).alias(name) for name, value in own.items()
    )


def _with_visits(names: pl.DataFrame, part: Part) -> pl.DataFrame:
    """Whether the host then connected to an address that the name gave: so it was an address."""
    reached = part.flows.select(pl.col("source").filter(IS_VISIT))
    visits = part.followed_answers.select("source", query="name")
    claims = part.flows.select("source", query="claimed").drop_nulls()
    pair = hash_of("source", "query")
    visited = pair.is_in(pl.concat([visits, claims]).select(pair).to_series().implode())
    known = pl.col("source").is_in(reached["source"].unique().implode())
    return names.with_columns(visited=pl.when(known).then(visited))


def _missing_domains(part: Part) -> Subjects | None:
    strange = part.lookups.filter(~pl.col("reputation").is_in([LOCAL, WELL_KNOWN]))
    rows = strange.filter(pl.col("nxdomain").all().over("source", "domain"))
    rows = in_groups_with(rows, ["source"], _FEWEST_DOMAINS, "domain")
    if rows.is_empty():
        return None
    rows = episodes(rows, ["source"], _PAUSE)
    domains = rows.group_by("subject", "domain").agg(pl.col("start").min())
    asked = strange.join(rows.select("subject", "source", "hour").unique(), ["source", "hour"])
    subjects = with_measures(
        rows.group_by("subject").agg(
            pl.col("source").first(), pl.col("direction").min(), domains=pl.col("domain").n_unique()
        ),
        peak(domains, HOUR, "domains_hour"),
        asked.group_by("subject").agg(asked=pl.col("domain").n_unique()),
    ).with_columns(mail_role(part.census), missing=pl.col("domains") / pl.col("asked"))
    return Subjects(subjects, rows.with_columns(name="domain"))


DOMAINS = Table(
    "domains",
    "A host's look-ups of eight or more names under one domain, until a pause of six hours.",
    (
        *(DIRECTION, text("peer", "the registered domain"), *PEER_MEASURES),
        count("names", "the number of distinct names", "names"),
        count("characters", "the length of all their subdomains", "characters"),
        count("name_length", "the length of an average subdomain", "characters"),
        count("repeats", "the typical number of look-ups of each name", "look-ups"),
        share("visited", "the share of names to which the host then connected"),
        share("missing", "the share of names that do not exist"),
        share("data_queries", "the share of queries for TXT, NULL, KEY, MX or CNAME records"),
        share("reversed_addresses", "the share of names that start with an address"),
        share("directory_work", "the share of service records and names with a search suffix"),
    ),
    _domains,
)
MISSING_DOMAINS = Table(
    "missing_domains",
    "A host's look-ups of four or more registered domains that do not exist, until a pause of six "
    "hours.",
    (
        *(DIRECTION, MAIL_ROLE),
        count("domains", "the number of domains that do not exist", "domains"),
        count("domains_hour", "the peak of missing domains in an hour", "domains"),
        share("missing", "the share of little-known domains that do not exist"),
    ),
    _missing_domains,
)
