"""How well verdicts match labels."""

from collections.abc import Collection
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from flowmoth.core.curves import Curve
from flowmoth.core.intervals import Interval, around, middle, resampled, wilson
from flowmoth.core.schema import NORMAL, UNKNOWN

PARTIAL_AREA_UP_TO = 0.05
"""The highest false-alarm rate in the partial area: no detector is run beyond it."""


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
    family_accuracy: float
    """Share of rows given the right family. `unknown` is never right."""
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
    without_training_rows: "Evaluation | None" = None
    """The same figures on the other rows, if some rows but not all were in training."""
    unlabelled_rows: int = 0
    incidents: dict[str, Any] | None = field(default=None)
    """For traffic: attackers found, and false incidents a day."""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def compare_verdicts(
    verdicts: pl.DataFrame, seen_families: Collection[str], seen_labels: Collection[str]
) -> Evaluation:
    """Evaluate a frame with `alert`, `family`, `score`, `true_family` and `label` columns."""
    is_attack = pl.col("true_family") != NORMAL
    marked = verdicts.with_columns(
        is_attack=is_attack,
        right=pl.col("alert") == is_attack,
        named=(pl.col("family") == pl.col("true_family")) & (pl.col("family") != UNKNOWN),
        seen=pl.col("label").is_in(list(seen_labels)),
    )
    attacks, normal = marked.filter("is_attack"), marked.filter(~is_attack)
    unseen = attacks.filter(~pl.col("seen"))
    rates = {
        "accuracy": marked["right"],
        "detection_rate": attacks["alert"],
        "false_alarm_rate": normal["alert"],
        "precision": marked.filter("alert")["is_attack"],
        "family_accuracy": marked["named"],
        "seen_detection_rate": attacks.filter("seen")["alert"],
        "unseen_detection_rate": unseen["alert"],
    }
    figures: dict[str, Any] = {name: _share(flags) for name, flags in rates.items()}
    intervals = {name: wilson(figures[name], len(f)) for name, f in rates.items() if len(f)}
    figures |= dict.fromkeys(("f1", "mcc", "roc_auc", "partial_auc", "pr_auc")) | {"curve": []}
    two_sided = bool(len(attacks) and len(normal))
    for name, (value, interval) in _from_confusion(marked, two_sided).items():
        figures[name], intervals[name] = value, interval
    if two_sided:
        curve = Curve.of(marked["score"].to_numpy(), marked["is_attack"].to_numpy())
        figures |= {
            "roc_auc": curve.area(),
            "partial_auc": curve.area(PARTIAL_AREA_UP_TO),
            "pr_auc": min(curve.average_precision(), 1.0),
            "curve": curve.points(),
        }
        intervals["roc_auc"] = around(figures["roc_auc"], curve.area_error())
        intervals["pr_auc"] = wilson(figures["pr_auc"], len(attacks))
    families = _class_results(marked, "true_family", seen_families)
    return Evaluation(
        rows=len(marked),
        normal_rows=len(normal),
        attack_rows=len(attacks),
        intervals=intervals,
        families=_with_precision(families, marked),
        unseen_types=_class_results(unseen, "label", ()),
        confusion=_confusion(marked),
        **figures,
    )


def _from_confusion(marked: pl.DataFrame, two_sided: bool) -> dict[str, tuple[float, Interval]]:
    """Macro-F1, and with both normal and attack rows F1 and MCC, each with its interval."""
    keys = ["true_family", "family", "is_attack", "alert", "named"]
    cells = marked.group_by(keys).len().sort(keys)
    truth, verdict, is_attack, alert, named = (cells[key].to_numpy() for key in keys)
    observed = cells["len"].to_numpy()
    counts = np.vstack([observed, resampled(observed)]).astype(float)

    def rows(chosen: np.ndarray) -> np.ndarray:
        return counts[:, chosen].sum(axis=1)

    def f1(right: np.ndarray, true: np.ndarray, given: np.ndarray) -> np.ndarray:
        return 2 * rows(right) / np.maximum(rows(true) + rows(given), 1)

    each = [
        f1(named & (truth == name), truth == name, verdict == name) for name in np.unique(truth)
    ]
    found = {"macro_f1": np.mean(each, axis=0)}
    if two_sided:
        agreeing = rows(is_attack & alert) * rows(~is_attack & ~alert)
        differing = rows(is_attack & ~alert) * rows(~is_attack & alert)
        margins = rows(is_attack) * rows(~is_attack) * rows(alert) * rows(~alert)
        found["mcc"] = (agreeing - differing) / np.sqrt(np.maximum(margins, 1))
        found["f1"] = f1(is_attack & alert, is_attack, alert)
    return {name: (float(values[0]), middle(values[1:])) for name, values in found.items()}


def _share(flags: pl.Series) -> float | None:
    return int(flags.sum()) / len(flags) if len(flags) else None


def _class_results(marked: pl.DataFrame, by: str, seen: Collection[str]) -> dict[str, ClassResult]:
    table = marked.group_by(by).agg(pl.len(), pl.col("right").mean(), pl.col("named").mean())
    ordered = table.sort(pl.col(by) != NORMAL, "len", by, descending=[False, True, False])
    return {
        name: ClassResult(rows, recall, named, name in seen, wilson(recall, rows))
        for name, rows, recall, named in ordered.iter_rows()
    }


def _with_precision(
    families: dict[str, ClassResult], marked: pl.DataFrame
) -> dict[str, ClassResult]:
    given = dict(marked["family"].value_counts().iter_rows())

    def completed(result: ClassResult, verdicts: int) -> ClassResult:
        right = round(result.named * result.rows)
        precision = right / verdicts if verdicts else None
        return replace(result, precision=precision, f1=2 * right / (result.rows + verdicts))

    return {name: completed(result, given.get(name, 0)) for name, result in families.items()}


def _confusion(marked: pl.DataFrame) -> dict[str, dict[str, int]]:
    counts = marked.group_by("true_family", "family").len()
    confusion: dict[str, dict[str, int]] = {}
    order = [pl.col("true_family") != NORMAL, "true_family", pl.col("family") != NORMAL, "family"]
    for truth, verdict, rows in counts.sort(order).iter_rows():
        confusion.setdefault(truth, {})[verdict] = rows
    return confusion
