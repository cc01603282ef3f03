"""Cross-fitting: scorers that learn from every row, and an out-of-fold score for each."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from flowmoth.core.splits import Fold
from flowmoth.core.tally import Progress, no_progress
from flowmoth.models.calibration import likely_mislabelled, threshold_for
from flowmoth.models.scorers.fusion import Fusion, Member
from flowmoth.models.scorers.neighbors.references import labelled_scorer
from flowmoth.models.scorers.neighbors.search import Found
from flowmoth.models.scorers.neighbors.training import (
    search_weights,
    starting_weights,
    validated_weights,
)
from flowmoth.models.scorers.protocol import TrainingRows
from flowmoth.models.scorers.trees.forest import Forest
from flowmoth.models.scorers.trees.scorer import TreeScorer
from flowmoth.models.scorers.trees.training import grow_forests, tree_scorer

_WEIGHTS = {
    "fused": {"trees": 0.6, "neighbors": 1.0},
    "neighbors": {"neighbors": 1.0},
    "trees": {"trees": 1.0},
}
# Trees name the right family more often than the nearest rows do.
_TREE_VOTES = 2.0
_ATTACKS_PER_FOLD = 500
_DEALS, _FEW_NORMAL_ROWS = 4, 5000
_SEEDS_APART = 2**32


class CrossFit:
    """The steps of training, each taken once and only when a scorer needs it.

    `deal` gives the folds for a seed. `recurring` marks the normal rows that the finished model
    scores, since it will meet them again.
    """

    def __init__(
        self,
        training: TrainingRows,
        deal: Callable[[int], list[Fold]],
        recurring: np.ndarray,
        seed: int,
        n_jobs: int | None,
        progress: Progress = no_progress,
    ) -> None:
        self._recurring = recurring
        self.training, self._seed, self._n_jobs, self._progress = training, seed, n_jobs, progress
        self._deal, is_attack = deal, training.fit_classes > 0
        # The search is checked on the first fold, which should therefore hold both kinds of row.
        self._folds = sorted(deal(seed), key=lambda fold: len(np.unique(is_attack[fold[1]])) < 2)
        self._scored = [_thinned(held, is_attack) for _, held in self._folds]
        self._grown: list[tuple[Forest, np.ndarray]] = []

    def fit(self, scorer: str) -> tuple[Fusion, np.ndarray, np.ndarray]:
        """The scorers, the normal rows' out-of-fold scores, and the rows found mislabelled."""
        scored = np.concatenate(self._scored)
        is_normal = self.training.fit_classes[scored] == 0
        terms: dict[str, tuple[float, float]] = {"neighbors": (0.0, 0.0)}
        total = np.zeros(len(scored))
        for name, weight in _WEIGHTS[scorer].items():
            own = self._tree_scores if name == "trees" else self._neighbor_scores
            terms[name] = weight, float(np.median(own[is_normal])) if scorer == "fused" else 0.0
            total += weight * (own - terms[name][1])
        members = [Member(self._trees, *terms["trees"], _TREE_VOTES)] if "trees" in terms else []
        # Beside trees alone, the neighbours add nothing to the score. They help to name the
        # family, and supply the normal rows of the reasons.
        weights, record = (self._start, None) if scorer == "trees" else self._weights
        # The suspects stay among the normal rows. If they are normal, their like will come again.
        neighbors = labelled_scorer(self.training, weights, self._seed)
        members.append(Member(replace(neighbors, search=record), *terms["neighbors"]))
        fusion, normal, scores = Fusion(tuple(members)), scored[is_normal], total[is_normal]
        known = self._recurring[normal]
        scores[known] = fusion.scores(self.training.fit.take(normal[known]), self._n_jobs)
        suspect = likely_mislabelled(scores, total[~is_normal], self.training.false_alarm_rate)
        return fusion, scores[~suspect], normal[suspect]

    def _forests(self, count: int) -> list[tuple[Forest, np.ndarray]]:
        if len(self._grown) < count:
            self._progress("Growing trees", 0.1)
            samples = [learnt for learnt, _ in self._folds[:count]]
            self._grown = grow_forests(self.training, samples, self._seed, self._n_jobs)
        return self._grown[:count]

    @cached_property
    def _trees(self) -> TreeScorer:
        return tree_scorer(self.training, self._forests(len(self._folds)), self._seed, self._n_jobs)

    @cached_property
    def _tree_scores(self) -> np.ndarray:
        """A lone forest's scores spread wider than the mean's, which would lift the threshold.

        Where the threshold rests on few rows and decides about attacks, more deals are averaged.
        """
        sums, counts = np.zeros((2, len(self.training.fit)))

        def add(grown: list[tuple[Forest, np.ndarray]], held: Sequence[np.ndarray]) -> None:
            for (forest, _), rows in zip(grown, held, strict=True):
                sums[rows] += forest.predict(self.training.fit.encoded[rows])
                counts[rows] += 1

        add(self._forests(len(self._folds)), self._scored)
        scored = np.concatenate(self._scored)
        for number in range(1, self._deals_needed(scored, sums[scored])):
            seed = self._seed + number * _SEEDS_APART
            learnt, held = zip(*self._deal(seed), strict=True)
            add(grow_forests(self.training, learnt, seed, self._n_jobs), held)
        return sums[scored] / counts[scored]

    def _deals_needed(self, rows: np.ndarray, scores: np.ndarray) -> int:
        is_attack = self.training.fit_classes[rows] > 0
        normal, attacks = scores[~is_attack], scores[is_attack]
        missed = attacks <= threshold_for(normal, self.training.false_alarm_rate)
        return _DEALS if len(normal) < _FEW_NORMAL_ROWS and missed.sum() > 0.02 * len(missed) else 1

    @property
    def _start(self) -> np.ndarray:
        return starting_weights(self._forests(1)[0][1])

    @cached_property
    def found(self) -> Found | None:
        """What the swarm finds without the rows of the first fold."""

        def progress(stage: str, done: float) -> None:
            self._progress(stage, 0.4 + 0.4 * done)

        first = self.training.split(*self._folds[0])
        return search_weights(first, self._start, self._seed, self._n_jobs, progress)

    @cached_property
    def _weights(self) -> tuple[np.ndarray, dict[str, Any] | None]:
        found = self.found
        self._progress("Checking the search on held-out rows", 0.8)
        first = self.training.split(*self._folds[0])
        return validated_weights(first, found, self._seed, self._n_jobs)

    @cached_property
    def _neighbor_scores(self) -> np.ndarray:
        weights, scores = self._weights[0], []
        self._progress("Setting the threshold", 0.85)
        for (learnt, _), rows in zip(self._folds, self._scored, strict=True):
            fold = self.training.split(learnt, rows)
            scorer = labelled_scorer(fold, weights, self._seed)
            scores.append(scorer.score(fold.validation, self._n_jobs).score)
        return np.concatenate(scores)


def _thinned(held: np.ndarray, is_attack: np.ndarray) -> np.ndarray:
    """Every normal row, and enough attack rows to show how attacks score."""
    attacks = held[is_attack[held]]
    return np.append(held[~is_attack[held]], attacks[:: len(attacks) // _ATTACKS_PER_FOLD + 1])
