"""Findings in, and the same findings out with the incident that each belongs to."""

from collections.abc import Callable
from typing import Any

import polars as pl

from flowmoth.core.finding import (
    GROUP_FIELDS,
    IS_NOISE,
    SCORE,
    THRESHOLD,
    Behaviour,
    Behaviours,
)

_FEWEST_NAMELESS_PEERS = 3
_MOST_OUTSIDERS_APART = 4
_RECORDS = pl.struct(
    "log", "hour", "source", "target", "port", "proto", "claimed", "empty", "query"
).hash()
_KEY = pl.col("key")


def group(findings: pl.DataFrame, behaviours: Behaviours) -> pl.DataFrame:
    """The findings that reach the threshold, each record in at most one of each family.

    They gain `score`, `noise`, `idle`, `raised_by`, `key`, which is what an incident's findings
    share in words, and `incident`, a number. Only the findings decide, never their order.
    """
    rows = findings.filter(pl.col("confidence") >= THRESHOLD).with_columns(
        score=SCORE, noise=IS_NOISE, records=_RECORDS
    )
    rows = _once_in_each_family(_without_yielding(rows, behaviours))
    rows = rows.with_columns(
        key=_by_behaviour(behaviours, _key, pl.String),
        idle=_by_behaviour(behaviours, lambda one: pl.lit(one.idle), pl.Float64),
        joins=_by_behaviour(behaviours, lambda one: pl.lit(one.join_nameless), pl.Boolean),
    )
    rows = rows.with_columns(key=_with_crowds_joined()).with_columns(
        key=pl.concat_str("family", "direction", "noise", "key", separator="|")
    )
    rows = rows.with_columns(pl.col("idle").max().over("key")).sort("key", "start")
    pause = pl.col("start") - pl.col("end").cum_max().shift().over("key")
    begins = (pause > pl.col("idle")).fill_null(True)
    return rows.with_columns(incident=begins.cum_sum()).drop("records", "joins")


def _is(behaviour: Behaviour) -> pl.Expr:
    return (pl.col("detection") == behaviour.name) & (pl.col("family") == behaviour.family)


def _by_behaviour(
    behaviours: Behaviours, value: Callable[[Behaviour], pl.Expr], dtype: Any
) -> pl.Expr:
    cases = (pl.when(_is(one)).then(value(one)) for one in behaviours.values())
    return pl.coalesce(*cases, pl.lit(None, dtype))


def _key(behaviour: Behaviour) -> pl.Expr:
    fields = (GROUP_FIELDS[name].cast(pl.String).fill_null("*") for name in behaviour.group)
    return pl.concat_str(pl.lit(",".join(behaviour.group)), *fields, separator="|")


def _without_yielding(rows: pl.DataFrame, behaviours: Behaviours) -> pl.DataFrame:
    """Those that yield to all others go last, so that two of them never cancel out."""
    for one in sorted(behaviours.values(), key=lambda one: "*" in one.yields_to):
        if one.yields_to and rows.height:
            family = pl.col("family")
            better = family != one.family if "*" in one.yields_to else family.is_in(one.yields_to)
            rows = rows.filter(
                ~(_is(one) & pl.col("records").is_in(pl.col("records").filter(better).implode()))
            )
    return rows


def _once_in_each_family(rows: pl.DataFrame) -> pl.DataFrame:
    """Of the verdicts on the same records, the one that holds the most of them, and then the
    highest, counts. The others are still named as having raised them.
    """
    same = ("family", "records")
    rivals = pl.col("subject").n_unique().over(same) > 1
    alone = rows.filter(~rivals).with_columns(raised_by="detection")
    order = (
        pl.col("connections").sum().over(*same, "subject"),
        ~pl.col("noise"),
        "score",
        "measures",
    )
    contested = rows.filter(rivals).sort(order, descending=True)
    best = contested.with_columns(
        raised_by=pl.col("detection").unique().sort().str.join("\n").over(same),
        # A verdict on changing addresses joins them, also where each has a better one of its own.
        peer=pl.when(pl.col("peer").is_not_null().all().over(same)).then("peer"),
    ).filter(pl.col("subject") == pl.col("subject").first().over(same))
    return pl.concat([alone, best])


def _with_crowds_joined() -> pl.Expr:
    """Many outsiders' noise on one subnet is one incident. So are a host's many nameless peers."""
    subnet = ("family", "direction", "noise", "subnet")
    crowd = pl.col("noise") & (pl.col("source").n_unique().over(subnet) > _MOST_OUTSIDERS_APART)
    nameless = (
        pl.col("joins")
        & pl.col("name").is_null()
        & pl.col("direction").is_in(["outbound", "external"])
    )
    peers = pl.col("peer").filter(nameless)
    changing = (peers.n_unique() >= _FEWEST_NAMELESS_PEERS) | peers.is_null().any()
    return (
        pl.when(crowd)
        .then(pl.format("subnet|{}", "subnet"))
        .when(nameless & changing.over("family", "source"))
        .then(pl.format("nameless|{}", "source"))
        .otherwise(_KEY)
    )
