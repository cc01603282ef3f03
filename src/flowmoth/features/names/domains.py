"""The registered domain of a name, and how well known it is."""

from collections.abc import Collection, Iterator
from functools import cache, lru_cache
from itertools import pairwise
from typing import Any

import polars as pl

from flowmoth.features.names import known

WELL_KNOWN, SHARED, UNKNOWN, LOCAL = "well known", "shared hosting", "unknown", "local"
"""Reputations of a name. A local one has no public suffix, or is a reverse look-up."""

DYNAMIC = "dynamic DNS"
"""Shared, and meant for homes and hobbies: no vendor serves its product from there."""

_DOMAIN_SCHEMA = {"domain": pl.String, "reputation": pl.String}
_REVERSE = (".in-addr.arpa", ".ip6.arpa")
# No registry has these, but examples and exercises use them as if they were public.
_RESERVED: tuple[str, ...] = ("example", "test", "invalid")
# Nor these, which other roots than ICANN's serve, out of reach of takedowns.
_RESERVED += ("bazar", "bit", "coin", "emc", "lib", "onion")


def describe_names(names: pl.Series, own_domains: Collection[str] = ()) -> pl.DataFrame:
    """For each distinct `name`, its registered `domain` and its `reputation`."""
    distinct = names.drop_nulls().unique().alias("name")
    rows = [_describe(name) for name in distinct]
    table = pl.DataFrame(rows, _DOMAIN_SCHEMA, orient="row").insert_column(0, distinct)
    if not own_domains:
        return table
    own = under_any(distinct, own_domains).is_not_null()
    return table.with_columns(
        reputation=pl.when(own).then(pl.lit(WELL_KNOWN)).otherwise("reputation")
    )


def under_any(names: pl.Series, domains: Collection[str] | pl.Series) -> pl.Series:
    """For each name, the longest of the domains that it is or lies under, or null."""
    listed = (
        domains if isinstance(domains, pl.Series) else pl.Series(list(domains), dtype=pl.String)
    )
    rest, suffixes = names.drop_nulls().unique().to_frame("name").with_columns(suffix="name"), []
    while rest.height:
        suffixes.append(rest)
        parent = pl.col("suffix").str.splitn(".", 2).struct[1]
        rest = rest.with_columns(suffix=parent).drop_nulls()
    hits = pl.concat([rest, *suffixes]).filter(pl.col("suffix").is_in(listed.implode()))
    hits = hits.unique("name", keep="first")
    return names.replace_strict(hits["name"], hits["suffix"], default=None, return_dtype=pl.String)


def _describe(name: str) -> tuple[str, str]:
    domain, reputation = _describe_suffix(name) if name.count(".") < 5 else _describe_long(name)
    # A host that everyone uses is well known also where its neighbours may be anyone's.
    return domain, WELL_KNOWN if name in known.well_known_hosts() else reputation


def _describe_long(name: str) -> tuple[str, str]:
    """No public suffix has over six labels, and the cache then serves most of a tunnel's names."""
    return _describe_suffix(".".join(name.split(".")[-7:]))


@lru_cache(1 << 18)
def _describe_suffix(name: str) -> tuple[str, str]:
    if name.endswith(_REVERSE):
        return ".".join(name.split(".")[-2:]), LOCAL
    domain, shared = _registered(name)
    if domain is None:
        last_two = ".".join(name.split(".")[-2:])
        return last_two, UNKNOWN if name.rpartition(".")[2] in _RESERVED and "." in name else LOCAL
    if shared:
        is_dynamic = domain.partition(".")[2] in known.dynamic_suffixes()
        return domain, DYNAMIC if is_dynamic else SHARED
    is_known = domain in known.well_known_domains() or domain in _domains_of_well_known_hosts()
    return domain, WELL_KNOWN if is_known else LOCAL if domain.endswith(".arpa") else UNKNOWN


def _registered(name: str) -> tuple[str | None, bool]:
    """The part of a name that one party controls, and whether a host of others gave it out."""
    whole, registries = _suffix_lists()
    registered = registries.privatesuffix(name)
    if registered is None:
        return None, False
    domain = whole.privatesuffix(name) or name
    for customer, suffix in pairwise(_suffixes(name, registered)):
        if suffix in known.shared_suffixes():
            return max(customer, domain, key=len), True
    return domain, domain != registered


def _suffixes(name: str, shortest: str) -> Iterator[str]:
    while len(name) >= len(shortest):
        yield name
        name = name.partition(".")[2]


@cache
def _suffix_lists() -> tuple[Any, ...]:
    """The public suffix list with its private section, and without."""
    from publicsuffixlist import PublicSuffixList

    return tuple(PublicSuffixList(accept_unknown=False, only_icann=only) for only in (False, True))


@cache
def _domains_of_well_known_hosts() -> frozenset[str]:
    tails = {".".join(host.split(".")[-3:]) for host in known.well_known_hosts()}
    return frozenset(map(_suffix_lists()[1].privatesuffix, tails))
