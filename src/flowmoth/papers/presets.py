"""The PMFO paper's settings (its Tables 1, 4 and 10), as parameters of our optimisers."""

from dataclasses import dataclass
from typing import Any

from flowmoth.optimize.base import Optimizer
from flowmoth.optimize.registry import create_optimizer
from flowmoth.selection.selector import SwarmFeatureSelector

_VELOCITY = {"inertia": 1.0, "cognitive": 2.0, "social": 2.0, "speed_limit": 1.0}
_PRINTED: dict[str, dict[str, float]] = {
    "pmfo": {**_VELOCITY, "spiral": 1.0, "follow": 0.0, "shrink": True},
    "mfo": {"spiral": 1.0, "shrink": True},
    "pso": _VELOCITY,
    "gwo": {},
}

PRINTED_TRANSFER = {"steepness": -1.0, "midpoint": 0.0}
"""Eq. 17, which sets a bit when `rand >= sigmoid(position)`."""


def printed_parameters(name: str, n_dims: int) -> dict[str, Any]:
    """The paper says nothing of bounds or of repeated masks, so those follow common practice."""
    parameters = {**_PRINTED[name], **PRINTED_TRANSFER, "boundary": "clip", "revisit": True}
    return {**parameters, "distance_divisor": n_dims} if name == "pmfo" else parameters


@dataclass(frozen=True)
class Method:
    """An optimiser as printed or with our defaults, and any parameters changed from there."""

    optimizer: str
    printed: bool = False
    changes: tuple[tuple[str, Any], ...] = ()

    @property
    def name(self) -> str:
        return "Random" if self.optimizer == "random" else self.optimizer.upper()

    @property
    def setting(self) -> str:
        return "as printed" if self.printed else "our defaults"

    @property
    def label(self) -> str:
        return "Random search" if self.optimizer == "random" else f"{self.name}, {self.setting}"

    @property
    def size_penalty(self) -> float:
        """What keeping every feature adds to the loss. The paper's loss is the error alone."""
        return 0.0 if self.printed else SwarmFeatureSelector().size_penalty

    def but(self, **changes: Any) -> "Method":
        return Method(self.optimizer, self.printed, (*self.changes, *changes.items()))

    def create(self, n_dims: int, **search: Any) -> Optimizer:
        preset = printed_parameters(self.optimizer, n_dims) if self.printed else {}
        parameters = {**preset, **dict(self.changes), **search}
        return create_optimizer(self.optimizer, n_dims=n_dims, **parameters)
