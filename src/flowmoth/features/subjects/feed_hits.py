"""Connections and look-ups that a threat feed lists."""

import polars as pl

from flowmoth.core.addresses import is_address
from flowmoth.features.subjects.measure import DIRECTION, category, either, text
from flowmoth.features.subjects.part import Part
from flowmoth.features.subjects.peers import PEER_MEASURES, with_standing
from flowmoth.features.subjects.table import Subjects, Table, subject_of


def _feed_hits(part: Part) -> Subjects | None:
    if (feeds := part.feeds) is None:
        return None
    flows = part.named_flows.with_row_index("record")
    lookups = part.lookups.with_row_index("record", flows.height)
    proxied_address = pl.when(pl.col("proxied") & pl.col("name").is_null()).then("claimed")
    flows = flows.with_columns(far_end=pl.coalesce(proxied_address, "target"))
    # Lists of unroutable ranges hold the private ones too, so a home address is hit only by itself.
    hits = [
        feeds.match_addresses(flows, "far_end", exact=flows["target_home"] | flows["broadcast"]),
        feeds.match_addresses(flows, "source", exact=flows["source_home"]),
        feeds.match_names(flows, "name"),
        feeds.match_names(lookups, "query"),
    ]
    rows = pl.concat(hits, how="diagonal")
    if rows.is_empty():
        return None
    rows = rows.with_columns(subject_of("source", "peer", "direction"))
    subjects = rows.group_by("subject").agg(
        pl.col("peer", "direction").first(),
        pl.col("feed", "indicator", "note")
        .drop_nulls()
        .unique()
        .sort()
        .head(3)
        .str.join(", ")
        .replace("", None),
        pl.col("reputation").min(),
        entry=either(
            is_address(pl.col("indicator").str.replace("/", ".")).any(), "an address", "a domain"
        ),
        outcome=either(
            pl.col("empty").all(ignore_nulls=False).fill_null(False), "failed", "served"
        ),
    )
    return Subjects(with_standing(subjects, part.census), rows.unique("record"))


FEED_HITS = Table(
    "feed_hits",
    "One source's connections and look-ups of one peer that a feed lists.",
    (
        *(DIRECTION, *PEER_MEASURES),
        category("outcome", "the outcome", "failed", "served"),
        category("entry", "what is listed", "an address", "a domain"),
        text("feed", "the feed's file name"),
        text("indicator", "the address, network or domain that it lists"),
        text("note", "what it says of the entry"),
    ),
    _feed_hits,
)
