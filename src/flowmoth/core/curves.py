"""Detection against false alarms, and precision against recall, over every threshold."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

_CURVE_POINTS = 200


@dataclass(frozen=True)
class Curve:
    """Counts of alerts as the threshold falls past each distinct score, from none to all."""

    false_alarms: np.ndarray
    detected: np.ndarray

    @staticmethod
    def of(scores: np.ndarray, is_attack: np.ndarray) -> "Curve":
        """There must be both normal and attack rows."""
        order = np.argsort(-scores, kind="stable")
        last_of_ties = np.append(np.flatnonzero(np.diff(scores[order])), len(order) - 1)
        detected = np.append(0, np.cumsum(is_attack[order])[last_of_ties])
        return Curve(np.append(0, last_of_ties + 1) - detected, detected)

    @cached_property
    def rates(self) -> tuple[np.ndarray, np.ndarray]:
        return self.false_alarms / self.false_alarms[-1], self.detected / self.detected[-1]

    def detection_at(self, false_alarm_rate: float) -> float:
        """Rows that tie at the threshold count in proportion."""
        return float(np.interp(false_alarm_rate, *self.rates))

    def area(self, up_to: float = 1.0) -> float:
        """The mean detection rate over false-alarm rates from 0 to `up_to`: ROC AUC, or partial."""
        x, y = self.rates
        end = int(np.searchsorted(x, up_to))
        last = np.interp(up_to, x[end - 1 : end + 1], y[end - 1 : end + 1])
        rest = (up_to - x[end - 1]) * (y[end - 1] + last) / 2
        return min(float((np.trapezoid(y[:end], x[:end]) + rest) / up_to), 1.0)

    def area_error(self) -> float:
        """DeLong's standard error of the whole area."""
        x, y = self.rates
        area, variance = self.area(), 0.0
        for counts, beaten in ((self.detected, 1 - x), (self.false_alarms, y)):
            squares = np.diff(counts) @ ((beaten[1:] + beaten[:-1]) / 2 - area) ** 2
            variance += squares / max(counts[-1] - 1, 1) / counts[-1]
        return float(np.sqrt(variance))

    def average_precision(self) -> float:
        """The area under the precision-recall curve, in steps."""
        precision = self.detected / np.maximum(self.detected + self.false_alarms, 1)
        return min(float(np.sum(np.diff(self.rates[1]) * precision[1:])), 1.0)

    def points(self) -> list[tuple[float, float]]:
        """Points evenly on a log axis of false alarms, where operating points lie."""
        x, y = self.rates
        wanted = np.append(0, np.geomspace(1e-5, 1, _CURVE_POINTS))
        kept = np.unique(np.append(0, np.searchsorted(x, wanted, side="right") - 1))
        return list(zip(x[kept].tolist(), y[kept].tolist(), strict=True))
