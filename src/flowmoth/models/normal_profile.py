"""What normal training rows look like, feature by feature, in raw units."""

from dataclasses import dataclass

import numpy as np

from flowmoth.features.encoding import Encoder
from flowmoth.models.scorers.protocol import ScorerState


@dataclass(frozen=True)
class NormalProfile:
    """The 1st percentile, median and 99th percentile; for a category, its commonest code thrice."""

    low: np.ndarray
    typical: np.ndarray
    high: np.ndarray

    @staticmethod
    def of(normal_values: np.ndarray, categorical: np.ndarray) -> "NormalProfile":
        table = np.full((3, len(categorical)), np.nan)
        for position, column in enumerate(normal_values.T):
            finite = column[np.isfinite(column)]
            if categorical[position]:
                table[:, position] = np.bincount(finite.astype(int)).argmax()
            elif len(finite):
                table[:, position] = np.quantile(finite, [0.01, 0.5, 0.99], method="nearest")
        return NormalProfile(*table)

    def to_array(self) -> np.ndarray:
        return np.stack([self.low, self.typical, self.high])

    @staticmethod
    def from_state(state: ScorerState, encoder: Encoder) -> "NormalProfile":
        return NormalProfile(*state.raw_rows("profile", encoder, rows=3))
