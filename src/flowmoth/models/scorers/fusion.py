"""Several scorers as one: a weighted sum, with each scorer's share of it explained by itself."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from flowmoth.models.reasons import merge_reasons
from flowmoth.models.scorers.neighbors.scorer import NeighborScorer
from flowmoth.models.scorers.protocol import Rows, Scorer, Scores
from flowmoth.models.scorers.trees.scorer import TreeScorer

# Trees name the right family more often than the nearest rows do.
_TREE_VOTES = 2


@dataclass(frozen=True)
class Member:
    """A scorer, which adds `weight * (score - centre)` to the sum."""

    scorer: Scorer
    weight: float = 1.0
    centre: float = 0.0

    def term(self, scores: Scores) -> np.ndarray:
        return self.weight * (scores.score - self.centre)


@dataclass(frozen=True)
class Fusion:
    members: tuple[Member, ...]

    def answers(self, rows: Rows, n_jobs: int | None) -> list[Scores]:
        return [member.scorer.score(rows, n_jobs) for member in self.members]

    def total(self, answers: list[Scores]) -> np.ndarray:
        return self._terms(answers).sum(axis=0)

    def family_support(self, answers: list[Scores]) -> np.ndarray:
        """The members' votes, or none at all for a row that one of them finds unlike any attack."""
        shares = np.stack([scores.family_shares for scores in answers])
        say = [_TREE_VOTES if isinstance(m.scorer, TreeScorer) else 1 for m in self.members]
        recognised = (shares.sum(axis=2, keepdims=True) > 0).all(axis=0)
        return np.tensordot(say, shares, axes=1) * recognised

    def _terms(self, answers: list[Scores]) -> np.ndarray:
        return np.stack([m.term(scores) for m, scores in zip(self.members, answers, strict=True)])

    def explain(self, rows: Rows, answers: list[Scores]) -> pl.DataFrame:
        """Every member's reasons, with shares of the whole score. No row is left without one."""
        weighted = np.array([[member.weight > 0] for member in self.members])
        raising = np.maximum(self._terms(answers), 1e-9) * weighted
        parts = []
        for member, scores, share in zip(
            self.members, answers, raising / raising.sum(axis=0), strict=True
        ):
            if member.weight > 0:
                reasons = member.scorer.explain(rows, scores)
                scaled = pl.col("share") * share[reasons["index"].to_numpy()]
                parts.append(reasons.with_columns(scaled))
            elif isinstance(member.scorer, NeighborScorer):
                parts.append(member.scorer.nearest_rows(scores))
        return merge_reasons(parts)
