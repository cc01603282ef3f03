"""PMFO: moths that take a particle swarm's step before they spiral."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from flowmoth.errors import FlowmothError
from flowmoth.optimize.mfo import MFO
from flowmoth.optimize.velocity import VelocityOptimizer


@dataclass(kw_only=True, eq=False)
class PMFO(MFO, VelocityOptimizer):
    """Each moth flies towards its flame and the best flame, then circles its flame."""

    spiral: float = 1.4
    inertia: float = 0.3
    cognitive: float = 2.0
    social: float = 1.2
    follow: float = 0.5
    """How far the spiral's centre follows the moth from its flame, from 0 to 1.

    Eq. 14 has 0, which keeps the length of the flight and forgets its direction.
    """
    distance_divisor: float = 1.0
    """Eq. 13 divides by the number of features, which collapses the swarm onto its flames."""

    # The spiral makes the long moves. A quicker flight gathers the moths too soon.
    speed_share: ClassVar[float] = 0.05

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.distance_divisor > 0:
            raise FlowmothError(f"distance_divisor must be above 0, not {self.distance_divisor}")

    def _keep_first(self, count: int) -> None:
        super()._keep_first(count)
        self.velocities = self.velocities[:count]

    def _move(self) -> np.ndarray:
        flames, centres = self.flames.positions, self._burning_flames()
        moths = self._fly(flames, flames[0])
        distances = np.abs(flames - moths) / self.distance_divisor  # Eq. 13
        return self._circle(centres + self.follow * (moths - centres), distances)
