"""The rank of each alert among all alerts, in bounded memory."""

from array import array
from collections.abc import Sequence

import numpy as np
import polars as pl

MOST_RANKED = 1_000_000


class Ranks:
    """Keeps the row and score of the strongest alerts. Of equal scores the earlier row is first."""

    def __init__(self, most: int = MOST_RANKED) -> None:
        self._most = most
        self._rows, self._scores = array("d"), array("d")

    def add(self, alerts: pl.DataFrame) -> None:
        for kept, name in ((self._rows, "row"), (self._scores, "score")):
            kept.frombytes(alerts[name].cast(pl.Float64).to_numpy().tobytes())
        if len(self._rows) > 2 * self._most:
            self._keep_the_strongest()

    def of(self, rows: Sequence[int]) -> dict[int, int]:
        """Each row's rank from 1, unless it is beyond those kept."""
        self._keep_the_strongest()
        places = np.flatnonzero(np.isin(self._rows, rows)).tolist()
        return {int(self._rows[place]): place + 1 for place in places}

    def rows(self) -> list[int]:
        """Those that have a rank."""
        self._keep_the_strongest()
        return list(map(int, self._rows))

    def _keep_the_strongest(self) -> None:
        rows, scores = np.asarray(self._rows), np.asarray(self._scores)
        order = np.lexsort((rows, -scores))[: self._most]
        self._rows, self._scores = (array("d", part[order].tobytes()) for part in (rows, scores))
