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
_MOSTLY = 0.9
_ALIKE = 1.25
_LEAD_IN_SECONDS = 3600
_MOST_OUTSIDERS_APART = 4
_RECORDS = pl.struct(
    *("log", "hour", "source", "target", "port", "proto", "claimed", "empty", "bulk", "query"),
    # Each signature has alerts of its own.
    pl.when(log="alert").then("measures"),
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
    )
    rows = _with_nameless_joined(rows.with_columns(key=_crowd_key())).with_columns(
        key=pl.concat_str("family", "direction", "noise", "key", separator="|")
    )
    rows = rows.with_columns(pl.col("idle").max().over("key")).sort("key", "start")
    pause = pl.col("start") - pl.col("end").cum_max().shift().over("key")
    begins = (pause > pl.col("idle")).fill_null(True)
    return rows.with_columns(incident=begins.cum_sum()).drop("records")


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
    """A verdict that yields most of its records yields them all.

    Those that yield to all others go last, so that two of them never cancel out.
    """
    family, records = pl.col("family"), pl.col("records")
    present = set(rows.select("detection", "family").unique().iter_rows())
    for one in sorted(behaviours.values(), key=lambda one: "*" in one.yields_to):
        if one.yields_to and (one.name, one.family) in present:
            better = family != one.family if "*" in one.yields_to else family.is_in(one.yields_to)
            taken = records.is_in(records.filter(better).implode())
            rows = rows.with_columns(taken=_is(one) & taken)
            gone = pl.col("taken") | (pl.col("taken").mean().over("subject") > _MOSTLY)
            rows = rows.filter(~gone).drop("taken")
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


def _crowd_key() -> pl.Expr:
    """Many outsiders' noise on one subnet is one incident."""
    sources = pl.col("source").n_unique().over("family", "direction", "noise", "subnet")
    crowd = pl.col("noise") & (sources > _MOST_OUTSIDERS_APART)
    return pl.when(crowd).then(pl.format("subnet|{}", "subnet")).otherwise(_KEY)


def _with_nameless_joined(rows: pl.DataFrame) -> pl.DataFrame:
    """A host that treats several nameless peers alike has one controller on changing addresses.

    The other nameless peers that it takes up from then on join them too.
    """
    host, likeness = ("family", "source"), pl.col("likeness")
    nameless = likeness.is_not_null() & pl.col("name").is_null()
    nameless &= pl.col("direction").is_in(["outbound", "external"])
    alike = (
        rows.filter(nameless)
        .group_by(*host, "peer", "likeness")
        .agg(pl.col("start").min())
        .sort(*host, "likeness")
        .with_columns(
            kind=(likeness > _ALIKE * likeness.shift().over(host)).fill_null(True).cum_sum()
        )
    )
    peers = pl.col("peer")
    changing = (peers.n_unique() >= _FEWEST_NAMELESS_PEERS) | peers.is_null().any()
    since = alike.filter(changing.over("kind")).group_by(host).agg(since=pl.col("start").min())
    joins = nameless & (pl.col("start").min().over("subject") >= pl.col("since") - _LEAD_IN_SECONDS)
    key = pl.when(joins).then(pl.format("nameless|{}", "source")).otherwise(_KEY)
    return rows.join(since, host, "left").with_columns(key=key).drop("since")
