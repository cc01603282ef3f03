"""The counts of groups of findings: incidents, or leads."""

import polars as pl

from flowmoth.core.finding import HOST, OTHER_END, SAMPLE_FIELDS, TOTALS
from flowmoth.core.groups import hash_of, looked_up

_MOST_SAMPLES = 5
_MOST_SUBJECTS = 5
_MOST_QUERIES = 8
_CONNECTIONS = pl.col("connections")
_HAS_PORT = pl.col("proto").is_in(["tcp", "udp"])

_LISTED = {
    "sources": pl.col("source"),
    "targets": pl.col("target"),
    "hosts": HOST,
    "peers": OTHER_END,
    "names": pl.col("name"),
    "protocols": pl.col("proto").fill_null("unknown_transport"),
    "ports": pl.when(_HAS_PORT).then("port"),
    "services": pl.when(_HAS_PORT).then(pl.format("{}/{}", "port", "proto")),
}
_SAMPLE = pl.struct(
    "ts",
    "uid",
    pl.col("source").alias("id.orig_h"),
    "id.orig_p",
    pl.col("target").alias("id.resp_h"),
    pl.coalesce("id.resp_p", "port").alias("id.resp_p"),
    "proto",
    *SAMPLE_FIELDS[4:],
)


def count_groups(findings: pl.DataFrame, by: str) -> pl.DataFrame:
    """A row for each group: its totals, lists of what it holds (the busiest first), samples, and
    the `verdicts` of its strongest subjects. The findings need a `score`.
    """
    ranked = _ranked(findings, by)
    verdict = pl.struct("detection", "family", "measures", "support")
    groups = findings.group_by(by).agg(
        pl.col(*TOTALS).sum(),
        pl.col("start").min(),
        pl.col("end", "longest", "score").max(),
        pl.col("folded").any(),
        logs=pl.col("log").unique(),
    )
    leading = ranked.group_by(by).agg(
        pl.col("family", "direction").first(),
        queries=pl.col("query").drop_nulls().n_unique(),
        sample_names=pl.col("query").drop_nulls().unique(maintain_order=True).head(_MOST_QUERIES),
    )
    strongest = ranked.filter(hash_of(by, "subject").is_first_distinct())
    hours = findings.group_by(by, "hour").agg(_CONNECTIONS.sum()).sort("hour")
    lists = [
        leading,
        _first(findings, strongest, by, _MOST_SUBJECTS, verdict.alias("verdicts")),
        _first(findings, ranked, by, _MOST_SAMPLES, _SAMPLE.alias("samples")),
        hours.group_by(by).agg(hours="hour", hourly="connections"),
        *(_busiest(findings, by, name) for name in _LISTED),
    ]
    for listed in lists:
        groups = groups.join(listed, by, "left")
    return groups.with_columns(pl.col(*_LISTED).fill_null([]))


def _ranked(findings: pl.DataFrame, by: str) -> pl.DataFrame:
    """Each finding's `index` and a few of its columns, the strongest first."""
    measures = pl.col("measures")
    texts = findings.select(measures.filter(measures.hash().is_first_distinct()))
    order = findings.with_columns(
        looked_up(findings, texts.with_columns(rank=measures.rank()), "measures")["rank"]
    ).select(
        pl.arg_sort_by(
            measures.is_null(),
            -pl.col("score"),
            -_CONNECTIONS.sum().over("subject"),
            *("rank", "start", "source", "target", "port", "query", "claimed", "uid"),
        )
    )
    kept = findings.select(by, "subject", "family", "direction", "query").with_row_index()
    return kept[order.to_series()]


def _first(
    findings: pl.DataFrame, ranked: pl.DataFrame, by: str, most: int, value: pl.Expr
) -> pl.DataFrame:
    places = ranked.group_by(by).agg(pl.col("index").head(most))["index"]
    return (
        findings[places.explode(empty_as_null=False)].select(by, value).group_by(by).agg(pl.all())
    )


def _busiest(findings: pl.DataFrame, by: str, name: str) -> pl.DataFrame:
    """Among equals, the first seen comes first."""
    return (
        findings.with_columns(_CONNECTIONS * ~pl.col("folded").fill_null(False))
        .group_by(by, _LISTED[name].alias(name))
        .agg(_CONNECTIONS.sum(), pl.col("start").min())
        .drop_nulls(name)
        .sort(-_CONNECTIONS, "start", name)
        .group_by(by)
        .agg(name)
    )
