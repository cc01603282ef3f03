"""How well verdicts match labels."""

from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import polars as pl

from flowmoth.core.schema import NORMAL, UNKNOWN

_CURVE_POINTS = 200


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
    roc_auc: float | None
    family_accuracy: float
    """Share of rows given the right family. `unknown` is never right."""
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
    unlabelled_rows: int = 0
    incidents: dict[str, Any] | None = field(default=None)
    """For traffic: attackers found, and false incidents a day."""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def detection_curve(scores: np.ndarray, is_attack: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """False-alarm and detection rates at each distinct threshold, from (0, 0) to (1, 1)."""
    order = np.argsort(-scores, kind="stable")
    last_of_ties = np.append(np.flatnonzero(np.diff(scores[order])), len(order) - 1)
    detected = np.append(0, np.cumsum(is_attack[order])[last_of_ties])
    false_alarms = np.append(0, last_of_ties + 1) - detected
    return false_alarms / false_alarms[-1], detected / detected[-1]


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
    roc_auc, curve = None, []
    if len(attacks) and len(normal):
        x, y = detection_curve(marked["score"].to_numpy(), marked["is_attack"].to_numpy())
        roc_auc, curve = float(np.trapezoid(y, x)), _thin_curve(x, y)
    return Evaluation(
        rows=len(marked),
        normal_rows=len(normal),
        attack_rows=len(attacks),
        accuracy=_share(marked["right"]) or 0.0,
        detection_rate=_share(attacks["alert"]),
        false_alarm_rate=_share(normal["alert"]),
        precision=_share(marked.filter("alert")["is_attack"]),
        roc_auc=roc_auc,
        family_accuracy=_share(marked["named"]) or 0.0,
        families=_class_results(marked, "true_family", seen_families),
        unseen_types=_class_results(unseen, "label", ()),
        seen_detection_rate=_share(attacks.filter("seen")["alert"]),
        unseen_detection_rate=_share(unseen["alert"]),
        confusion=_confusion(marked),
        curve=curve,
    )


def _share(flags: pl.Series) -> float | None:
    return int(flags.sum()) / len(flags) if len(flags) else None


def _class_results(marked: pl.DataFrame, by: str, seen: Collection[str]) -> dict[str, ClassResult]:
    table = marked.group_by(by).agg(pl.len(), pl.col("right").mean(), pl.col("named").mean())
    ordered = table.sort(pl.col(by) != NORMAL, "len", by, descending=[False, True, False])
    return {
        name: ClassResult(rows, recall, named, name in seen)
        for name, rows, recall, named in ordered.iter_rows()
    }


def _confusion(marked: pl.DataFrame) -> dict[str, dict[str, int]]:
    counts = marked.group_by("true_family", "family").len()
    confusion: dict[str, dict[str, int]] = {}
    order = [pl.col("true_family") != NORMAL, "true_family", pl.col("family") != NORMAL, "family"]
    for truth, verdict, rows in counts.sort(order).iter_rows():
        confusion.setdefault(truth, {})[verdict] = rows
    return confusion


def _thin_curve(x: np.ndarray, y: np.ndarray) -> list[tuple[float, float]]:
    """Keep points evenly on a log axis of false alarms, where operating points lie."""
    wanted = np.append(0, np.geomspace(1e-5, 1, _CURVE_POINTS))
    kept = np.unique(np.append(0, np.searchsorted(x, wanted, side="right") - 1))
    return list(zip(x[kept].tolist(), y[kept].tolist(), strict=True))
