"""How much time a stream of connections really covers."""

import numpy as np
import polars as pl

from flowmoth.core.events import END_TIME

DAY = 86400.0
_LONGEST_SILENCE = 1800.0


class Coverage:
    """Adds up the time between consecutive ends. A long silence is a gap in the record."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._last: float | None = None

    def see(self, connections: pl.DataFrame) -> np.ndarray:
        """The seconds that each of these connections adds. They come in order of their end."""
        ends = connections.select(END_TIME).to_series().to_numpy()
        if not len(ends):
            return ends
        ends = np.maximum.accumulate(np.append(ends[0] if self._last is None else self._last, ends))
        added = np.minimum(np.diff(ends), _LONGEST_SILENCE)
        self._last = ends[-1]
        self.seconds += float(added.sum())
        return added
