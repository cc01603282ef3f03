"""Scoring by boosted trees: the log odds that a row is an attack."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from flowmoth.core.parallel import map_threads
from flowmoth.features.encoding import Encoder
from flowmoth.models.normal_profile import NormalProfile
from flowmoth.models.reasons import feature_reasons, leading_features, value_text
from flowmoth.models.scorers.protocol import Rows, ScorerState, Scores
from flowmoth.models.scorers.trees.forest import Forest, to_blocks

_ROWS_PER_TASK = 4096


@dataclass(frozen=True)
class TreeScorer:
    name: ClassVar[str] = "trees"

    encoder: Encoder
    forest: Forest
    namers: tuple[Forest, ...]
    """For each attack family, the log odds that an attack belongs to it."""
    importances: np.ndarray
    """Each feature's share of the training loss that the trees removed."""
    profile: NormalProfile

    def score(self, rows: Rows, n_jobs: int | None) -> Scores:
        pieces = np.array_split(rows.encoded, len(rows) // _ROWS_PER_TASK + 1)
        log_odds = np.concatenate(list(map_threads(self._log_odds, pieces, n_jobs)))
        chances = 1 / (1 + np.exp(-log_odds[:, 1:].clip(-30, 30)))
        return Scores(log_odds[:, 0], chances / chances.sum(axis=1, keepdims=True))

    def _log_odds(self, encoded: np.ndarray) -> np.ndarray:
        blocks = to_blocks(encoded)
        sums = [forest.sums(blocks) for forest in (self.forest, *self.namers)]
        return np.column_stack(sums)[: len(encoded)]

    def explain(self, rows: Rows, scores: Scores) -> pl.DataFrame:
        raising = np.maximum(self.forest.contributions(rows.encoded), 0)
        # A feature at its usual value counts only beside others, and alone would tell nothing.
        leading = leading_features(raising * (rows.values != self.profile.typical))
        at, features, _ = leading
        return feature_reasons(
            self.name,
            self.encoder,
            rows.frame,
            leading,
            rows.values[at, features],
            self.profile.typical[features],
            self._usual_values().gather(features),
        )

    def _usual_values(self) -> pl.Series:
        each = np.arange(len(self.importances))
        low, typical, high = (
            value_text(self.encoder, each, row) for row in self.profile.to_array()
        )
        spread = (" (range " + low + " to " + high + ")").set(low == high, "")
        return "normal rows typically have " + typical + spread

    def describe(self) -> dict[str, Any]:
        weights = zip(self.encoder.spec.names, self.importances.tolist(), strict=True)
        return {
            "trees": len(self.forest.values),
            "features": [{"name": name, "weight": weight} for name, weight in weights],
        }

    def to_state(self) -> ScorerState:
        arrays = {"importances": self.importances, "profile": self.profile.to_array()}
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
        return cls(
            encoder,
            forest,
            tuple(namers),
            state.amounts("importances", np.float64, (n_features,)),
            NormalProfile.from_state(state, encoder),
        )
