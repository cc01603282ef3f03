"""A sensor's own alerts."""

import polars as pl

from flowmoth.features.subjects.measure import DIRECTION, count, text
from flowmoth.features.subjects.part import Part
from flowmoth.features.subjects.table import SUBJECT, Subjects, Table, subject_of


def _signatures(part: Part) -> Subjects | None:
    if (alerts := part.rollup("signatures")).is_empty():
        return None
    rows = part.located(alerts).with_columns(
        subject_of("source", "direction", "signature_id", "signature"),
        claimed=pl.lit(None, pl.String),
        proxied=False,
        log=pl.lit("alert"),
    )
    subjects = rows.group_by("subject").agg(
        pl.col("direction", "signature", "category", "priority").min(),
        pl.col("signature_id").first().cast(pl.String),
        alerts=pl.col("connections").sum(),
    )
    return Subjects(subjects, rows.with_columns(signature=SUBJECT))


SIGNATURES = Table(
    "signatures",
    "One source's alerts of one of Suricata's signatures.",
    (
        DIRECTION,
        count("priority", "the signature's severity, where 1 is the highest", ""),
        count("alerts", "the number of alerts", "alerts"),
        text("signature", "the signature's message"),
        text("signature_id", "the signature's id"),
        text("category", "the signature's class"),
    ),
    _signatures,
)
