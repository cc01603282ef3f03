"""TSK+ as a scikit-learn classifier."""

from dataclasses import replace
from math import isqrt
from numbers import Real
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets

from flowmoth.errors import FlowmothError
from flowmoth.fuzzy.estimator import TSKEstimator, Tuner, is_count
from flowmoth.fuzzy.examples import Examples, balanced_sample
from flowmoth.fuzzy.generation import class_rules
from flowmoth.fuzzy.inputs import Input
from flowmoth.fuzzy.rulebase import RuleBase
from flowmoth.fuzzy.rules import Linear, Rule
from flowmoth.fuzzy.scaling import Scaling
from flowmoth.fuzzy.short_rules import grow_rules, soften, tune_and_prune
from flowmoth.fuzzy.support import with_support
from flowmoth.fuzzy.tuning import tune_classes, tune_outputs


class TSKClassifier(ClassifierMixin, TSKEstimator):
    """Classification by fuzzy rules. A class's probability is its rules' share of the firing.

    Parameters
    ----------
    n_rules : int or None
        The most rules to make, over all classes. None lets the rows decide.
    generation : {"auto", "grow", "cluster"}
        "grow" makes short rules, with only the conditions that matter. "cluster" is the paper's
        way: a rule for each cluster, with a triangle on every input. "auto" grows, unless the
        paper's single output or its genetic tuner is asked for.
    balance : float
        A row counts as its class's size to the power of `-balance`. At 0 the probabilities follow
        the training frequencies; at 1 every class counts alike.
    output : {"classes", "number"}
        "number" is the paper's single output: classes are numbered from 1 in the order of
        `classes_`, and the averaged number is rounded. It has no probabilities.
    t_norm, sharpness, scaling, tuner, n_steps, n_jobs, random_state
        As for `TSKRegressor`. For classes, "lbfgs" lowers the cross-entropy.
    max_samples : int
        Tuning sees about this many distinct rows, drawn so that rare classes stay whole.

    Attributes
    ----------
    classes_ : ndarray of shape (classes,)
    rule_base_, loss_curve_
        As for `TSKRegressor`.

    Examples
    --------
    >>> X = [[0.0], [1.0], [2.0], [8.0], [9.0], [10.0]]
    >>> model = TSKClassifier(n_rules=2, random_state=0).fit(X, ["low"] * 3 + ["high"] * 3)
    >>> model.predict([[3.0], [7.0]]).tolist()
    ['low', 'high']
    >>> model.predict_proba([[3.0]]).shape
    (1, 2)
    """

    def __init__(
        self,
        n_rules: int | None = None,
        *,
        generation: Literal["auto", "grow", "cluster"] = "auto",
        balance: float = 0.0,
        output: Literal["classes", "number"] = "classes",
        t_norm: Literal["product", "min"] = "product",
        sharpness: float | None = None,
        scaling: Scaling = "auto",
        tuner: Tuner = "lbfgs",
        n_steps: int = 300,
        max_samples: int = 12_000,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.n_rules = n_rules
        self.generation = generation
        self.balance = balance
        self.output = output
        self.t_norm = t_norm
        self.sharpness = sharpness
        self.scaling = scaling
        self.tuner = tuner
        self.n_steps = n_steps
        self.max_samples = max_samples
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Make and tune rules for X of shape (rows, features) and labels y of shape (rows,).

        A row with a `sample_weight` of 2 counts as two copies of it.
        """
        self._check_parameters()
        known = self.generation in ("auto", "grow", "cluster")
        self._check("generation", known, "auto, grow or cluster")
        is_genetic = self.tuner not in ("lbfgs", None)
        self._check("generation", not (self._grows and is_genetic), "cluster for the genetic tuner")
        self._check("output", self.output in ("classes", "number"), "classes or number")
        self._check("balance", isinstance(self.balance, Real) and 0 <= self.balance <= 1, "0 to 1")
        self._check("max_samples", is_count(self.max_samples), "a whole number above 0")
        inputs, rows, every = self._training_rows(X, y, sample_weight)
        rng = np.random.default_rng(self._seed())
        names = tuple(map(str, self.classes_))
        if self.n_rules is not None and self.n_rules < len(names):
            raise FlowmothError(
                f"{len(names)} classes need at least as many rules, not {self.n_rules}"
            )
        rules = () if self._grows else self._cluster(inputs, every, names, rng)
        kept, weights = balanced_sample(every, self.balance, self.max_samples, rng)
        examples = replace(every.take(kept), weights=weights)
        if self._grows:
            base = self._grow(inputs, examples, names, rng)
        else:
            base = self._rule_base(inputs, rules, names)
        tuned = self._tune(base, rows[kept], examples, rng)
        classes = base.rule_classes if self.output == "number" else None
        self.rule_base_ = with_support(tuned, every, classes)
        return self

    def _read_targets(self, y: np.ndarray) -> np.ndarray:
        check_classification_targets(y)
        self.classes_, places = np.unique(y, return_inverse=True)
        return places

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The class of each row, shape (rows,)."""
        if self.output != "number":
            places = self.predict_proba(X).argmax(axis=1)
            return self.classes_[places]
        rows = self._rows(X)
        numbers = np.rint(self.rule_base_.outputs(rows, self.n_jobs))
        return self.classes_[np.clip(numbers, 1, len(self.classes_)).astype(int) - 1]

    @available_if(lambda self: self.output != "number")
    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Probabilities of shape (rows, classes), in the order of `classes_`."""
        rows = self._rows(X)
        return self.rule_base_.probabilities(rows, self.n_jobs)

    @property
    def _grows(self) -> bool:
        if self.generation == "auto":
            return self.output == "classes" and self.tuner in ("lbfgs", None)
        return self.generation == "grow"

    def _grow(
        self,
        inputs: tuple[Input, ...],
        examples: Examples,
        names: tuple[str, ...],
        rng: np.random.Generator,
    ) -> RuleBase:
        rules = grow_rules(inputs, examples, names, self.n_rules, rng, self.n_jobs)
        base = self._rule_base(inputs, rules, names)
        return soften(base, examples) if self.sharpness is None else base

    def _cluster(
        self,
        inputs: tuple[Input, ...],
        examples: Examples,
        names: tuple[str, ...],
        rng: np.random.Generator,
    ) -> tuple[Rule, ...]:
        rules = class_rules(inputs, examples, names, self.n_rules, rng)
        affordable = max(2 * len(names), isqrt(round(examples.weights.sum())) // 2)
        if self.n_rules is None and self.tuner == "lbfgs" and len(rules) > affordable:
            return class_rules(inputs, examples, names, affordable, rng)
        return rules

    def _tune(
        self, base: RuleBase, rows: Any, examples: Examples, rng: np.random.Generator
    ) -> RuleBase:
        if self.output == "number":
            base, targets = _numbered(base), examples.targets + 1
        else:
            targets = np.array(base.classes)[examples.targets]
        given = rows, targets, examples.weights
        if self.tuner is None:
            return base
        if self.tuner != "lbfgs":
            return self._evolve(base, *given, seed=rng)
        if self.output == "number":
            return tune_outputs(base, *given, steps=self.n_steps, slopes=False)
        if self._grows:
            return tune_and_prune(base, examples, self.n_steps, self.n_jobs)
        return tune_classes(base, *given, steps=self.n_steps, n_jobs=self.n_jobs)


def _numbered(base: RuleBase) -> RuleBase:
    """The same rules, each concluding its class's number, from 1."""
    numbers = (Linear(1.0 + place) for place in base.rule_classes.tolist())
    rules = (replace(rule, then=then) for rule, then in zip(base.rules, numbers, strict=True))
    return replace(base, rules=tuple(rules), classes=())
