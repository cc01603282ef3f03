"""Scoring by distance to the nearest normal rows and the nearest attack rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from flowmoth.errors import ModelError
from flowmoth.features.encoding import Encoder
from flowmoth.models.normal_profile import stored_values
from flowmoth.models.reasons import (
    feature_reasons,
    leading_features,
    merge_reasons,
    number_text,
    reason_frame,
    value_text,
)
from flowmoth.models.scorers.protocol import Rows, ScorerState, Scores
from flowmoth.neighbors.index import NeighborIndex

METRIC = "manhattan"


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
class Reference:
    """The distinct training rows of one side, normal or attack, and the weights it measures by."""

    encoder: Encoder
    values: np.ndarray
    """Raw values, shape (rows, features)."""
    weights: np.ndarray

    @cached_property
    def encoded(self) -> np.ndarray:
        return self.encoder.scale(self.values)

    @cached_property
    def _index(self) -> NeighborIndex:
        return NeighborIndex(self.encoded, self.encoder.categorical, self.weights)

    def nearest(
        self, encoded: np.ndarray, k: int, n_jobs: int | None
    ) -> tuple[np.ndarray, np.ndarray]:
        return self._index.query(encoded, min(k, len(self.values)), self.weights, METRIC, n_jobs)

    def distances(
        self, encoded: np.ndarray, positions: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """From each row to the reference row at its position, under other weights."""
        gaps = _gaps(encoded, self.encoded[positions], self.encoder.categorical)
        return np.einsum("rf,f->r", gaps, weights.astype(np.float32))

    @staticmethod
    def from_state(state: ScorerState, side: str, encoder: Encoder) -> "Reference":
        values = stored_values(state, f"{side}_rows", encoder)
        weights = state.array(f"{side}_weights", np.float64, (values.shape[1],))
        if not len(values) or not ((weights >= 0).all() and np.isclose(weights.sum(), 1)):
            raise ModelError(f"its {side} rows or their weights are malformed")
        return Reference(encoder, values, weights)


@dataclass(frozen=True)
class KnownAttacks:
    reference: Reference
    families: tuple[str, ...]
    votes: np.ndarray
    """Each reference row's vote for each family, shape (rows, families)."""
    reach: float
    """A row farther than this from its nearest attack row, in all features, has no family."""


@dataclass(frozen=True)
class NeighborScorer:
    """High when a row is far from normal rows and, if attacks are known, near one of them."""

    name: ClassVar[str] = "neighbors"

    normal: Reference
    attacks: KnownAttacks | None
    contrast: Contrast
    search: dict[str, Any] | None = None
    """What the swarm found and whether it was kept."""

    def score(self, rows: Rows, n_jobs: int | None) -> Scores:
        k = self.contrast.n_neighbors
        to_normal, normal_rows = self.normal.nearest(rows.encoded, k, n_jobs)
        evidence = {"to_normal": to_normal, "normal_rows": normal_rows}
        if self.attacks is None:
            return Scores(self.contrast.score(to_normal), np.zeros((len(rows), 0)), evidence)
        to_attack, attack_rows = self.attacks.reference.nearest(rows.encoded, k, n_jobs)
        apart = self.attacks.reference.distances(
            rows.encoded, attack_rows[:, 0], self.normal.weights
        )
        closeness = (apart[:, None] <= self.attacks.reach) / (to_attack + self.contrast.resolution)
        votes = np.einsum("rk,rkf->rf", closeness, self.attacks.votes[attack_rows])
        return Scores(
            self.contrast.score(to_normal, to_attack),
            votes / np.maximum(votes.sum(axis=1, keepdims=True), 1e-30),
            evidence | {"to_attack": to_attack, "attack_rows": attack_rows},
        )

    def explain(self, rows: Rows, scores: Scores) -> pl.DataFrame:
        encoder, nearest = self.normal.encoder, scores.evidence["normal_rows"]
        parts = np.zeros(rows.encoded.shape, np.float32)
        for neighbor in nearest.T:
            parts += _gaps(rows.encoded, self.normal.encoded[neighbor], encoder.categorical)
        leading = leading_features(parts * self.normal.weights.astype(np.float32))
        at, features, _ = leading
        # Quote the neighbour whose gap is the median of those that differ at all.
        candidates = nearest[at]
        gaps = _gaps(
            rows.encoded[at, features, None],
            self.normal.encoded[candidates, features[:, None]],
            encoder.categorical[features, None],
        )
        rank = ((gaps == 0).sum(axis=1) + gaps.shape[1] - 1) // 2
        each = np.arange(len(at))
        quoted = candidates[each, np.argsort(gaps, axis=1, kind="stable")[each, rank]]
        normal = self.normal.values[quoted, features]
        comparison = "similar normal rows have " + value_text(encoder, features, normal)
        observed = rows.values[at, features]
        return merge_reasons(
            [
                feature_reasons(
                    self.name, encoder, rows.frame, leading, observed, normal, comparison
                ),
                self.nearest_rows(scores),
            ]
        )

    def nearest_rows(self, scores: Scores) -> pl.DataFrame:
        """One reason for each row: how far the nearest training rows are, and what they are."""

        def distance(side: str) -> pl.Series:
            return number_text(pl.Series(scores.evidence[side][:, 0]).cast(float).round_sig_figs(2))

        texts = "nearest normal row at distance " + distance("to_normal")
        if self.attacks is not None:
            family = self.attacks.votes[scores.evidence["attack_rows"][:, 0]].argmax(axis=1)
            names = pl.Series(self.attacks.families).gather(family)
            texts = texts + ", nearest attack row (" + names + ") at " + distance("to_attack")
        return reason_frame(self.name, np.arange(len(texts)), texts, np.zeros(len(texts)))

    def describe(self) -> dict[str, Any]:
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
            reference = Reference.from_state(state, "attack", encoder)
            shape = (len(reference.values), len(families) - 1)
            votes = state.amounts("attack_votes", np.float32, shape)
            attacks = KnownAttacks(reference, families[1:], votes, state.number("reach", 0))
        normal = Reference.from_state(state, "normal", encoder)
        return cls(normal, attacks, contrast, state.settings["search"])


def _gaps(left: np.ndarray, right: np.ndarray, categorical: np.ndarray) -> np.ndarray:
    """Category codes are whole numbers, so capping their gap at 1 makes it a mismatch."""
    return np.minimum(np.abs(left - right), np.where(categorical, 1, np.inf).astype(np.float32))
