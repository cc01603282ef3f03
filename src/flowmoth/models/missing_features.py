"""Noticing that a source of traffic cannot supply features that a model was trained with."""

import math

import polars as pl

from flowmoth.core.tally import Tally
from flowmoth.io.labels import listing
from flowmoth.models.detector import Detector

_ENOUGH_ROWS = 200


class GapWatch:
    """Warns once of the features that normal training rows had and the first connections lack.

    It judges by answered connections, since Zeek gives a failed one no sizes or service.
    """

    def __init__(self, detector: Detector, tally: Tally) -> None:
        self._tally = tally
        self._lacking = [name for name in detector.spec.names if _is_usually_set(detector, name)]
        self._rows = 0

    def see(self, features: pl.DataFrame) -> None:
        if not self._lacking:
            return
        answered = features.filter(pl.col("failed").fill_null(0) == 0)
        self._lacking = [name for name in self._lacking if not answered[name].count()]
        self._rows += answered.height
        if self._lacking and self._rows >= _ENOUGH_ROWS:
            self._tally.warn(
                f"the input cannot supply {len(self._lacking)} of the model's features "
                f"({listing(self._lacking, 8)}), so expect more errors: train on traffic from "
                "the same kind of source"
            )
            self._lacking = []


def _is_usually_set(detector: Detector, name: str) -> bool:
    usual = detector.normal_range(name)[0]
    categories = detector.encoder.categories.get(name)
    return bool(categories[int(usual)]) if categories else not math.isnan(usual)
