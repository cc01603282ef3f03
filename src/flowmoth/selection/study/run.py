"""One seeded run: each method searches the rows outside one fold, and is scored on that fold."""

import math
import threading
import time
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from flowmoth.optimize.loop import Loss, SearchResult, run_swarm
from flowmoth.selection.study.classifiers import CLASSIFIERS, LEVEL_BITS, LEVELS, Choice
from flowmoth.selection.study.rows import Dataset, Rows
from flowmoth.selection.study.settings import Settings
from flowmoth.selection.study.statistics import mutual_information, score
from flowmoth.selection.study.validation import Validation

ALL_FEATURES = "all features"
FILTER = "mutual information"
WEIGHTS = "feature weights"

_WEIGHT_POWER = 4  # On a linear scale a swarm seldom tries the tiny weights that noise needs.


@dataclass(frozen=True)
class Outcome:
    """What one method found in one run."""

    weights: list[float]
    levels: list[int]
    evaluations: int
    curve: list[float]
    """The best validation loss so far, generation by generation."""
    accuracy: float
    balanced_accuracy: float

    @property
    def choice(self) -> Choice:
        return Choice(np.array(self.weights), tuple(self.levels))


Run = dict[str, Outcome]
"""By the name of the method."""


@dataclass(frozen=True)
class Deadline:
    """When to give up. The event does not travel to other machines, but the time does."""

    at: float = math.inf
    stop: threading.Event | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Deadline, (self.at,)

    def check(self, *_: object) -> None:
        if time.time() > self.at or (self.stop is not None and self.stop.is_set()):
            raise _GivenUpError


class _GivenUpError(Exception):
    pass


def do_run(data: Dataset, settings: Settings, deadline: Deadline, number: int) -> Run | None:
    """The outcome of run `number`, which no other run affects. None if the deadline came first."""
    if number == 0:  # However small the time budget, there is something to report.
        deadline = Deadline(stop=deadline.stop)
    try:
        deadline.check()
        visible, held_out = data.split(number % settings.folds, settings.scaling)
        searcher = _Searcher(visible, settings, deadline, number)
        found = {name: searcher.subset(name) for name in settings.compared}
        if settings.classifier == "knn":
            found[WEIGHTS] = searcher.weights()
        if number < settings.folds:  # These hardly vary, so once in a fold is enough.
            found |= searcher.baselines()
    except _GivenUpError:
        return None
    model = CLASSIFIERS[settings.classifier](visible, settings)
    return {
        name: Outcome(
            choice.weights.tolist(),
            list(choice.levels),
            evaluations,
            curve,
            *score(held_out.classes, model.predict(held_out.values, choice)),
        )
        for name, (choice, evaluations, curve) in found.items()
    }


def decode(bits: np.ndarray, varying: np.ndarray) -> Choice:
    """A bit for each feature, then each parameter's level in Gray code, whose steps are one flip.

    A feature that is not `varying` is never chosen, and choosing none stands for choosing all.
    """
    n_features = len(varying)
    mask = bits[:n_features] * varying
    digits = np.cumsum(bits[n_features:].reshape(-1, LEVEL_BITS), axis=1).astype(int) % 2
    levels = digits @ 2 ** np.arange(LEVEL_BITS)[::-1]
    return Choice(mask if mask.any() else np.ones(n_features), tuple(levels.tolist()))


def best_of(ranking: np.ndarray, size: int) -> np.ndarray:
    """The mask of the first features of a ranking."""
    return np.isin(np.arange(len(ranking)), ranking[:size]).astype(float)


_Found = tuple[Choice, int, list[float]]
"""A choice, the evaluations that it took and their curve."""


class _Searcher:
    """It is never given the outer fold."""

    def __init__(self, visible: Rows, settings: Settings, deadline: Deadline, number: int) -> None:
        self._visible, self._settings, self._deadline = visible, settings, deadline
        rows_seed, self._swarm_seed = np.random.SeedSequence([settings.seed, 1, number]).spawn(2)
        self._rng = np.random.default_rng(rows_seed)
        self._validation = Validation(visible, settings, self._rng)
        self._n_features = visible.values.shape[1]
        self._n_parameters = len(CLASSIFIERS[settings.classifier].grid)

    def subset(self, name: str) -> _Found:
        n_bits = self._n_features + LEVEL_BITS * self._n_parameters
        # Where candidates must recur, an exact loss that can be kept is cheaper than a cut one.
        recurring = n_bits <= math.log2(self._settings.evaluations)

        def losses(positions: np.ndarray, cutoffs: np.ndarray) -> np.ndarray:
            choices = [decode(bits, self._validation.varying) for bits in positions]
            return self._validation.losses(choices, cutoffs + np.inf if recurring else cutoffs)

        best = self._search(name, losses, n_dims=n_bits, binary=True)
        choice = decode(best.position, self._validation.varying)
        return choice, self._settings.evaluations, best.history.tolist()

    def weights(self) -> _Found:
        loss = self._validation.weight_loss()
        best = self._search(
            self._settings.optimizers[0],
            lambda positions, cutoffs: loss(positions**_WEIGHT_POWER, cutoffs),
            n_dims=self._n_features,
            initial=np.full(self._n_features, 0.5),
        )
        # A weight on a constant column changes no vote, and would be reported though it is chance.
        weights = best.position**_WEIGHT_POWER * self._validation.varying
        choice = Choice(weights if weights.any() else best.position)
        return choice, self._settings.evaluations, best.history.tolist()

    def baselines(self) -> dict[str, _Found]:
        """All features, and the best first few by mutual information. Both are tuned too."""
        rows = self._visible
        information = mutual_information(rows.values, rows.categorical, rows.classes)
        ranking = np.argsort(-information, kind="stable")
        return {
            FILTER: self._best_in_grid(ranking, range(1, self._n_features + 1)),
            ALL_FEATURES: self._best_in_grid(
                ranking, range(self._n_features, self._n_features + 1)
            ),
        }

    def _best_in_grid(self, ranking: np.ndarray, sizes: range) -> _Found:
        """Try every size with every level, or a random choice of them within the budget."""
        grid = list(product(sizes, product(range(LEVELS), repeat=self._n_parameters)))
        # Small sizes differ most from each other, so they are the likeliest to be drawn.
        lots = self._rng.exponential(size=len(grid)) * [size for size, _ in grid]
        tried = np.argsort(lots)[: self._settings.evaluations]
        best, lowest = Choice(ranking), np.inf
        for size, levels in (grid[place] for place in tried):
            self._deadline.check()
            choice = Choice(best_of(ranking, size), levels)
            loss = self._validation.losses([choice], np.array([lowest]))[0]
            if loss < lowest:
                best, lowest = choice, loss
        return best, len(tried), [float(lowest)]

    def _search(self, name: str, loss: Loss, **space: Any) -> SearchResult:
        return run_swarm(
            name,
            loss,
            self._deadline.check,
            population_size=self._settings.population_size,
            n_generations=self._settings.n_generations,
            seed=self._swarm_seed,
            **space,
        )
