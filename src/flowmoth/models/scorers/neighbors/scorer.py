"""Scoring by distance to the nearest normal rows and the nearest attack rows."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from flowmoth.errors import ModelError
from flowmoth.features.encoding import Encoder
from flowmoth.models.reasons import number_text, reason_frame
from flowmoth.models.scorers.protocol import Rows, Scorer, ScorerState, Scores
from flowmoth.models.scorers.reference import METRIC, Reference


@dataclass(frozen=True)
class Contrast:
    """How the two distances become one score. Weights sum to 1, so distances lie near 0 to 1."""

    n_neighbors: int = 3
    attack_power: float = 0.7
    """Below 1, so that a row far from everything still scores high."""
    resolution: float = 1e-4
    """Distances well below this count as equal."""

    def score(self, to_normal: np.ndarray, to_attack: np.ndarray | None = None) -> np.ndarray:
        """From distances of shape (rows, neighbours)."""
        score = np.log(to_normal.mean(axis=1, dtype=float) + self.resolution)
        if to_attack is None:
            return score
        nearness = np.log(to_attack.mean(axis=1, dtype=float) + self.resolution)
        return score - self.attack_power * nearness


@dataclass(frozen=True)
class KnownAttacks:
    reference: Reference
    families: tuple[str, ...]
    votes: np.ndarray
    """Each reference row's vote for each family, shape (rows, families)."""
    reach: float
    """A row farther than this from its nearest attack row, in all features, has no family."""


@dataclass(frozen=True)
class NeighborScorer(Scorer):
    """High when a row is far from normal rows and, if attacks are known, near one of them."""

    name: ClassVar[str] = "neighbors"

    normal: Reference
    attacks: KnownAttacks | None
    contrast: Contrast
    search: dict[str, Any] | None = None
    """What the swarm found and whether it was kept."""

    @property
    def references(self) -> tuple[Reference, ...]:
        return (self.normal,) if self.attacks is None else (self.normal, self.attacks.reference)

    def score(self, rows: Rows, n_jobs: int | None) -> Scores:
        k = self.contrast.n_neighbors
        to_normal = self.normal.nearest(rows.encoded, k, n_jobs)[0]
        evidence = {"to_normal": to_normal}
        if self.attacks is None:
            return Scores(self.contrast.score(to_normal), evidence)
        to_attack, attack_rows = self.attacks.reference.nearest(rows.encoded, k, n_jobs)
        evidence |= {"to_attack": to_attack, "attack_rows": attack_rows}
        return Scores(self.contrast.score(to_normal, to_attack), evidence)

    def family_shares(self, rows: Rows, scores: Scores, n_jobs: int | None) -> np.ndarray:
        if self.attacks is None:
            return np.zeros((len(rows), 0))
        to_attack, nearest = scores.evidence["to_attack"], scores.evidence["attack_rows"]
        apart = self.attacks.reference.distances(rows.encoded, nearest[:, 0], self.normal.weights)
        closeness = (apart[:, None] <= self.attacks.reach) / (to_attack + self.contrast.resolution)
        votes = np.einsum("rk,rkf->rf", closeness, self.attacks.votes[nearest])
        return votes / np.maximum(votes.sum(axis=1, keepdims=True), 1e-30)

    def gains(self, rows: Rows, others: np.ndarray) -> np.ndarray:
        """Each feature's share of the distance, taken as a step away from the attacks too."""
        parts = self.normal.encoder.gaps(rows.encoded, others) * self.normal.weights
        shares = parts / (parts.sum(axis=1, keepdims=True) + self.contrast.resolution)
        return shares if self.attacks is None else shares * (1 + self.contrast.attack_power)

    def explain(self, rows: Rows, scores: Scores) -> pl.DataFrame:
        """One reason for each row: how far the nearest training rows are, and what they are."""

        def distance(side: str) -> pl.Series:
            return number_text(pl.Series(scores.evidence[side][:, 0]).cast(float).round_sig_figs(2))

        texts = "nearest normal row at distance " + distance("to_normal")
        if self.attacks is not None:
            family = self.attacks.votes[scores.evidence["attack_rows"][:, 0]].argmax(axis=1)
            names = pl.Series(self.attacks.families).gather(family)
            texts = texts + ", nearest attack row (" + names + ") at " + distance("to_attack")
        return reason_frame(self.name, np.arange(len(texts)), texts, np.zeros(len(texts)))

    def describe(self, threshold: float) -> dict[str, Any]:
        searched = self.normal if self.attacks is None else self.attacks.reference
        return {
            "normal_rows": len(self.normal.values),
            "attack_rows": 0 if self.attacks is None else len(searched.values),
            "n_neighbors": self.contrast.n_neighbors,
            "metric": METRIC,
            "features": [
                {"name": name, "selected": weight > 0, "weight": weight, "normal_weight": floored}
                for name, weight, floored in zip(
                    self.normal.encoder.spec.names,
                    searched.weights.tolist(),
                    self.normal.weights.tolist(),
                    strict=True,
                )
            ],
            "search": self.search,
        }

    def to_state(self) -> ScorerState:
        settings: dict[str, Any] = {**vars(self.contrast), "search": self.search}
        arrays = {"normal_rows": self.normal.values, "normal_weights": self.normal.weights}
        if self.attacks is not None:
            settings["reach"] = self.attacks.reach
            arrays["attack_rows"] = self.attacks.reference.values
            arrays["attack_weights"] = self.attacks.reference.weights
            arrays["attack_votes"] = self.attacks.votes
        return ScorerState(settings, arrays)

    @classmethod
    def from_state(cls, state: ScorerState, encoder: Encoder, families: tuple[str, ...]) -> Self:
        contrast = Contrast(
            int(state.number("n_neighbors", 1, 1000)),
            state.number("attack_power", 0, 10),
            state.number("resolution", 1e-12, 1),
        )
        attacks = None
        if len(families) > 1:
            reference = _stored_reference(state, "attack", encoder)
            shape = (len(reference.values), len(families) - 1)
            votes = state.amounts("attack_votes", np.float32, shape)
            attacks = KnownAttacks(reference, families[1:], votes, state.number("reach", 0))
        normal = _stored_reference(state, "normal", encoder)
        return cls(normal, attacks, contrast, state.settings["search"])


def _stored_reference(state: ScorerState, side: str, encoder: Encoder) -> Reference:
    values = state.raw_rows(f"{side}_rows", encoder)
    weights = state.array(f"{side}_weights", np.float64, (values.shape[1],))
    if not len(values) or not ((weights >= 0).all() and np.isclose(weights.sum(), 1)):
        raise ModelError(f"its {side} rows or their weights are malformed")
    return Reference(encoder, values, weights)
