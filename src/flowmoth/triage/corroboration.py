"""Weak leads that bear each other out."""

from collections.abc import Sequence

import polars as pl

from flowmoth.core.finding import THRESHOLD

_SAME_PEER, _SAME_HOST = 0.6, 0.25
"""How much of its confidence a finding of another family lends."""
_NEAR_SECONDS = 3600.0
_CONFIDENCE, _UNEXPLAINED = pl.col("confidence"), pl.col("unexplained")


def corroborated(
    verdicts: pl.DataFrame, extents: pl.DataFrame, sums: Sequence[str]
) -> pl.DataFrame:
    """The verdicts, lifted over the threshold where other families give them `support`.

    `extents` has the first `start`, `port`, `source` and `peer` of those that may take part.
    The families that are `sums` of signs already count all that their host does with their peer.

    Support adds to weak evidence, and does not overrule an innocent explanation: an infected host
    still polls its mail. Only a host that begins its own incidents just after it was reached does.
    """
    subjects = extents.group_by("subject").min().rename({"source": "host"})
    subjects = subjects.join(verdicts, "subject")
    weak = subjects.filter(_CONFIDENCE < THRESHOLD)
    if weak.is_empty():
        return verdicts.with_columns(support=pl.lit(None, pl.String))
    lenders = subjects.filter(_UNEXPLAINED > THRESHOLD)
    counted = weak.join(lenders.select("host", "peer", lender="family"), ["host", "peer"])
    counted = counted.filter(pl.any_horizontal(pl.col("family", "lender").is_in(sums)))
    lifted = (
        _support(weak, lenders)
        .join(counted, ["subject", "lender"], "anti")
        .group_by("subject")
        .agg(
            doubt=(1 - pl.col("lent")).product(), lenders=pl.col("lender").sort().str.join(" and ")
        )
        .join(weak, "subject")
        .with_columns(lifted=(1 - (1 - _CONFIDENCE) * pl.col("doubt")).round(4))
        .filter(pl.col("lifted") >= THRESHOLD)
        .select("subject", "lifted", "lenders")
    )
    return (
        verdicts.join(lifted, "subject", "left")
        .with_columns(confidence=pl.coalesce("lifted", _CONFIDENCE), support="lenders")
        .drop("lifted", "lenders")
    )


def _support(weak: pl.DataFrame, subjects: pl.DataFrame) -> pl.DataFrame:
    """The most that each other family (`lender`) has `lent` to each weak subject."""
    others = subjects.select("host", "peer", "port", "start", lender="family", lent="confidence")
    of_host = others.group_by("host", "lender").agg(pl.col("start").min(), pl.col("lent").max())
    of_pair = others.group_by("host", "peer", "port", "lender").agg(pl.col("lent").max())
    infected = (
        others.filter(pl.col("lent") >= THRESHOLD)
        .sort("start", "lender")
        .unique("host", keep="first")
    )
    unexplained, later = (
        weak.filter(_UNEXPLAINED > THRESHOLD),
        pl.col("start_right") - pl.col("start"),
    )
    cases = [
        # Two views of one channel are no independent evidence.
        unexplained.join(of_pair, ["host", "peer"])
        .filter(pl.col("port").ne_missing(pl.col("port_right")))
        .with_columns(pl.col("lent") * _SAME_PEER),
        # A lead gains nothing from what began long after it.
        unexplained.join(of_host, "host")
        .filter(later <= _NEAR_SECONDS)
        .with_columns(pl.col("lent") * _SAME_HOST),
        weak.filter(pl.col("host").is_in(infected["host"].implode()))
        .join(infected, left_on="peer", right_on="host")
        .filter(later.is_between(0, _NEAR_SECONDS))
        .with_columns(pl.col("lent") * _SAME_PEER),
    ]
    lent = pl.concat(case.select("subject", "family", "lender", "lent") for case in cases)
    return (
        lent.filter(pl.col("lender") != pl.col("family"))
        .group_by("subject", "lender")
        .agg(pl.max("lent"))
    )
