"""The trials' records as Markdown tables of medians over the seeds, in percent."""

from collections.abc import Iterator

import polars as pl

from benchmarks.detection.datasets import FILES
from benchmarks.detection.trials import KNOWN, OFFICIAL

LABELLED = ["fused", "neighbors", "trees", "rules", "LightGBM", "random forest", "plain KNN"]
ABLATION = ["equal weights", "mask", "weights", "mask and weights"]
OWN_THRESHOLD = ["detection", "false_alarms", "accuracy", "family_accuracy"]
REASONS = ["cleared", "lead_inside", "features_cited"]
UNLABELLED = ["baseline", "isolation forest"]


def tables(records: pl.DataFrame) -> Iterator[str]:
    records = records.with_columns(pl.col("data").cast(pl.Enum(list(FILES)))).sort("data", "task")
    figures = ["detection_at_1%", "detection_at_5%", "area_to_5%", "whole_area", *OWN_THRESHOLD]
    official = records.filter(task=OFFICIAL).unpivot(
        figures, index="detector", variable_name="figure"
    )
    yield _table("KDDTest+", official, ["figure"], "value", LABELLED)
    known = records.filter(task=KNOWN)
    left_out = records.filter(~pl.col("task").is_in([KNOWN, OFFICIAL])).rename({"task": "family"})
    for figure in ("detection_at_1%", "area_to_5%", "detection", "false_alarms"):
        name = _cell(figure)
        yield _table(f"Known attacks: {name}", known, ["data"], figure, LABELLED + UNLABELLED)
        yield _table(f"Left out: {name}", _means(left_out, figure), ["data"], figure, LABELLED)
    yield _table("Mask and weights", known, ["data"], "detection_at_1%", ABLATION)
    yield _table("Each left-out family", left_out, ["data", "family"], "detection_at_1%", LABELLED)
    reasons = known.filter(detector="fused").drop("detector")
    # The tables are in percent, and this is a count.
    reasons = reasons.with_columns(pl.col("features_cited") / 100)
    by_check = reasons.unpivot(REASONS, index="data", variable_name="detector")
    yield _table("Reasons", by_check, ["data"], "value", REASONS)


def _means(left_out: pl.DataFrame, figure: str) -> pl.DataFrame:
    """Over each set's families, and then over the sets."""
    name, mean = pl.col("data").cast(pl.String), pl.mean(figure)
    by_set = left_out.group_by(name, "detector", "seed", maintain_order=True).agg(mean)
    overall = by_set.group_by("detector", "seed").agg(mean).with_columns(data=pl.lit("mean"))
    return pl.concat([by_set, overall.select(by_set.columns)])


def _table(title: str, rows: pl.DataFrame, by: list[str], value: str, names: list[str]) -> str:
    medians = rows.drop_nulls(value).pivot(
        "detector", index=by, values=value, aggregate_function="median"
    )
    columns = [*by, *(name for name in names if name in medians.columns)]
    lines = [
        columns,
        ["---"] * len(by) + ["---:"] * (len(columns) - len(by)),
        *(map(_cell, row) for row in medians.select(columns).iter_rows()),
    ]
    return "\n".join([f"### {title}", "", *(f"| {' | '.join(line)} |" for line in lines), ""])


def _cell(value: str | float | None) -> str:
    return f"{100 * value:.1f}" if isinstance(value, float) else (value or "").replace("_", " ")
