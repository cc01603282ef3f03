"""How well verdicts match labels."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from flowmoth.core.curves import Curve
from flowmoth.core.figures import (
    IS_ATTACK,
    NAMED,
    PARTIAL_AREA_UP_TO,
    SHARES,
    Figures,
    WeightedFigures,
    bootstrap_weights,
    distinct_verdicts,
    fewest_groups,
    groups_of,
    verdict_figures,
)
from flowmoth.core.intervals import Interval, around, middle, resampled, share_interval, wilson
from flowmoth.core.schema import NORMAL
from flowmoth.core.shortcuts import Shortcut

_OTHER_FIGURES = ("f1", "mcc", "macro_f1", "roc_auc", "partial_auc", "pr_auc")
"""The figures that are no plain share of rows."""


@dataclass(frozen=True)
class ClassResult:
    """The verdicts on the rows of one family, or of one attack type."""

    rows: int
    recall: float
    """Share on the right side of the threshold: alerted for an attack, passed for normal."""
    named: float
    """Share that was given the right family."""
    seen: bool
    """Whether training held any row of it."""
    recall_interval: Interval
    precision: float | None = None
    """Share of the verdicts of this family that were right. None if there were none."""
    f1: float | None = None
    """Of `named` and `precision`."""


@dataclass(frozen=True)
class Evaluation:
    """A detector's results on labelled rows. A rate with no rows behind it is None."""

    rows: int
    normal_rows: int
    attack_rows: int
    groups: int | None
    """How many groups the intervals count. None if they count rows."""
    accuracy: float
    """Normal against attack."""
    detection_rate: float | None
    false_alarm_rate: float | None
    precision: float | None
    f1: float | None
    mcc: float | None
    """Matthews' correlation of alerts with attacks."""
    roc_auc: float | None
    partial_auc: float | None
    """The mean detection rate over false-alarm rates up to `PARTIAL_AREA_UP_TO`."""
    pr_auc: float | None
    """The area under the precision-recall curve, as average precision."""
    attacks_named: float | None
    """Share of the attack rows that were given their own family. `unknown` is never right."""
    family_accuracy: float
    """The same share of all rows, so normal rows that pass count as right."""
    macro_f1: float
    """The mean F1 of the true families, normal among them."""
    intervals: dict[str, Interval]
    """Of 95%, by the name of their figure."""
    families: dict[str, ClassResult]
    unseen_types: dict[str, ClassResult]
    """Attack types that training never saw."""
    seen_detection_rate: float | None
    unseen_detection_rate: float | None
    confusion: dict[str, dict[str, int]]
    """Rows by true family, then by the verdict's family."""
    curve: list[tuple[float, float]]
    """False-alarm rate and detection rate as the threshold falls."""
    target_false_alarm_rate: float | None = None
    rows_also_in_training: int = 0
    rows_also_in_calibration: int = 0
    """Rows that equal one on which `calibrate` set the threshold."""
    without_training_rows: "Evaluation | None" = None
    """The same figures on the other rows, if some but not all were in training or calibration."""
    shortcut: Shortcut | None = None
    """A test of one feature that tells these rows apart as well as the model does."""
    unlabelled_rows: int = 0
    incidents: dict[str, Any] | None = field(default=None)
    """For traffic: attackers found, and false incidents a day."""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def compare_verdicts(
    verdicts: pl.DataFrame, seen_families: Collection[str], seen_labels: Collection[str]
) -> Evaluation:
    """Evaluate a frame with `alert`, `family`, `score`, `true_family` and `label` columns.

    With a `group` column of numbers, intervals allow for the rows of a group being alike.
    """
    seen = pl.col("label").is_in(list(seen_labels))
    shares = SHARES | {
        "seen_detection_rate": (pl.col("alert"), IS_ATTACK & seen),
        "unseen_detection_rate": (pl.col("alert"), IS_ATTACK & ~seen),
    }
    found = {**share_estimates(verdicts, shares), **_other_estimates(verdicts)}
    figures: dict[str, Any] = dict.fromkeys([*shares, *_OTHER_FIGURES])
    figures |= {name: value for name, (value, _) in found.items()}
    curve, attack_rows = curve_of(verdicts), len(verdicts.filter(IS_ATTACK))
    families = _class_results(verdicts, "true_family", seen_families)
    return Evaluation(
        rows=len(verdicts),
        normal_rows=len(verdicts) - attack_rows,
        attack_rows=attack_rows,
        groups=verdicts["group"].n_unique() if "group" in verdicts else None,
        intervals={name: interval for name, (_, interval) in found.items() if interval},
        families=_with_precision(families, verdicts),
        unseen_types=_class_results(verdicts.filter(IS_ATTACK & ~seen), "label", ()),
        confusion=_confusion(verdicts),
        curve=curve.points() if curve else [],
        **figures,
    )


