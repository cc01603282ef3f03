"""Findings in, and the same findings out with the incident that each belongs to."""

from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from flowmoth.core.finding import (
    GROUP_FIELDS,
    IS_NOISE,
    SCORE,
    THRESHOLD,
    Behaviour,
    Behaviours,
)
from flowmoth.core.groups import Groups, hash_of, looked_up, order_within

_FEWEST_NAMELESS_PEERS = 3
_MOSTLY = 0.9
_ALIKE = 1.25
_LEAD_IN_SECONDS = 3600
_MOST_OUTSIDERS_APART, _MOST_HOSTS_APART = 4, 10
_RECORDS = hash_of(
    *("log", "hour", "source", "target", "port", "proto", "claimed", "empty", "bulk", "query"),
    # Each signature has alerts of its own.
    pl.when(log="alert").then("measures"),
)
_OF_A_CLAIM = (
    "detection",
    "family",
    "subject",
    "connections",
    "measures",
    "peer",
    "score",
    "noise",
)
_RAISED_BY = pl.coalesce("raised_by", "detection")
_KEY, _KIND = pl.col("key"), hash_of("detection", "family")


def group(findings: pl.DataFrame, behaviours: Behaviours) -> pl.DataFrame:
    """The findings that reach the threshold, each record in at most one of each family.

    They gain `score`, `noise`, `idle`, `raised_by`, `key`, which is what an incident's findings
    share in words, and `incident`, a number. Only the findings decide, never their order.
    """
    rows = findings.with_columns(score=SCORE, noise=IS_NOISE).rechunk()
    # Findings are wide, so which of them stay is settled on a few columns.
    claims = rows.select(*_OF_A_CLAIM, "raised_by", records=_RECORDS).with_row_index()
    claims = claims.filter(findings["confidence"] >= THRESHOLD)
    claims = _once_in_each_family(_without_yielding(claims, behaviours))
    rows = rows[claims["index"]].with_columns(*claims.select("peer", "raised_by"))
    behaviours = _present(rows, behaviours)
    rows = rows.with_columns(
        key=_by_behaviour(behaviours, _key, pl.String),
        by_peer=_by_behaviour(behaviours, lambda one: pl.lit("peer" in one.group), pl.Boolean),
        idle=_by_behaviour(behaviours, lambda one: pl.lit(one.idle), pl.Float64),
    )
    rows = _with_nameless_joined(rows.with_columns(key=_crowd_key())).with_columns(
        key=pl.concat_str("family", "direction", "noise", "key", separator="|")
    )
    return _with_incidents(rows)


def _with_incidents(rows: pl.DataFrame) -> pl.DataFrame:
    keys = Groups(rows["key"].hash())
    rows = rows.with_columns(idle=keys.spread(np.maximum, rows["idle"].to_numpy()))
    order = order_within(keys.of_row, rows["start"].to_numpy())
    times = rows.select("start", "end", "idle", key=keys.of_row)[order]
    pause = pl.col("start") - pl.col("end").cum_max().shift().over("key")
    numbers = times.select((pause > pl.col("idle")).fill_null(True).cum_sum()).to_series()
    incidents = np.empty(rows.height, np.uint32)
    incidents[order] = numbers.to_numpy()
    return rows.with_columns(incident=incidents).drop("by_peer")


def _present(rows: pl.DataFrame, behaviours: Behaviours) -> Behaviours:
    kinds = rows.select(pl.col("detection", "family").filter(_KIND.is_first_distinct()))
    present = set(kinds.iter_rows())
    return {key: one for key, one in behaviours.items() if key in present}


