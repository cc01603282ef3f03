"""Matching addresses and names against threat feeds."""

from collections.abc import Mapping

import polars as pl

from flowmoth.core.addresses import Networks, address_numbers
from flowmoth.features.names.domains import under_any


class Feeds:
    """Each match gives the rows that are listed, with `indicator`, `feed` and `note`."""

    def __init__(self, feeds: Mapping[str, pl.DataFrame]) -> None:
        """By name, the `indicator`, `kind` and `note` of each feed's entries."""
        entries = pl.concat(rows.with_columns(feed=pl.lit(name)) for name, rows in feeds.items())
        is_domain = pl.col("kind") == "domain"
        self._domains = entries.filter(is_domain)["indicator"]
        self._networks = Networks(entries.filter(~is_domain)["indicator"])
        self._entries = entries.drop("kind")

    def match_addresses(self, rows: pl.DataFrame, column: str, exact: pl.Series) -> pl.DataFrame:
        """The narrowest entry counts. Where `exact`, no network does."""
        distinct = rows[column].unique()
        entries = self._networks.find(address_numbers(distinct))
        found = rows[column].replace_strict(distinct, entries, default=None, return_dtype=pl.String)
        counts = ~exact | ~found.str.contains("/", literal=True)
        return self._described(rows.with_columns(indicator=found).filter(counts))

    def match_names(self, rows: pl.DataFrame, column: str) -> pl.DataFrame:
        """A domain stands for its subdomains too."""
        return self._described(rows.with_columns(indicator=under_any(rows[column], self._domains)))

    def _described(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.drop_nulls("indicator").join(self._entries, "indicator")
