"""Noticing that an input is unlike the traffic on which the threshold was set."""

from typing import Any

import numpy as np
import polars as pl

from flowmoth.core.memory import detached
from flowmoth.core.tally import Tally
from flowmoth.models.detector import Detector
from flowmoth.models.familiarity import Familiarity, Unfamiliar

_ROWS_PER_CHECK = 100_000
_FEWEST_ROWS = 100
_SAMPLE_ROWS = 1000
_NOTABLE_SHARE = 0.12
_FEWEST_DISTINCT_ROWS = 20
_GOLDEN_RATIO = (5**0.5 - 1) / 2
_ADVICE = "run `flowmoth calibrate` on normal traffic from this network, or train on it"


class RunningSample:
    """Rows from all over a stream of frames, however it is cut, in bounded memory."""

    def __init__(self, size: int) -> None:
        self._size, self._seen, self._highest_lot = size, 0, 1.0
        self._frames: list[pl.DataFrame] = []
        self._lots = np.zeros(0)

    def __len__(self) -> int:
        return min(self._seen, self._size)

    def add(self, frame: pl.DataFrame) -> None:
        lots = np.arange(self._seen, self._seen + frame.height) * _GOLDEN_RATIO % 1
        self._seen += frame.height
        if (drawn := lots < self._highest_lot).any():
            self._frames.append(frame.filter(drawn))
            self._lots = np.append(self._lots, lots[drawn])
        if len(self._lots) > 2 * self._size:
            self._frames, self._lots = [detached(self.rows())], np.sort(self._lots)[: self._size]
            self._highest_lot = self._lots[-1]

    def rows(self) -> pl.DataFrame:
        return pl.concat(self._frames)[np.argsort(self._lots)[: self._size]]


class DriftWatch:
    """Warns once: when many rows are unlike any training row, or the p-values have shifted.

    Attacks give small p-values too, so those are judged by the rows that raise no alert. Without
    drift, half of them have a p-value above one half. To a baseline every attack is unfamiliar, so
    only its p-values can tell drift.
    """

    def __init__(self, detector: Detector, tally: Tally) -> None:
        calibration = detector.calibration
        at_threshold = float(calibration.p_values(np.array([calibration.threshold]))[0])
        self._alert_below = at_threshold
        self._typical_above = (1 + at_threshold) / 2
        self._detector, self._tally = detector, tally
        self._familiarity = Familiarity(detector)
        # A rule file has seen no rows from which an input could drift.
        self._done = not len(calibration.scores)
        self._start_over()

    def see(self, p_values: Any, features: pl.DataFrame | None = None) -> None:
        """Without the rows' `features`, only gross drift is noticed."""
        if self._done:
            return
        values = np.asarray(p_values)
        self._rows += len(values)
        self._passed += int((values >= self._alert_below).sum())
        self._typical += int((values > self._typical_above).sum())
        if features is not None:
            self._sample.add(features)
        if self._rows >= self._next_check:
            self._check(at_end=False)

    def finish(self) -> None:
        if not self._done:
            self._check(at_end=True)

    def _start_over(self) -> None:
        self._rows = self._passed = self._typical = 0
        self._next_check = _ROWS_PER_CHECK
        self._sample = RunningSample(_SAMPLE_ROWS)

    def _check(self, *, at_end: bool) -> None:
        found = Unfamiliar(0.0, 0, [])
        if len(self._sample) >= _FEWEST_ROWS and len(self._detector.fingerprints):
            found = self._familiarity.of(self._detector.conformed(self._sample.rows()))
        notable = (
            found.share > self._detector.calibration.unfamiliar_share + _NOTABLE_SHARE
            and found.distinct_rows >= _FEWEST_DISTINCT_ROWS
        )
        moved = f", most of all in {', '.join(found.features)}" if notable else ""
        known_attacks = len(self._sample) and len(self._detector.fusion.references) > 1
        if notable and not self._detector.is_baseline:
            self._warn(
                f"{found.share:.0%} of the rows are unlike any training row{moved}: unless they "
                f"are new attacks, the input has drifted, so {_ADVICE}"
            )
        elif self._passed >= _FEWEST_ROWS:
            if self._typical < 0.15 * self._passed:
                self._warn(f"the input has drifted from the model's normal rows{moved}: {_ADVICE}")
        elif not at_end:
            # A flood fills many checks with alerts alone; wait for rows to judge by.
            self._next_check = self._rows + _ROWS_PER_CHECK
            return
        elif self._rows >= _FEWEST_ROWS and self._typical < 0.05 * self._rows and not known_attacks:
            self._warn(
                f"almost no row is like the model's normal rows{moved}: unless the input is nearly "
                f"all attack, it has drifted, so {_ADVICE}"
            )
        self._start_over()

    def _warn(self, text: str) -> None:
        self._done = True
        self._tally.warn(text)