def without_hidden(
    findings: pl.DataFrame, hides: pl.Series, behaviours: Behaviours
) -> pl.DataFrame:
    """What yields to a hidden finding goes too, or it would take that one's place."""
    if not hides.any():
        return findings
    rows = findings.with_columns(hidden=hides, records=_RECORDS).with_row_index()
    raised = pl.col("confidence") >= THRESHOLD
    rows = pl.concat([_without_yielding(rows.filter(raised), behaviours), rows.filter(~raised)])
    return rows.filter(~pl.col("hidden")).drop("hidden", "records", "index")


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
    family, records, taken = pl.col("family"), pl.col("records"), pl.col("taken")
    for one in sorted(_present(rows, behaviours).values(), key=lambda one: "*" in one.yields_to):
        better = family != one.family if "*" in one.yields_to else family.is_in(one.yields_to)
        if one.yields_to and len(others := rows.select(records.filter(better)).to_series()):
            own = rows.select(pl.col("index", "subject", "records").filter(_is(one)))
            own = own.with_columns(taken=records.is_in(others.implode()))
            if own["taken"].any():
                gone = own.filter(taken | (taken.mean().over("subject") > _MOSTLY))["index"]
                rows = rows.filter(~pl.col("index").is_in(gone.implode()))
    return rows


def _once_in_each_family(rows: pl.DataFrame) -> pl.DataFrame:
    """Of the verdicts on the same records, the one that holds the most of them, and then the
    highest, counts. The others are still named as having raised them.
    """
    rows = rows.with_columns(same=hash_of("family", "records"), raised_by=_RAISED_BY)
    rivals = pl.Series(Groups(rows["same"]).differ(rows["subject"].hash().to_numpy()))
    if not rivals.any():
        return rows
    contested = rows.filter(rivals)
    same, merit = Groups(contested["same"]), _merit(contested)
    subjects = contested["subject"].hash().to_numpy()
    leading = same.spread(
        np.maximum, np.where(merit == same.spread(np.maximum, merit), subjects, 0)
    )
    # A verdict on changing addresses joins them, also where each has a better one of its own.
    named = same.spread(np.logical_and, contested["peer"].is_not_null().to_numpy())
    best = contested.with_columns(peer=pl.when(pl.Series(named)).then("peer"))
    several = pl.Series(same.differ(contested["detection"].hash().to_numpy()))
    names = pl.col("detection").unique().sort().str.join("\n")
    raisers = contested.filter(several).group_by("same").agg(names)
    best = best.filter(subjects == leading)
    raised_by = looked_up(best, raisers, "same")["detection"].fill_null(best["raised_by"])
    return pl.concat([rows.filter(~rivals), best.with_columns(raised_by=raised_by)])


def _merit(rows: pl.DataFrame) -> np.ndarray:
    """Higher for more connections, then for what is no noise, then by score and by measures."""
    held = Groups(rows.select(hash_of("same", "subject")).to_series())
    verdicts = Groups(rows.select(hash_of("subject", "noise", "score")).to_series())
    rank = pl.struct(~pl.col("noise"), "score", "measures").rank("dense")
    ranks = rows[verdicts.firsts].select(rank).to_series().to_numpy()[verdicts.of_row]
    return held.spread(np.add, rows["connections"].to_numpy()) * (len(verdicts) + 1) + ranks


def _crowd_key() -> pl.Expr:
    """Many outsiders' noise on one subnet is one incident. So are many hosts' like channels to one
    peer: an outbreak, or a server's visitors.
    """
    sources, kind = hash_of("source").n_unique(), ("family", "direction", "noise")
    crowd = pl.col("noise") & (sources.over(hash_of(*kind, "subnet")) > _MOST_OUTSIDERS_APART)
    most = pl.when(direction="inbound").then(_MOST_OUTSIDERS_APART).otherwise(_MOST_HOSTS_APART)
    alike = (
        pl.col("by_peer")
        & pl.col("peer").is_not_null()
        & (sources.over(hash_of(*kind, "peer")) > most)
    )
    return (
        pl.when(crowd)
        .then(pl.format("subnet|{}", "subnet"))
        .when(alike)
        .then(pl.format("peer|{}", "peer"))
        .otherwise(_KEY)
    )


def _with_nameless_joined(rows: pl.DataFrame) -> pl.DataFrame:
    """A host that treats several nameless peers alike has one controller on changing addresses.

    The other nameless peers that it takes up from then on join them too.
    """
    host, likeness = ("family", "source"), pl.col("likeness")
    nameless = likeness.is_not_null() & pl.col("name").is_null()
    nameless &= pl.col("direction").is_in(["outbound", "external"])
    if not rows.select(nameless.any()).item():
        return rows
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
    return rows.hstack(looked_up(rows, since, *host)).with_columns(key=key).drop("since")
