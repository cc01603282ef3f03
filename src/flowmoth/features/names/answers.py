"""Naming an address by the DNS answer that gave it."""

import polars as pl

from flowmoth.core.addresses import is_address

ADDRESSES = pl.when(pl.col("qtype_name").is_in(["A", "AAAA", "*", "ANY"]).fill_null(True)).then(
    "answers"
)
"""The answers of a DNS record that asked for addresses. A PTR answer names nothing."""

_CLOCK_SLACK_SECONDS = 1.0


def answers_in(lookups: pl.DataFrame, *keep: str) -> pl.DataFrame:
    """Which `name` gave each `source` which `target` address, from `start` on."""
    return (
        lookups.lazy()
        .drop_nulls("addresses")
        .select("source", "start", "name", *keep, target=pl.col("addresses").str.split(","))
        .explode("target", empty_as_null=False)
        .filter(is_address(pl.col("target")), ~pl.col("target").is_in(["0.0.0.0", "::"]))
        .collect()
    )


def first_names(answers: pl.DataFrame) -> pl.DataFrame:
    """For each `target`, the first name that gave it to anyone."""
    earliest = answers.filter(pl.col("start") == pl.col("start").min().over("target"))
    return earliest.group_by("target").agg(pl.col("start").first(), pl.col("name").min())


def resolved_names(rows: pl.DataFrame, answers: pl.DataFrame, anyones: pl.DataFrame) -> pl.Series:
    """For rows with `source`, `target` and `start`: the name that last gave that source the
    address, or else the one in `anyones`, from `first_names`.
    """
    if anyones.is_empty():
        return pl.Series("name", dtype=pl.String).clear(rows.height)
    pair = (pl.col("source").hash(1) ^ pl.col("target").hash(2)).alias("pair")
    latest = (
        rows.select(pair, pl.col("start") + _CLOCK_SLACK_SECONDS)
        .with_row_index()
        .sort("start")
        .join_asof(
            answers.select(pair, "start", "name").sort("start", "name"),
            on="start",
            by="pair",
            check_sortedness=False,
        )
    )
    own = latest["name"].gather(latest["index"].arg_sort())
    others = rows["target"].replace_strict(anyones["target"], anyones["name"], default=None)
    return own.fill_null(others)
