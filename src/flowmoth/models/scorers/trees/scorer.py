"""Scoring by boosted trees: the log odds that a row is an attack."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from flowmoth.core.parallel import map_threads
from flowmoth.features.encoding import Encoder
from flowmoth.models.scorers.protocol import Rows, Scorer, ScorerState, Scores
from flowmoth.models.scorers.trees.forest import Forest, to_blocks

_ROWS_PER_TASK = 4096


@dataclass(frozen=True)
class TreeScorer(Scorer):
    name: ClassVar[str] = "trees"

    encoder: Encoder
    forest: Forest
    namers: tuple[Forest, ...]
    """For each attack family, the log odds that an attack belongs to it."""
    importances: np.ndarray
    """Each feature's share of the training loss that the trees removed."""

    def score(self, rows: Rows, n_jobs: int | None) -> Scores:
        return Scores(_in_pieces(self.forest.predict, rows.encoded, n_jobs))

    def family_shares(self, rows: Rows, scores: Scores, n_jobs: int | None) -> np.ndarray:
        log_odds = _in_pieces(self._family_log_odds, rows.encoded, n_jobs)
        chances = 1 / (1 + np.exp(-log_odds.clip(-30, 30)))
        return chances / chances.sum(axis=1, keepdims=True)

    def _family_log_odds(self, encoded: np.ndarray) -> np.ndarray:
        blocks = to_blocks(encoded)
        return np.column_stack([forest.sums(blocks) for forest in self.namers])[: len(encoded)]

    def gains(self, rows: Rows, others: np.ndarray) -> np.ndarray:
        return self.forest.contributions(rows.encoded, others)

    def describe(self, threshold: float) -> dict[str, Any]:
        weights = zip(self.encoder.spec.names, self.importances.tolist(), strict=True)
        return {
            "trees": len(self.forest.values),
            "features": [{"name": name, "weight": weight} for name, weight in weights],
        }

    def to_state(self) -> ScorerState:
        arrays = {"importances": self.importances}
        for number, forest in enumerate((self.forest, *self.namers)):
            arrays |= forest.to_arrays(f"forest{number}")
        return ScorerState({}, arrays)

    @classmethod
    def from_state(cls, state: ScorerState, encoder: Encoder, families: tuple[str, ...]) -> Self:
        n_features = len(encoder.spec.features)
        forest, *namers = (
            Forest.from_state(state, f"forest{number}", n_features)
            for number in range(len(families))
        )
        importances = state.amounts("importances", np.float64, (n_features,))
        return cls(encoder, forest, tuple(namers), importances)


def _in_pieces(
    function: Callable[[np.ndarray], np.ndarray], encoded: np.ndarray, n_jobs: int | None
) -> np.ndarray:
    pieces = np.array_split(encoded, len(encoded) // _ROWS_PER_TASK + 1)
    return np.concatenate(list(map_threads(function, pieces, n_jobs)))
