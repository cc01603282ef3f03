"""The swarm driver: the one loop round an optimiser."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from flowmoth.optimize.base import Optimizer
from flowmoth.optimize.registry import create_optimizer

Objective = Callable[[np.ndarray], ArrayLike]
"""From positions (members, n_dims) to their losses (members,)."""

Loss = Callable[[np.ndarray, np.ndarray], ArrayLike]
"""From positions and their cutoffs (see `Optimizer.cutoffs`) to their losses."""


class SearchResult(NamedTuple):
    position: np.ndarray
    """The best position, shape (n_dims,)."""
    loss: float
    history: np.ndarray
    """The best loss so far after each generation, shape (n_generations,)."""


def minimize(
    objective: Objective,
    optimizer: Optimizer,
    on_generation: Callable[[Optimizer], object] | None = None,
) -> SearchResult:
    """Run the optimiser's remaining generations, and call `on_generation` after each.

    To let an objective stop early, pass `lambda positions: loss(positions, optimizer.cutoffs())`.
    """
    history = []
    while optimizer.generation < optimizer.n_generations:
        optimizer.tell(objective(optimizer.ask()))
        history.append(optimizer.best_loss)
        if on_generation is not None:
            on_generation(optimizer)
    return SearchResult(optimizer.best_position.copy(), optimizer.best_loss, np.array(history))


def run_swarm(
    name: str,
    loss: Loss,
    on_generation: Callable[[Optimizer], object] | None = None,
    **parameters: Any,
) -> SearchResult:
    """One whole search by the optimiser that `create_optimizer(name, **parameters)` builds."""
    optimizer = create_optimizer(name, **parameters)
    return minimize(lambda asked: loss(asked, optimizer.cutoffs()), optimizer, on_generation)
