"""One seeded run: each method searches the rows outside one fold, and is scored on that fold."""

import math
import threading
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from flowmoth.selection.study.classifiers import Choice, classifier_of
from flowmoth.selection.study.rows import Dataset
from flowmoth.selection.study.searcher import Found, Searcher
from flowmoth.selection.study.settings import Settings
from flowmoth.selection.study.statistics import Score, score

WEIGHTS = "feature weights"


@dataclass(frozen=True)
class Outcome:
    """What one method found in one run, in the plain types that a checkpoint holds."""

    weights: list[float]
    levels: list[int]
    evaluations: int
    curve: list[float]
    """The best validation loss so far, generation by generation."""
    front: list[list[list[int]]]
    """For each subset on the search's front, the places of its features and its levels."""
    scores: dict[str, float]

    @staticmethod
    def of(found: Found, scores: Score) -> "Outcome":
        front = [[np.flatnonzero(weights).tolist(), [*levels]] for weights, levels in found.front]
        weights, levels = found.choice
        return Outcome(
            weights.tolist(), [*levels], found.evaluations, found.curve, front, scores._asdict()
        )

    @property
    def choice(self) -> Choice:
        return Choice(np.array(self.weights), tuple(self.levels))

    @property
    def front_choices(self) -> list[Choice]:
        every = np.arange(len(self.weights))
        return [Choice(np.isin(every, kept) * 1.0, tuple(levels)) for kept, levels in self.front]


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
        searcher = Searcher(visible, settings, number, deadline.check)
        found = {name: searcher.subset(name) for name in settings.compared}
        if settings.classifier == "knn":
            found[WEIGHTS] = searcher.weights()
        if number < settings.folds:  # These hardly vary, so once in a fold is enough.
            found |= searcher.baselines()
            found |= {name: searcher.rival(name, given) for name, given in settings.rivals}
    except _GivenUpError:
        return None
    model = classifier_of(settings)(visible, settings)
    return {
        name: Outcome.of(each, score(held_out.classes, model.predict(held_out.values, each.choice)))
        for name, each in found.items()
    }
