"""From grouped findings to ranked incidents."""

import hashlib

import polars as pl

from flowmoth.core.finding import Behaviours
from flowmoth.core.groups import looked_up
from flowmoth.features.rollups.rollup import HOUR
from flowmoth.triage.counts import count_groups
from flowmoth.triage.incident import Detail, Incident
from flowmoth.triage.wireshark import display_filter
from flowmoth.triage.wording import Counts, Wording

MAX_LISTED = 20
"""The most sources, targets, ports or names that an incident lists."""
MAX_INCIDENTS = 20_000
_NOTABLE_SCORE = 0.5
_MOST_ADDRESSES = 70_000  # every host of a /16
_MOST_NAMES = _MOST_HOME_HOSTS = 1000


def with_ids(grouped: pl.DataFrame) -> pl.DataFrame:
    """The findings with their incident's `id`.

    Two incidents of one key lie more than `idle` apart, so the start need only be that exact. An
    earlier finding that comes to light later then seldom changes the id.
    """
    origins = grouped.group_by("incident").agg(
        pl.col("key").first(),
        epoch=(pl.col("start").min() // pl.col("idle").first()).cast(pl.Int64),
    )
    ids = [
        hashlib.blake2b(f"{key}|{epoch}".encode(), digest_size=6).hexdigest()
        for _, key, epoch in origins.iter_rows()
    ]
    named = origins.select("incident", id=pl.Series(ids, dtype=pl.String))
    return grouped.hstack(looked_up(grouped, named, "incident"))


def summarise(findings: pl.DataFrame, behaviours: Behaviours) -> list[Incident]:
    """The `MAX_INCIDENTS` highest incidents, closed, of findings that have ids."""
    if findings.is_empty():
        return []
    extras = findings.group_by("id").agg(
        pl.col("noise", "idle").first(),
        raised_by=pl.col("raised_by")
        .unique()
        .str.split("\n")
        .explode(empty_as_null=False)
        .unique()
        .sort(),
    )
    counts = count_groups(findings, "id").join(extras, "id")
    ranked = counts.sort(-pl.col("score"), -pl.col("connections"), "start", "id").head(
        MAX_INCIDENTS
    )
    return [_incident(row, behaviours) for row in ranked.iter_rows(named=True)]


def _incident(counts: Counts, behaviours: Behaviours) -> Incident:
    wording = Wording(counts, behaviours)
    sources, targets, ports = counts["sources"], counts["targets"], counts["ports"]
    raisers = (behaviours[name, counts["family"]] for name in counts["raised_by"])
    looked_up = counts["names"] if counts["logs"] == ["dns"] else []
    return Incident(
        id=counts["id"],
        family=counts["family"],
        sources=tuple(sources[:MAX_LISTED]),
        targets=tuple(targets[:MAX_LISTED]),
        source_count=len(sources),
        target_count=len(targets),
        ports=tuple(ports[:MAX_LISTED]),
        port_count=len(ports),
        protocol=counts["protocols"][0],
        start=counts["start"],
        end=counts["end"],
        connections=counts["connections"],
        score=counts["score"],
        status="closed",
        reasons=wording.reasons(),
        samples=tuple(counts["samples"]),
        filter=display_filter(sources, targets, ports, counts["protocols"], looked_up),
        uids=tuple(dict.fromkeys(sample["uid"] for sample in counts["samples"] if sample["uid"])),
        host=counts["hosts"][0],
        direction=counts["direction"],
        peer=counts["peers"][0] if len(counts["peers"]) == 1 else None,
        names=tuple(counts["names"][:MAX_LISTED]),
        techniques=tuple(dict.fromkeys(code for one in raisers for code in one.techniques)),
        raised_by=tuple(counts["raised_by"]),
        at_least=bool(counts["folded"]),
        detail=_detail(counts, wording),
    )


def _detail(counts: Counts, wording: Wording) -> Detail:
    ends = (*counts["sources"][:_MOST_ADDRESSES], *counts["targets"][:_MOST_ADDRESSES])
    # With no end at home the sources may be forged, and are too many to blame.
    blamed = counts["hosts"][: 1 if counts["direction"] == "external" else _MOST_HOME_HOSTS]
    in_vain = counts["direction"] == "inbound" and counts["failed"] >= 0.95 * counts["connections"]
    noise = counts["noise"] or (in_vain and counts["score"] < _NOTABLE_SCORE)
    hours = (float(hour * HOUR) for hour in counts["hours"])
    return Detail(
        signature=wording.behaviour.signature,
        addresses=tuple(dict.fromkeys(ends)),
        services=tuple(counts["services"]),
        names=tuple(counts["names"][:_MOST_NAMES]),
        peers=tuple(counts["peers"][:_MOST_NAMES] or counts["targets"][:_MOST_NAMES]),
        home_hosts=() if noise else tuple(blamed),
        hours=tuple(zip(hours, counts["hourly"], strict=True)),
        gaps=tuple(round(gap, 3) for gap in wording.measures.get("gap_sample") or ()),
        sample_names=tuple(counts["sample_names"]),
        noise=noise,
        deed=wording.deed(),
        closes_at=counts["end"] + counts["idle"],
    )
