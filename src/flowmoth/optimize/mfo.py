"""Moth-flame optimisation (Mirjalili 2015): each moth spirals round one of the best positions."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from flowmoth.optimize.base import Optimizer
from flowmoth.optimize.elite import Elite


@dataclass(kw_only=True, eq=False)
class MFO(Optimizer):
    """The flames are the best positions so far, and moth i measures its distance to flame i.

    Only the first few flames burn, and they dwindle to one. A moth circles its own flame if that
    burns, and otherwise the last that does.
    """

    spiral: float = 1.0
    """The constant b that shapes the logarithmic spiral."""
    shrink: bool = False
    """Remove the last moths with the last flames, as step 3 of the PMFO paper does.

    A search then makes about half of the evaluations. Mirjalili's MFO keeps every moth.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        self.flames = Elite(self.n_dims)

    def tell(self, losses: ArrayLike) -> None:
        super().tell(losses)
        if self.shrink:
            self._keep_first(self._burning_count())

    def _keep_first(self, count: int) -> None:
        self.size, self.positions = count, self.positions[:count]
        self.flames.keep(count)

    def _remember(self, losses: np.ndarray) -> None:
        self.flames.admit(self.positions, losses, self.size)

    def _cutoff(self) -> float:
        return self.flames.losses[-1]

    def _move(self) -> np.ndarray:
        distances = np.abs(self.flames.positions - self.positions)  # Eq. 7
        return self._circle(self._burning_flames(), distances)

    def _burning_count(self) -> int:
        return int(self.population_size - self.progress * (self.population_size - 1) + 0.5)  # Eq. 8

    def _burning_flames(self) -> np.ndarray:
        return self.flames.positions[np.minimum(np.arange(self.size), self._burning_count() - 1)]

    def _circle(self, centres: np.ndarray, distances: np.ndarray) -> np.ndarray:
        nearest = -1 - self.progress
        t = nearest + (1 - nearest) * self._random()
        return distances * np.exp(self.spiral * t) * np.cos(2 * np.pi * t) + centres  # Eq. 6, 14
