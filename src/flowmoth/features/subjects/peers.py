"""Whom a connection was with, and how far that party can be trusted."""

import polars as pl

from flowmoth.core.addresses import is_address
from flowmoth.core.finding import direction_of
from flowmoth.core.groups import hash_of, looked_up
from flowmoth.features.names import known
from flowmoth.features.names.answers import resolved_names
from flowmoth.features.names.domains import (
    DYNAMIC,
    LOCAL,
    SHARED,
    UNKNOWN,
    WELL_KNOWN,
    describe_names,
)
from flowmoth.features.subjects.census import Census
from flowmoth.features.subjects.measure import Measure, category, count, either, share

POPULAR = "popular"
"""Among the million most visited domains."""
UNCONFIRMED = "a false name"
"""The client claims a well-known name, but no DNS answer ties that to the address."""
BARE = "a bare address"
"""The host's look-ups are seen, and none gave the address."""
UNNAMED = "unnamed"
"""An address, of which the input cannot show whether it has a name."""
NAMELESS = (UNCONFIRMED, BARE, UNNAMED)

REPUTATION = category(
    "reputation", "the peer", WELL_KNOWN, POPULAR, SHARED, DYNAMIC, UNKNOWN, *NAMELESS, LOCAL
)
PEER_MEASURES: tuple[Measure, ...] = (
    REPUTATION,
    count("peer_hosts", "the number of hosts that use the peer", "hosts"),
    share("peer_settled", "the share of those hosts that used it from their first hour"),
)

PROXY_PORTS = (1080, 3128, 3129, 8118)
_ALSO_A_PROXY_PORT = 8080
_CACHE_SECONDS = 1800
_SOURCE = hash_of("source")
_REPUTATION, _CLAIMED = pl.col("reputation"), pl.col("claimed")


def with_peers(
    rows: pl.DataFrame, answers: pl.DataFrame, hosts: pl.DataFrame, census: Census
) -> pl.DataFrame:
    """Located flows with their `name`, `reputation` and `peer`: the target's registered domain if
    it has a name, and otherwise its address. Through a proxy, `direction` is that of the peer.
    """
    resolved = resolved_names(rows, answers, census.names)
    given = rows["claimed"].drop_nulls().unique()
    addresses = given.to_frame().filter(is_address(_CLAIMED))["claimed"].implode()
    name = (
        pl.when(_CLAIMED.is_null()).then(resolved).when(~_CLAIMED.is_in(addresses)).then(_CLAIMED)
    )
    rows = rows.with_columns(name=name)
    rows = rows.hstack(looked_up(rows, describe_names(rows["name"], census.site.domains), "name"))
    ties = census.resolved.select(hash_of("target", "domain")).to_series()
    named = (
        rows.hstack(looked_up(rows, hosts, "source"))
        .lazy()
        .with_columns(agrees=hash_of("target", "domain").is_in(ties.implode()))
        .with_columns(proxied=_through_proxy())
        .with_columns(watched=_is_watched())
        .with_columns(
            disputed=pl.col("watched") & _CLAIMED.is_not_null() & ~pl.col("agrees"),
            reputation=_reputation(),
            target_home=pl.col("target_home") & ~pl.col("proxied"),
        )
        .with_columns(
            direction=direction_of(pl.col("source_home"), pl.col("target_home")),
            peer=pl.when(~_REPUTATION.is_in([*NAMELESS, LOCAL]))
            .then("domain")
            .when("proxied")
            .then(pl.coalesce("domain", _CLAIMED))
            .otherwise("target"),
        )
    )
    return named.drop("agrees", "watched").collect(engine="in-memory")


def _through_proxy() -> pl.Expr:
    """Without an HTTP log, a public name asked of a proxy's port at home shows it too."""
    asked_of_proxy = (
        pl.col("port").is_in([*PROXY_PORTS, _ALSO_A_PROXY_PORT])
        & ~pl.col("agrees")
        & _CLAIMED.is_not_null()
    )
    asked = pl.col("proxied") | (asked_of_proxy & pl.col("target_home") & pl.col("source_home"))
    return (asked & (_REPUTATION != LOCAL).fill_null(True)).fill_null(False)


