"""The loss for classes: cross-entropy."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from flowmoth.core.parallel import map_threads
from flowmoth.fuzzy.examples import Examples
from flowmoth.fuzzy.packing import significant
from flowmoth.fuzzy.parameters import Knobs
from flowmoth.fuzzy.rulebase import RuleBase, softmax
from flowmoth.fuzzy.terms import Terms

Question = tuple[float, np.ndarray]
"""A weight, and the group of each class: a rule is right if its class is in the row's group."""

_LEAST_PROBABILITY = 1e-9
"""Added to every probability, so that one mislabelled row cannot rule the loss."""
_WEIGHT_REACH = 20.0
_CHUNK_ROWS = 2048


class CrossEntropy:
    """The loss and its gradient, at offsets of the knobs and of the rules' log weights."""

    def __init__(
        self,
        base: RuleBase,
        examples: Examples,
        n_jobs: int | None = None,
        questions: Sequence[Question] = (),
        move_values: bool = True,
    ) -> None:
        """With no `questions`, the one question is the class itself. Without `move_values`, only
        softness and weights change."""
        self.knobs = Knobs(base.packing.terms, move_values)
        self.weight = float(examples.weights.sum())
        self.n_anchored = self.knobs.size + len(base.rules)
        self.start = np.zeros(self.n_anchored)
        self.limits = self.knobs.limits(len(base.rules), _WEIGHT_REACH)
        self._base, self._n_jobs = base, n_jobs
        self._questions = questions or [(1.0, np.arange(len(base.classes)))]
        starts = range(0, len(examples), _CHUNK_ROWS)
        self._chunks = [self._prepare(examples.take(slice(at, at + _CHUNK_ROWS))) for at in starts]

    def __call__(self, offsets: np.ndarray) -> tuple[float, np.ndarray]:
        terms = self.knobs.terms(offsets[: self.knobs.size])
        log_weights = self._base.log_weights + offsets[self.knobs.size :]
        parts = map_threads(
            lambda chunk: self._of_chunk(terms, log_weights, *chunk), self._chunks, self._n_jobs
        )
        losses, gradients = zip(*parts, strict=True)
        return sum(losses), np.sum(gradients, axis=0)

    def rule_base(self, offsets: np.ndarray) -> RuleBase:
        moves, reweighting = np.split(offsets, [self.knobs.size])
        rules = self._base.packing.unpack(self.knobs.terms(moves))
        weights = np.exp(np.clip(self._base.log_weights + reweighting, -200, 200))
        weighed = (replace(r, weight=significant(w)) for r, w in zip(rules, weights, strict=True))
        return replace(self._base, rules=tuple(weighed))

    def _prepare(self, part: Examples) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The columns, and for each question the rows' weights and which classes are right."""
        return (
            self._base.packing.columns(part.values),
            np.array([weight * part.weights for weight, _ in self._questions]),
            np.array([group[:, None] == group[part.targets] for _, group in self._questions]),
        )

    def _of_chunk(
        self,
        terms: Terms,
        log_weights: np.ndarray,
        columns: np.ndarray,
        weights: np.ndarray,
        is_right: np.ndarray,
    ) -> tuple[float, np.ndarray]:
        log_firing, classes = terms.log_firing(columns), self._base.rule_classes
        pull = softmax(log_firing + log_weights[:, None])
        probabilities = np.zeros(is_right.shape[1:])
        for place, shares in zip(classes, pull, strict=True):
            probabilities[place] += shares
        right = (probabilities * is_right).sum(axis=1)
        urgency = weights / (right + _LEAST_PROBABILITY)
        pull *= ((right[:, None] - is_right) * urgency[:, None]).sum(axis=0)[classes]
        by_knobs = self.knobs.gradient(terms, columns, log_firing, pull)
        loss = -(weights * np.log(right + _LEAST_PROBABILITY)).sum()
        return loss, np.append(by_knobs, pull.sum(axis=1))
