"""The best positions seen so far: the flames of the moths and the leaders of the wolves."""

import numpy as np


class Elite:
    """Positions (n, n_dims) and their losses (n,), best first."""

    def __init__(self, n_dims: int) -> None:
        self.positions = np.empty((0, n_dims))
        self.losses = np.empty(0)

    def admit(self, positions: np.ndarray, losses: np.ndarray, size: int) -> None:
        """Keep the best `size`. A newcomer wins a tie, so the search can cross a plateau."""
        all_losses = np.concatenate([losses, self.losses])
        kept = np.argsort(all_losses, kind="stable")[:size]
        self.positions = np.concatenate([positions, self.positions])[kept]
        self.losses = all_losses[kept]

    def keep(self, size: int) -> None:
        self.positions, self.losses = self.positions[:size], self.losses[:size]
