"""The paper's genetic tuning of a rule base."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from flowmoth.errors import FlowmothError, ModelError
from flowmoth.fuzzy.examples import Examples
from flowmoth.fuzzy.ridge import with_coefficients
from flowmoth.fuzzy.rulebase import RuleBase
from flowmoth.fuzzy.sets import TRIANGLE
from flowmoth.fuzzy.terms import Terms


@dataclass(frozen=True)
class GeneticSettings:
    """The first six are as printed."""

    population_size: int = 100
    max_fitness: float = 2.0
    """How many times as often as the average the best individual is a parent; from 1 to 2."""
    crossover_rate: float = 0.85
    mutation_rate: float = 0.05
    iterations: int = 10_000
    """Each breeds one pair."""
    threshold: float = 0.01
    """The search ends when the training RMSE is this low."""
    mutation_size: float = 0.02
    """A mutation's standard deviation, as a share of the input's or the target's range."""

    def __post_init__(self) -> None:
        if self.population_size < 2 or not 1 <= self.max_fitness <= 2:
            raise FlowmothError("population_size must be 2 or more, and max_fitness from 1 to 2")


def rank_chances(size: int, max_fitness: float) -> np.ndarray:
    """The chance that each individual, best first, is drawn as a parent."""
    return np.linspace(max_fitness, 2 - max_fitness, size) / size


def tune_genetically(
    base: RuleBase,
    rows: Any,
    targets: ArrayLike,
    sample_weight: ArrayLike | None = None,
    *,
    settings: GeneticSettings | None = None,
    seed: int | np.random.Generator | None = None,
) -> tuple[RuleBase, np.ndarray]:
    """The tuned rule base, and the least training RMSE at the start and after each iteration.

    The genes are the triangles' vertices and any numeric consequents. For classes the error is
    that of the probabilities.
    """
    settings, rng = settings or GeneticSettings(), np.random.default_rng(seed)
    genome = _Genome(base, Examples.of(base, rows, targets, sample_weight))
    steps = settings.mutation_size * genome.spans
    population = genome.start + steps * rng.normal(size=(settings.population_size, len(steps)))
    population[0] = genome.start
    errors = np.array([genome.error(genes) for genes in population])
    wheel = np.cumsum(rank_chances(settings.population_size, settings.max_fitness))[:-1]
    history = [errors.min()]
    while len(history) <= settings.iterations and history[-1] > settings.threshold:
        ranked = np.argsort(errors, kind="stable")
        children = population[ranked[np.searchsorted(wheel, rng.random(2))]]
        if rng.random() < settings.crossover_rate:
            cut = rng.integers(1, len(steps))
            children[:, cut:] = children[::-1, cut:].copy()
        mutated = rng.random(children.shape) < settings.mutation_rate
        children += mutated * steps * rng.normal(size=children.shape)
        for child in children:
            error, worst = genome.error(child), errors.argmax()
            if error < errors[worst]:
                population[worst], errors[worst] = child, error
        history.append(errors.min())
    return genome.rule_base(population[errors.argmin()]), np.array(history)


class _Genome:
    """A rule base as one real vector: every vertex, then every coefficient."""

    def __init__(self, base: RuleBase, examples: Examples) -> None:
        self._base, self._examples, self._terms = base, examples, base.packing.terms
        if not len(self._terms.kind) or (self._terms.kind != TRIANGLE).any():
            raise ModelError('genetic tuning needs conditions, and all of them "about"')
        self._columns = base.packing.columns(examples.values)
        self._weights = examples.weights / examples.weights.sum()
        self._with_planes = not base.classes
        self.start = self._terms.vertices.ravel()
        self.spans = np.ones(len(self.start))
        if self._with_planes:
            self._values = np.vstack([np.ones(len(examples)), np.nan_to_num(examples.values)])
            sizes = np.abs(self._values).max(axis=1)
            reach = np.ptp(examples.targets) / np.where(sizes > 0, sizes, np.inf)
            self.start = np.append(self.start, base.coefficients)
            self.spans = np.append(self.spans, np.tile(reach, len(base.rules)))

    def error(self, genes: np.ndarray) -> float:
        terms, coefficients = self._split(genes)
        log_firing, targets = terms.log_firing(self._columns), self._examples.targets
        if self._with_planes:
            answers = (self._base.share_out(log_firing) * (coefficients @ self._values)).sum(axis=0)
        else:
            answers = self._base.conclude(self._examples.values, log_firing)
        if self._base.classes:
            targets = np.arange(len(answers))[:, None] == targets
        return float(np.sqrt(np.nansum((answers - targets) ** 2 * self._weights)))

    def rule_base(self, genes: np.ndarray) -> RuleBase:
        terms, coefficients = self._split(genes)
        moved = replace(self._base, rules=tuple(self._base.packing.unpack(terms)))
        return with_coefficients(moved, coefficients) if self._with_planes else moved

    def _split(self, genes: np.ndarray) -> tuple[Terms, np.ndarray]:
        size = self._terms.vertices.size
        terms = replace(self._terms, vertices=genes[:size].reshape(-1, 3))
        return terms, genes[size:].reshape(len(self._base.rules), -1)
