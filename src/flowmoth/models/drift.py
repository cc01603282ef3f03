"""Noticing that an input is unlike the traffic on which the threshold was set."""

from typing import Any

import numpy as np

from flowmoth.core.tally import Tally
from flowmoth.models.detector import Detector

_ROWS_PER_CHECK = 100_000
_FEWEST_ROWS = 100
_ADVICE = "run `flowmoth calibrate` on normal traffic from this network, or train on it"


class DriftWatch:
    """Warns once when p-values stop looking like those of the calibration rows.

    Attacks give small p-values too, so it judges by the rows that raise no alert. Without drift,
    half of those have a p-value above one half.
    """

    def __init__(self, detector: Detector, tally: Tally) -> None:
        calibration = detector.calibration
        at_threshold = float(calibration.p_values(np.array([calibration.threshold]))[0])
        self._alert_below = at_threshold
        self._typical_above = (1 + at_threshold) / 2
        self._tally = tally
        self._warned = False
        self._rows = self._passed = self._typical = 0

    def see(self, p_values: Any) -> None:
        values = np.asarray(p_values)
        self._rows += len(values)
        self._passed += int((values >= self._alert_below).sum())
        self._typical += int((values > self._typical_above).sum())
        if self._rows >= _ROWS_PER_CHECK:
            self._check(at_end=False)

    def finish(self) -> None:
        self._check(at_end=True)

    def _check(self, *, at_end: bool) -> None:
        if self._passed >= _FEWEST_ROWS:
            if self._typical < 0.15 * self._passed:
                self._warn(f"the input has drifted from the model's normal rows: {_ADVICE}")
        elif not at_end:
            # A flood fills many checks with alerts alone; wait for rows to judge by.
            return
        elif self._rows >= _FEWEST_ROWS and self._typical < 0.05 * self._rows:
            self._warn(
                "almost no row is like the model's normal rows: unless the input is nearly all "
                f"attack, it has drifted, so {_ADVICE}"
            )
        self._rows = self._passed = self._typical = 0

    def _warn(self, text: str) -> None:
        if not self._warned:
            self._warned = True
            self._tally.warn(text)
