"""Training rows that a model keeps, and the distance to them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from flowmoth.features.encoding import Encoder
from flowmoth.neighbors.index import NeighborIndex

METRIC = "manhattan"


@dataclass(frozen=True)
class Reference:
    """Distinct training rows, and the weights by which their distance is measured."""

    encoder: Encoder
    values: np.ndarray
    """Raw values, shape (rows, features)."""
    weights: np.ndarray

    @cached_property
    def encoded(self) -> np.ndarray:
        return self.encoder.scale(self.values)

    @cached_property
    def _index(self) -> NeighborIndex:
        return NeighborIndex(self.encoded, self.encoder.categorical, self.weights)

    def nearest(
        self, encoded: np.ndarray, k: int, n_jobs: int | None
    ) -> tuple[np.ndarray, np.ndarray]:
        return self._index.query(encoded, min(k, len(self.values)), self.weights, METRIC, n_jobs)

    def distances(
        self, encoded: np.ndarray, positions: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """From each row to the reference row at its position, under other weights."""
        gaps = self.encoder.gaps(encoded, self.encoded[positions])
        return np.einsum("rf,f->r", gaps, weights.astype(np.float32))
