"""Leads: the best subjects of each kind, whether or not they reached an incident."""

import polars as pl

from flowmoth.core.finding import HOST, OTHER_END, Behaviours
from flowmoth.triage.counts import count_groups
from flowmoth.triage.findings import Findings
from flowmoth.triage.overview import Lead
from flowmoth.triage.summary import MAX_LISTED
from flowmoth.triage.wording import Counts, Wording


def best_leads(
    findings: Findings,
    weak: pl.DataFrame,
    grouped: pl.DataFrame,
    behaviours: Behaviours,
    top: int,
) -> list[Lead]:
    """The `top` of each kind among some weak findings and some incidents, the best kind first.

    An incident is one lead, however many subjects it has. Of all else that one host does with one
    peer, the strongest finding of a kind is its lead.
    """
    pair = pl.concat_str("family", HOST, OTHER_END.fill_null("*"), separator="|")
    weak = weak.with_columns(id=pair).sort("score", "connections", "measures", descending=True)
    rows = pl.concat([weak.unique("id", keep="first"), grouped.select(weak.columns)])
    leads = rows.group_by("id").agg(pl.first("family"), pl.max("score"), pl.sum("connections"))
    leads = leads.sort(-pl.col("score"), -pl.col("connections"), "id")
    leads = leads.filter(pl.int_range(pl.len()).over("family") < top).with_row_index("rank")
    if leads.is_empty():
        return []
    rows = rows.join(leads, "id", "semi")
    counts = count_groups(rows, findings.evidence(rows)).join(leads.select("id", "rank"), "id")
    counts = counts.sort(pl.min("rank").over("family"), "rank")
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
        incident=None if "|" in counts["id"] else counts["id"],
    )