def _is_behind_a_proxy() -> pl.Expr:
    """A connection to a proxy at home that has no name: its peer is out of sight."""
    return ((pl.col("direction") == "internal") & pl.col("port").is_in(PROXY_PORTS)).fill_null(
        False
    )


def _is_watched() -> pl.Expr:
    """The absence of a look-up counts only once caches have run out, and not for a host that
    resolves most of its other names out of sight.
    """
    claims = _CLAIMED.is_not_null() & ~pl.col("proxied") & ~pl.col("target_home")
    domain = hash_of("source", "domain")
    claimed, confirmed = (
        (which & pl.when(which).then(domain).is_first_distinct()).sum().over(_SOURCE)
        for which in (claims, claims & pl.col("agrees"))
    )
    long_enough = pl.col("last_seen") > pl.col("dns_since") + _CACHE_SECONDS
    return long_enough.fill_null(False) & (4 * confirmed + 1 >= claimed) & ~pl.col("proxied")


def _reputation() -> pl.Expr:
    watched = pl.col("watched")
    return (
        pl.when(_is_behind_a_proxy() & ~pl.col("proxied"))
        .then(pl.lit(UNNAMED))
        .when(pl.col("target_home") & ~pl.col("proxied"))
        .then(pl.lit(LOCAL))
        .when((_REPUTATION == WELL_KNOWN) & watched & ~pl.col("agrees"))
        .then(pl.lit(UNCONFIRMED))
        .when(_REPUTATION != LOCAL)
        .then(_REPUTATION)
        .when(watched & (pl.col("start") > pl.col("dns_since") + _CACHE_SECONDS))
        .then(pl.lit(BARE))
        .otherwise(pl.lit(UNNAMED))
    )


def with_standing(subjects: pl.DataFrame, census: Census) -> pl.DataFrame:
    """Subjects that have `peer` and `reputation`, with all of `PEER_MEASURES`."""
    peer, nameless = pl.col("peer"), _REPUTATION.is_in(NAMELESS)
    reputation = _REPUTATION
    if len(addresses := subjects.filter(nameless)["peer"]):
        vendors = addresses.filter(known.vendor_networks().holds_text(addresses)).implode()
        reputation = pl.when(peer.is_in(vendors)).then(pl.lit(WELL_KNOWN)).otherwise(reputation)
    if len(domains := subjects.filter(reputation=UNKNOWN)["peer"]):
        popular = (_REPUTATION == UNKNOWN) & peer.is_in(known.popular_among(domains).implode())
        disputed = pl.col("disputed") if "disputed" in subjects else pl.lit(False)
        reputation = (
            pl.when(popular).then(either(disputed, UNCONFIRMED, POPULAR)).otherwise(reputation)
        )
    # A home server's many visitors say nothing of any one of them, nor do a proxy's users.
    proxy = (pl.col("direction") == "internal") & nameless
    standing = pl.when(pl.col("direction") != "inbound", ~proxy).then(
        pl.col("peer_hosts", "peer_settled")
    )
    if "peer_hosts" not in subjects:
        subjects = with_prevalence(subjects, "peer", census)
    return subjects.with_columns(standing, reputation=reputation)


def with_prevalence(rows: pl.DataFrame, column: str, census: Census) -> pl.DataFrame:
    """With `peer_hosts` and `peer_settled`, of the address or domain in this column."""
    peers = census.peers.select(
        pl.col("peer").alias(column),
        peer_hosts="hosts",
        peer_settled=pl.col("settled") / pl.col("hosts"),
    )
    return rows.join(peers, column, "left").with_columns(pl.col("peer_hosts").fill_null(1))
