"""Matching addresses and names against threat feeds."""

from collections.abc import Mapping
from typing import NamedTuple

import polars as pl

from flowmoth.core.addresses import Networks, address_numbers
from flowmoth.features.names.domains import under_any


class Feeds:
    """Each match gives a row for each feed that lists it, with `indicator`, `feed` and `note`."""

    def __init__(self, feeds: Mapping[str, pl.DataFrame]) -> None:
        """By name, the `indicator`, `kind` and `note` of each feed's entries."""
        self._feeds = [_Feed.of(name, entries) for name, entries in feeds.items()]

    def match_addresses(self, rows: pl.DataFrame, column: str, exact: pl.Series) -> pl.DataFrame:
        """A feed's narrowest entry counts. Where `exact`, no network does."""
        distinct = rows[column].unique()
        numbers, hits = address_numbers(distinct), []
        for feed in self._feeds:
            entries = feed.networks.find(numbers)
            found = rows[column].replace_strict(
                distinct, entries, default=None, return_dtype=pl.String
            )
            counts = ~exact | ~found.str.contains("/", literal=True)
            hits.append(feed.described(rows.with_columns(indicator=found).filter(counts)))
        return pl.concat(hits)

    def match_names(self, rows: pl.DataFrame, column: str) -> pl.DataFrame:
        """A domain stands for its subdomains too."""
        return pl.concat(
            feed.described(rows.with_columns(indicator=under_any(rows[column], feed.domains)))
            for feed in self._feeds
        )


class _Feed(NamedTuple):
    networks: Networks
    domains: pl.Series
    entries: pl.DataFrame

    @staticmethod
    def of(name: str, entries: pl.DataFrame) -> "_Feed":
        listed, is_domain = entries["indicator"], entries["kind"] == "domain"
        notes = entries.select("indicator", "note", feed=pl.lit(name))
        return _Feed(Networks(listed.filter(~is_domain)), listed.filter(is_domain), notes)

    def described(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.drop_nulls("indicator").join(self.entries, "indicator")
