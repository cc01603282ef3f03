"""Scoring by TSK+ rules: the log odds of the attack rules' firing against the normal rules'."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from flowmoth.core.parallel import map_threads
from flowmoth.core.schema import NORMAL, UNKNOWN
from flowmoth.errors import ModelError
from flowmoth.features.encoding import Encoder
from flowmoth.fuzzy.inputs import CategoryInput, NumberInput, read_values
from flowmoth.fuzzy.rulebase import RuleBase, softmax
from flowmoth.fuzzy.rules import Condition, OneOf, located
from flowmoth.fuzzy.sentences import rule_sentences
from flowmoth.models.scorers.protocol import Rows, Scorer, ScorerState, Scores
from flowmoth.models.scorers.rules.explanation import describe_sets, rule_reasons

_ROWS_PER_TASK, _CELLS_PER_TASK = 4096, 2**22
_MOST_STORED_RULES, _MOST_STORED_CONDITIONS = 256, 16
# Keeps the score finite where a veto silences every rule on one side.
_LEAST_LOG_FIRING = -1e12
_ABSURD_RANGES = 1e6
_STRAY_ODDS = 20.0
"""The odds of an attack for a row that is far from every rule."""
# Many rows score just the threshold, and rounding must not lift them over it.
_MARGIN = 1e-9


@dataclass(frozen=True, eq=False)
class RuleScorer(Scorer):
    """The rule base's classes are `families`, and `unknown` for rows that no rule describes."""

    name: ClassVar[str] = "rules"

    base: RuleBase
    families: tuple[str, ...]
    held_out: np.ndarray
    """(3, rules): of the validation rows that each rule leads, how many there are, how many are of
    its family, and how many are on its side of normal against attack."""
    search_curve: np.ndarray
    """The feature search's least loss after each generation."""
    learned: bool = True
    """False for the rules of a rule file, which are scored just as they stand."""

    def score(self, rows: Rows, n_jobs: int | None) -> Scores:
        values = self._values(rows.frame)
        pieces = np.array_split(values, len(rows) // self._rows_per_task + 1, axis=1)
        log_odds, shares = zip(*map_threads(self._score_piece, pieces, n_jobs), strict=True)
        absurd = self.learned and _has_absurd_value(self.base, rows.frame)
        score = np.minimum(np.concatenate(log_odds), np.where(absurd, np.log(_STRAY_ODDS), np.inf))
        return Scores(score, {"family_shares": np.concatenate(shares)})

    def family_shares(self, rows: Rows, scores: Scores, n_jobs: int | None) -> np.ndarray:
        return scores.evidence["family_shares"]

    @property
    def _rows_per_task(self) -> int:
        return min(
            _ROWS_PER_TASK, _CELLS_PER_TASK // sum(1 + len(r.conditions) for r in self.base.rules)
        )

    def _values(self, frame: pl.DataFrame) -> np.ndarray:
        return (
            rule_values(self.base, frame) if self.learned else read_values(self.base.inputs, frame)
        )

    def _score_piece(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        votes, is_normal = log_votes(self.base, values), self.base.rule_classes == 0
        # Without a floor under the normal side, a stray normal row would outscore every known
        # attack, and set the threshold.
        is_fallback = np.array([self.learned and not rule.conditions for rule in self.base.rules])
        floor = votes[is_fallback & ~is_normal] - np.log(_STRAY_ODDS)
        attack = _log_sum(votes[~is_normal])
        log_odds = attack - _log_sum(np.vstack([votes[is_normal], floor]))
        # Where vetoes silence every rule, the weights alone must not raise an alert.
        log_odds = np.where(attack < _LEAST_LOG_FIRING / 2, np.minimum(log_odds, 0), log_odds)
        shares = np.zeros((len(self.base.classes), values.shape[1]))
        for place, share in zip(
            self.base.rule_classes[~is_normal], softmax(votes[~is_normal]), strict=True
        ):
            shares[place] += share
        known, unknown = shares[1 : len(self.families)], shares[len(self.families) :].sum(axis=0)
        return log_odds, (known * (unknown <= 0.5)).T

    def explain(self, rows: Rows, scores: Scores) -> pl.DataFrame:
        values, size = self._values(rows.frame), self._rows_per_task
        parts = []
        for start in range(0, max(len(rows), 1), size):
            piece, frame = values[:, start : start + size], rows.frame.slice(start, size)
            reasons = rule_reasons(self.name, self.base, frame, piece, log_votes(self.base, piece))
            parts.append(reasons.with_columns(pl.col("index") + start))
        return pl.concat(parts)

    def describe(self, threshold: float) -> dict[str, Any]:
        return {
            "features": [{"name": spec.name} for spec in self.base.inputs],
            "held_out_rows": int(self.held_out[0].sum()),
            "rules": [self._describe_rule(place) for place in range(len(self.base.rules))],
            "sets": describe_sets(self.base),
            "search_curve": self.search_curve.tolist(),
            "rule_file": self._standing_alone(threshold).to_dict(),
        }

    def _standing_alone(self, threshold: float) -> RuleBase:
        """Rules that, with no model around them, give normal under one half just for its alerts.

        The threshold and the floor go into the weights, and empty categories into `if_missing`.
        """
        odds = float(np.exp(np.clip(threshold, -100, 100) + _MARGIN * (threshold != 0)))
        rules = []
        for rule in self.base.rules:
            then, weight = rule.then, rule.weight * (odds if rule.then == NORMAL else 1)
            if self.learned and not rule.conditions and then != NORMAL:
                weight *= 1 - odds / _STRAY_ODDS
                then = then if weight > 0 else NORMAL
            conditions = (
                map(_missing_as_empty, rule.conditions) if self.learned else rule.conditions
            )
            weight = max(abs(weight), 1e-90)
            rules.append(replace(rule, conditions=tuple(conditions), then=then, weight=weight))
        return replace(self.base, rules=tuple(rules))

    def _describe_rule(self, place: int) -> dict[str, Any]:
        rule = self.base.rules[place]
        support, of_family, on_side = self.held_out[:, place].tolist()
        return {
            "name": rule.name,
            "family": rule.then,
            "sentence": self._sentences[place],
            "weight": rule.weight,
            "support": support,
            "precision": of_family / support if support else None,
            "verdict_precision": on_side / support if support else None,
        }

    @cached_property
    def _sentences(self) -> list[str]:
        """Bare, since the record beside each is that of the held-out rows."""
        return rule_sentences(self.base.rules, self.base.inputs_by_name)

    def to_state(self) -> ScorerState:
        arrays = {"held_out": self.held_out, "search_curve": self.search_curve}
        return ScorerState({"rule_file": self.base.to_dict(), "learned": self.learned}, arrays)

    @classmethod
    def from_state(cls, state: ScorerState, encoder: Encoder, families: tuple[str, ...]) -> Self:
        with located("its rules"):
            base = RuleBase.from_dict(state.settings.get("rule_file"))
            learned = bool(state.settings["learned"])
            check_fit(base, encoder, families)
            if learned:
                _check_size(base)
        held_out = state.array("held_out", np.int64, (3, len(base.rules)))
        curve = state.array("search_curve", np.float64, (None,))
        if (held_out < 0).any() or (held_out > held_out[0]).any() or not np.isfinite(curve).all():
            raise ModelError("something is wrong with the record of its rules")
        return cls(base, families, held_out, curve, learned)


def rule_classes(families: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys((*families, UNKNOWN)))


def rule_values(base: RuleBase, frame: pl.DataFrame) -> np.ndarray:
    """Raw (inputs, rows). As in the encoder, a missing category is the empty text."""
    return read_values(base.inputs, frame.with_columns(pl.col(pl.String).fill_null("")))


def log_votes(base: RuleBase, values: np.ndarray) -> np.ndarray:
    """(rules, rows): the logarithm of each rule's weighted firing."""
    log_firing = base.packing.terms.log_firing(base.packing.columns(values))
    return np.maximum(log_firing, _LEAST_LOG_FIRING) + base.log_weights[:, None]


def _missing_as_empty(condition: Condition) -> Condition:
    if not isinstance(condition, OneOf):
        return condition
    holds = ("" in condition.categories) != condition.negated
    return replace(condition, if_missing=1.0 if holds else condition.otherwise)


def _has_absurd_value(base: RuleBase, frame: pl.DataFrame) -> np.ndarray:
    """A value such as 1e27 meets any "or more" in full, but makes its row no more than a stray."""
    absurd = np.zeros(frame.height, bool)
    for spec in base.inputs:
        if isinstance(spec, NumberInput):
            sizes = np.abs(frame[spec.name].cast(pl.Float64).to_numpy())
            absurd |= np.isfinite(sizes) & (sizes > _ABSURD_RANGES * np.abs(spec.range).max())
    return absurd


def _log_sum(logs: np.ndarray) -> np.ndarray:
    largest = logs.max(axis=0)
    return largest + np.log(np.exp(logs - largest).sum(axis=0))


def check_fit(base: RuleBase, encoder: Encoder, families: tuple[str, ...]) -> None:
    if base.classes != rule_classes(families):
        raise ModelError("their classes are not the model's families")
    if {rule.then == NORMAL for rule in base.rules} != {True, False}:
        raise ModelError("they need a rule for normal rows and a rule for attacks")
    if not any(rule.conditions for rule in base.rules):
        raise ModelError("none of them has a condition")
    for spec in base.inputs:
        if spec.name not in (
            encoder.categories if isinstance(spec, CategoryInput) else encoder.scales
        ):
            raise ModelError(f"input {spec.name!r} is not a feature of that kind in the model")


def _check_size(base: RuleBase) -> None:
    longest = max(len(rule.conditions) for rule in base.rules)
    if len(base.rules) > _MOST_STORED_RULES or not 0 < longest <= _MOST_STORED_CONDITIONS:
        raise ModelError(
            f"a model holds at most {_MOST_STORED_RULES} rules, "
            f"the longest of 1 to {_MOST_STORED_CONDITIONS} conditions"
        )
