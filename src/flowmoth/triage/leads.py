"""Leads: the best subjects of each kind, whether or not they reached an incident."""

import polars as pl

from flowmoth.core.finding import HOST, OTHER_END, SCORE, Behaviours
from flowmoth.triage.counts import count_groups
from flowmoth.triage.overview import Lead
from flowmoth.triage.summary import MAX_LISTED
from flowmoth.triage.wording import Counts, Wording


def best_leads(
    findings: pl.DataFrame,
    grouped: pl.DataFrame,
    behaviours: Behaviours,
    top: int,
    *,
    with_incidents: bool = True,
) -> list[Lead]:
    """The `top` of each kind, the kind with the best lead first.

    An incident is one lead, however many subjects it has. So is all else that one host does with
    one peer.
    """
    pair = pl.concat_str("family", HOST, OTHER_END.fill_null("*"), separator="|")
    pairs = grouped.select(pair).to_series().unique().implode()
    below = findings.filter(~pl.col("subject").is_in(grouped["subject"].unique().implode()))
    below = below.with_columns(score=SCORE).filter(~pair.is_in(pairs))
    subjects = below.group_by("subject").agg(
        pl.col("score", "measures").first(), pl.col("connections").sum(), pair=pair.min()
    )
    strongest = subjects.sort("score", "connections", "measures", descending=True).unique(
        "pair", keep="first"
    )
    rows = below.join(strongest.select("subject", lead="pair"), "subject")
    if with_incidents:
        rows = pl.concat([rows, grouped.with_columns(lead="id").select(rows.columns)])
    leads = rows.group_by("lead").agg(
        pl.col("family").first(), pl.max("score"), pl.sum("connections")
    )
    leads = leads.sort(-pl.col("score"), -pl.col("connections"), "lead")
    leads = leads.filter(pl.int_range(pl.len()).over("family") < top).with_row_index("rank")
    if leads.is_empty():
        return []
    counts = count_groups(rows.join(leads.select("lead"), "lead"), "lead")
    counts = counts.join(leads.select("lead", "rank"), "lead").sort(
        pl.min("rank").over("family"), "rank"
    )
    return [_lead(row, behaviours) for row in counts.iter_rows(named=True)]


def _lead(counts: Counts, behaviours: Behaviours) -> Lead:
    wording = Wording(counts, behaviours)
    others = counts["sources" if counts["direction"] == "inbound" else "targets"]
    return Lead(
        kind=counts["family"],
        host=counts["hosts"][0],
        peer=counts["peers"][0] if len(counts["peers"]) == 1 else None,
        names=tuple(counts["names"][:MAX_LISTED]),
        addresses=tuple(others[:MAX_LISTED]),
        ports=tuple(counts["ports"][:MAX_LISTED]),
        start=counts["start"],
        end=counts["end"],
        connections=counts["connections"],
        score=counts["score"],
        sub_scores=dict(wording.behaviour.sub_scores(wording.measures)),
        reasons=wording.reasons(),
        incident=None if "|" in counts["lead"] else counts["lead"],
    )
