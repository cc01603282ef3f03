"""Several scorers as one: a weighted sum of their scores, and a vote on the family."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from flowmoth.models.scorers.protocol import Rows, Scorer, Scores
from flowmoth.models.scorers.reference import Reference

_MOST_COMPARED_ROWS = 12_000
_PLAIN_SHARE = 0.75


@dataclass(frozen=True)
class Member:
    """A scorer, which adds `weight * (score - centre)` to the sum."""

    scorer: Scorer
    weight: float = 1.0
    centre: float = 0.0
    votes: float = 1.0
    """Its say in naming the family."""

    def term(self, scores: Scores) -> np.ndarray:
        return self.weight * (scores.score - self.centre)


@dataclass(frozen=True)
class Fusion:
    members: tuple[Member, ...]

    @property
    def references(self) -> tuple[Reference, ...]:
        """The training rows that the scorers keep, the normal rows first."""
        return tuple(side for member in self.members for side in member.scorer.references)

    @property
    def scoring(self) -> "Fusion":
        """Without the members that only name families and nearest rows."""
        return Fusion(tuple(member for member in self.members if member.weight > 0))

    def answers(self, rows: Rows, n_jobs: int | None) -> list[Scores]:
        return [member.scorer.score(rows, n_jobs) for member in self.members]

    def terms(self, answers: list[Scores]) -> np.ndarray:
        """Each member's part of the score, shape (members, rows)."""
        return np.stack([m.term(scores) for m, scores in zip(self.members, answers, strict=True)])

    def scores(self, rows: Rows, n_jobs: int | None) -> np.ndarray:
        return self.scoring.terms(self.scoring.answers(rows, n_jobs)).sum(axis=0)

    def family_votes(
        self, rows: Rows, answers: list[Scores], n_jobs: int | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The members' votes (rows, attack families), and the rows that all find like an attack."""
        answered = zip(self.members, answers, strict=True)
        shares = np.stack([m.scorer.family_shares(rows, scores, n_jobs) for m, scores in answered])
        recognised = (shares.sum(axis=2) > 0).all(axis=0)
        return np.tensordot([m.votes for m in self.members], shares, axes=1), recognised

    @cached_property
    def plainly_normal(self) -> Reference:
        """The normal rows with which an alert is compared.

        Those nearest to an attack are often the ones that look like attacks themselves, and would
        clear nothing. So where attacks are known, the highest scoring ones are left out.
        """
        normal, *attacks = self.references
        if not attacks:
            return normal
        some = slice(None, None, len(normal.values) // _MOST_COMPARED_ROWS + 1)
        scores = self.scores(Rows.without_frame(normal.values[some], normal.encoded[some]), 1)
        plain = scores <= np.quantile(scores, _PLAIN_SHARE)
        return Reference(normal.encoder, normal.values[some][plain], normal.weights)