def curve_of(verdicts: pl.DataFrame) -> Curve | None:
    """None without both normal and attack rows."""
    is_attack = verdicts.select(IS_ATTACK).to_series().to_numpy()
    if is_attack.all() or not is_attack.any():
        return None
    return Curve.of(verdicts["score"].to_numpy(), is_attack)


def share_estimates(
    verdicts: pl.DataFrame, shares: Mapping[str, tuple[pl.Expr, pl.Expr]]
) -> dict[str, tuple[float, Interval]]:
    """The value and interval of each share that has rows behind it."""
    return {
        name: share_estimate(rows, hit)
        for name, (hit, among) in shares.items()
        if len(rows := verdicts.filter(among))
    }


def share_estimate(rows: pl.DataFrame, hit: pl.Expr) -> tuple[float, Interval]:
    hits = rows.select(hit.cast(pl.Float64)).to_series().to_numpy()
    groups = rows["group"].to_numpy() if "group" in rows else None
    return float(hits.mean()), share_interval(hits, groups)


def _other_estimates(verdicts: pl.DataFrame) -> Mapping[str, tuple[float, Interval | None]]:
    """Those of `_OTHER_FIGURES` that these rows have."""
    if "group" in verdicts:
        weighted = WeightedFigures(verdicts, PARTIAL_AREA_UP_TO)
        weights = chain([np.ones(len(verdicts))], bootstrap_weights(groups_of(verdicts)))
        return _from_samples(weighted.of(weights), fewest_groups(verdicts))
    # Independent rows have closed forms, or need only their counts drawn again.
    cells, places = distinct_verdicts(verdicts)
    counts = np.bincount(places)
    found = _from_samples(verdict_figures(cells, np.vstack([counts, resampled(counts)])))
    if curve := curve_of(verdicts):
        area, precision = curve.area(), curve.average_precision()
        found["roc_auc"] = area, around(area, curve.area_error())
        found["pr_auc"] = precision, wilson(precision, float(curve.detected[-1]))
        found["partial_auc"] = curve.area(PARTIAL_AREA_UP_TO), None
    return found


def _from_samples(
    figures: Figures, groups: float | None = None
) -> dict[str, tuple[float, Interval | None]]:
    """The first sample is the rows as they are."""
    return {
        name: (float(values[0]), middle(values[1:], float(values[0]), groups))
        for name, values in figures.items()
        if name in _OTHER_FIGURES and not np.isnan(values[0])
    }


def by_class(verdicts: pl.DataFrame, column: str) -> dict[str, pl.DataFrame]:
    """The rows of each value: the normal ones, then the commonest first."""
    parts = {str(key): rows for (key,), rows in verdicts.group_by(column)}
    return {
        key: parts[key] for key in sorted(parts, key=lambda k: (k != NORMAL, -len(parts[k]), k))
    }


def _class_results(
    verdicts: pl.DataFrame, column: str, seen: Collection[str]
) -> dict[str, ClassResult]:
    def result(name: str, rows: pl.DataFrame) -> ClassResult:
        recall, interval = share_estimate(rows, pl.col("alert") == IS_ATTACK)
        named = len(rows.filter(NAMED)) / len(rows)
        return ClassResult(len(rows), recall, named, name in seen, interval)

    return {name: result(name, rows) for name, rows in by_class(verdicts, column).items()}


def _with_precision(
    families: dict[str, ClassResult], verdicts: pl.DataFrame
) -> dict[str, ClassResult]:
    given = dict(verdicts["family"].value_counts().iter_rows())

    def completed(result: ClassResult, calls: int) -> ClassResult:
        right = round(result.named * result.rows)
        precision = right / calls if calls else None
        return replace(result, precision=precision, f1=2 * right / (result.rows + calls))

    return {name: completed(result, given.get(name, 0)) for name, result in families.items()}


def _confusion(verdicts: pl.DataFrame) -> dict[str, dict[str, int]]:
    counts = verdicts.group_by("true_family", "family").len()
    confusion: dict[str, dict[str, int]] = {}
    order = [pl.col("true_family") != NORMAL, "true_family", pl.col("family") != NORMAL, "family"]
    for truth, verdict, rows in counts.sort(order).iter_rows():
        confusion.setdefault(truth, {})[verdict] = rows
    return confusion
