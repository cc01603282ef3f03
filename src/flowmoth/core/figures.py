"""A detector's figures when its rows are weighted, which is all that resampling needs."""

from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from flowmoth.core.curves import Curve
from flowmoth.core.intervals import effective_groups
from flowmoth.core.schema import NORMAL, UNKNOWN

PARTIAL_AREA_UP_TO = 0.05
"""The highest false-alarm rate in the partial area: no detector is run beyond it."""
RESAMPLES = 1000

Figures = dict[str, np.ndarray]
"""Each figure's value in each sample. It is NaN where a sample has no row behind the figure."""

IS_ATTACK = pl.col("true_family") != NORMAL
NAMED = (pl.col("family") == pl.col("true_family")) & (pl.col("family") != UNKNOWN)
SHARES: dict[str, tuple[pl.Expr, pl.Expr]] = {
    "detection_rate": (pl.col("alert"), IS_ATTACK),
    "false_alarm_rate": (pl.col("alert"), ~IS_ATTACK),
    "accuracy": (pl.col("alert") == IS_ATTACK, pl.lit(True)),
    "precision": (IS_ATTACK, pl.col("alert")),
    "attacks_named": (NAMED, IS_ATTACK),
    "family_accuracy": (NAMED, pl.lit(True)),
}
"""The figures that are shares of rows: which rows count, and among which."""

_VERDICT_COLUMNS = ("true_family", "alert", "family")


def shares_of(verdicts: pl.DataFrame) -> dict[str, tuple[pl.Expr, pl.Expr]]:
    """Those of `SHARES` for which the frame has the columns."""
    return {
        name: parts
        for name, parts in SHARES.items()
        if all(column in verdicts for part in parts for column in part.meta.root_names())
    }


def verdict_figures(cells: pl.DataFrame, counts: np.ndarray) -> Figures:
    """From the distinct verdicts, and the count of each in each sample: shape (samples, cells)."""

    def rows(chosen: pl.Expr) -> np.ndarray:
        mask = cells.with_columns(chosen=chosen)["chosen"].to_numpy()
        return counts[:, mask].sum(axis=1, dtype=float)

    def f1(right: pl.Expr, true: pl.Expr, given: pl.Expr) -> np.ndarray:
        return 2 * rows(right) / np.where(rows(true) > 0, rows(true) + rows(given), np.nan)

    alert = pl.col("alert")
    with np.errstate(invalid="ignore"):
        found = {
            name: rows(hit & among) / rows(among) for name, (hit, among) in shares_of(cells).items()
        }
        if "alert" in cells:
            agreeing = rows(IS_ATTACK & alert) * rows(~IS_ATTACK & ~alert)
            differing = rows(IS_ATTACK & ~alert) * rows(~IS_ATTACK & alert)
            classes = rows(IS_ATTACK) * rows(~IS_ATTACK)
            margins = np.maximum(classes * rows(alert) * rows(~alert), 1)
            found["f1"] = np.where(classes > 0, f1(IS_ATTACK & alert, IS_ATTACK, alert), np.nan)
            found["mcc"] = np.where(classes > 0, (agreeing - differing) / np.sqrt(margins), np.nan)
        if "family" in cells:
            truth, verdict = pl.col("true_family"), pl.col("family")
            each = [
                f1(NAMED & (truth == name), truth == name, verdict == name)
                for name in cells["true_family"].unique().sort()
            ]
            found["macro_f1"] = np.nanmean(each, axis=0)
    return found


def distinct_verdicts(verdicts: pl.DataFrame) -> tuple[pl.DataFrame, np.ndarray]:
    """The different combinations of truth and verdict, and each row's place among them."""
    keys = [name for name in _VERDICT_COLUMNS if name in verdicts]
    cells = verdicts.select(keys).unique().sort(keys)
    places = verdicts.select(keys).join(cells.with_row_index(), keys, maintain_order="left")
    return cells, places["index"].to_numpy().astype(np.intp)


class WeightedFigures:
    """Of a frame with `true_family` and `score`, and perhaps `alert` and `family`.

    The rows are sorted once, so that each set of weights costs only a count.
    """

    def __init__(self, verdicts: pl.DataFrame, false_alarm_rate: float) -> None:
        self._false_alarm_rate = false_alarm_rate
        self._cells, self._cell_of_row = distinct_verdicts(verdicts)
        is_attack = verdicts.select(IS_ATTACK).to_series().to_numpy()
        scores = verdicts["score"].to_numpy()
        # Normal rows between two attacks' scores lie on one level stretch of every curve.
        corners = np.unique(-scores[is_attack])
        steps = np.searchsorted(corners, -scores) + np.searchsorted(corners, -scores, "right")
        kept, steps = np.unique(steps, return_inverse=True)
        self._n_steps = len(kept)
        self._step_of_row = steps + self._n_steps * is_attack

    def of(self, samples: Iterable[np.ndarray]) -> Figures:
        """The figures under each sample, which is a weight for each row."""
        counts, of_curves = [], []
        for weights in samples:
            counts.append(np.bincount(self._cell_of_row, weights, len(self._cells)))
            of_curves.append(self._curve_figures(weights))
        names = ("detection_at_rate", "partial_auc", "roc_auc", "pr_auc")
        found = dict(zip(names, np.array(of_curves).T, strict=True))
        return found | verdict_figures(self._cells, np.array(counts))

    def _curve_figures(self, weights: np.ndarray) -> list[float]:
        totals = np.zeros((2, self._n_steps + 1))
        steps = np.bincount(self._step_of_row, weights, 2 * self._n_steps).reshape(2, -1)
        np.cumsum(steps, axis=1, out=totals[:, 1:])
        if not totals[:, -1].all():
            return [np.nan] * 4
        curve = Curve(*totals)
        return [
            curve.detection_at(self._false_alarm_rate),
            curve.area(PARTIAL_AREA_UP_TO),
            curve.area(),
            curve.average_precision(),
        ]


def groups_of(verdicts: pl.DataFrame) -> np.ndarray:
    """Each row's number from 0 by the `group` column. Without one, a row is its own group."""
    if "group" not in verdicts:
        return np.arange(len(verdicts))
    return np.unique(verdicts["group"].to_numpy(), return_inverse=True)[1]


def fewest_groups(verdicts: pl.DataFrame) -> float | None:
    """The effective groups of the attacks or of the normal rows, whichever has fewer; 2 or more."""
    if "group" not in verdicts:
        return None
    sides = (rows["group"].unique_counts().to_numpy() for _, rows in verdicts.group_by(IS_ATTACK))
    return max(min(map(effective_groups, sides)), 2)


def bootstrap_weights(groups: np.ndarray) -> Iterator[np.ndarray]:
    """How often each row is drawn when whole groups are drawn. Every call draws the same."""
    rng, count = np.random.default_rng(0), int(groups.max()) + 1
    for _ in range(RESAMPLES):
        yield np.bincount(rng.integers(count, size=count), minlength=count).astype(float)[groups]
