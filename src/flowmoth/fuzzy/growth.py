"""Growing short crisp rules one at a time, each the one that most lowers the cross-entropy.

The model is TSK+ with hard edges: a class's probability is its rules' share of the weight of the
rules that hold. So the result is a good start for tuning, and a quick stand-in for it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from flowmoth.core.parallel import map_threads
from flowmoth.core.splits import deal_folds
from flowmoth.fuzzy.boxes import Binning, Box, best_box, rows_inside
from flowmoth.fuzzy.entropy import Question
from flowmoth.fuzzy.examples import Examples
from flowmoth.fuzzy.inputs import CategoryInput
from flowmoth.fuzzy.rules import Rule
from flowmoth.fuzzy.support import is_commonest

_OUTVOTE = 10.0
_LEAST_AGREEMENT, _FEWEST_ROWS_TO_RESTATE = 0.9, 20
_WRONG_ROW_CHARGES = (0.02, 0.1, 0.3, 1.0, 3.0)
_WEIGHT_STEPS = 4.0 ** np.arange(-2, 5)
_CONDITION_COSTS = (0.5, 1.5, 4.0)
_FOLDS, _ENOUGH_HELD_OUT_ROWS = 4, 3000


@dataclass(frozen=True)
class CrispRule:
    box: Box
    then: int
    weight: float

    def among(self, places: np.ndarray) -> "CrispRule":
        """A rule found on the inputs at these places, as a rule on all the inputs."""
        return replace(self, box={int(places[at]): test for at, test in self.box.items()})

    def softened(
        self, name: str, binnings: Sequence[Binning], classes: Sequence[str], reach: float
    ) -> Rule:
        """The fuzzy rule, whose bounds hold by half at `reach` beyond them on the unit scale."""
        tests = (binnings[at].conditions(test, reach) for at, test in self.box.items())
        return Rule(name, tuple(c for test in tests for c in test), classes[self.then], self.weight)


@dataclass(frozen=True)
class BinnedExamples:
    """Bins (inputs, rows), with a class and a weight for each row."""

    bins: np.ndarray
    categorical: np.ndarray
    classes: np.ndarray
    weights: np.ndarray

    @staticmethod
    def of(binnings: Sequence[Binning], examples: Examples) -> "BinnedExamples":
        bins = [binning.bins(row) for binning, row in zip(binnings, examples.values, strict=True)]
        categorical = np.array([isinstance(binning.spec, CategoryInput) for binning in binnings])
        return BinnedExamples(np.array(bins), categorical, examples.targets, examples.weights)

    def take(self, rows: np.ndarray) -> "BinnedExamples":
        bins = self.bins.take(rows, axis=1)
        return BinnedExamples(bins, self.categorical, self.classes[rows], self.weights[rows])

    def on_inputs(self, places: np.ndarray) -> "BinnedExamples":
        return BinnedExamples(
            self.bins[places], self.categorical[places], self.classes, self.weights
        )


class Votes:
    """For each row, the weight of the rules that hold, and of those that answer each question
    rightly. Each class starts with its `background`."""

    def __init__(
        self, examples: BinnedExamples, questions: Sequence[Question], background: np.ndarray
    ) -> None:
        self.examples = examples
        self._groups = np.array([group for _, group in questions])
        self._wanted = self._groups[:, examples.classes]
        self._weights = np.array([[weight] for weight, _ in questions]) * examples.weights
        self._whole_weights = self._weights.sum(axis=0)
        self._all = np.full(len(examples.classes), background.sum())
        self._right = np.array(
            [np.bincount(group, background)[group[examples.classes]] for group in self._groups]
        )

    def add(self, rule: CrispRule) -> None:
        rows = rows_inside(rule.box, self.examples.bins)
        self._all[rows] += rule.weight
        self._right[:, rows] += rule.weight * self._agrees(rule.then)[:, rows]

    def losses(self) -> np.ndarray:
        """Each row's weighted cross-entropy."""
        return (self._weights * np.log(self._all / self._right)).sum(axis=0)

    def best_rule(self, then: int, most_inputs: int, cost: float) -> tuple[float, CrispRule]:
        """A good new rule for this class, and how much more than its cost it takes off the loss."""
        examples, agrees = self.examples, self._agrees(then)
        need = self.losses() * (examples.classes == then) + 1e-300
        trial = _OUTVOTE * np.exp(need @ np.log(self._all) / need.sum())
        gains = self._gains(agrees, trial, slice(None))
        # A wrong row costs something even where a heavier rule wins it. Otherwise a rule would be
        # true only beside that one, and the last class would get a rule without conditions.
        wrong = examples.weights * ~agrees[0]
        for charge in _WRONG_ROW_CHARGES:
            charged = gains - charge * wrong
            box = best_box(examples.bins, examples.categorical, charged, most_inputs, cost)
            rows = rows_inside(box, examples.bins)
            answers, weights = self._wanted[0, rows], examples.weights[rows]
            if box and is_commonest(self._groups[0, then], answers, weights):
                break
        else:
            return 0.0, CrispRule({}, then, trial)
        weights = trial * _WEIGHT_STEPS
        # The charge on a heavy weight keeps a rule from being surer than its few rows allow.
        worth = [self._gains(agrees, weight, rows).sum() for weight in weights]
        worth -= cost * (len(box) + np.log(_WEIGHT_STEPS / _WEIGHT_STEPS[0]) / 4)
        best = int(np.argmax(worth))
        return worth[best], CrispRule(box, then, float(weights[best]))

    def _agrees(self, then: int) -> np.ndarray:
        return self._wanted == self._groups[:, then, None]

    def _gains(self, agrees: np.ndarray, weight: float, rows: np.ndarray | slice) -> np.ndarray:
        """How much each row's loss would fall if a rule of this weight held for it."""
        gains = -self._whole_weights[rows] * np.log(1 + weight / self._all[rows])
        for own, right, agree in zip(self._weights, self._right, agrees, strict=True):
            gains += own[rows] * agree[rows] * np.log(1 + weight / right[rows])
        return gains


@dataclass(frozen=True)
class Grower:
    """How to grow rules. Rules conclude the first `n_classes` of the classes in `background`."""

    questions: Sequence[Question]
    background: np.ndarray
    n_classes: int
    most_rules: int
    most_inputs: int
    cost: float
    """The loss that a rule must remove for each input that it tests, in rows of weight 1."""

    def grow(self, examples: BinnedExamples) -> list[CrispRule]:
        """Add rules until none is worth its cost."""
        votes, rules = Votes(examples, self.questions, self.background), list[CrispRule]()
        # A new rule mostly lowers the worth of the next, so only the likeliest class is searched.
        worth, fresh = dict.fromkeys(range(self.n_classes), np.inf), dict[int, CrispRule]()
        while len(rules) < self.most_rules:
            then = max(worth, key=worth.__getitem__)
            if worth[then] <= 0:
                then = next((other for other in worth if other not in fresh), then)
            if then not in fresh:
                worth[then], fresh[then] = votes.best_rule(then, self.most_inputs, self.cost)
            elif worth[then] > 0:
                rules.append(fresh[then])
                votes.add(fresh[then])
                fresh.clear()
            else:
                break
        return rules

    def held_out_loss(self, growing: BinnedExamples, judging: BinnedExamples) -> float:
        """The summed loss on some rows of the rules grown on others."""
        votes = Votes(judging, self.questions, self.background)
        for rule in self.grow(growing):
            votes.add(rule)
        return float(votes.losses().sum())

    def with_best_cost(
        self, examples: BinnedExamples, rng: np.random.Generator, n_jobs: int | None
    ) -> "Grower":
        """With the cost of a condition that suits these rows: noisy labels need more."""
        needed = -(-_ENOUGH_HELD_OUT_ROWS * _FOLDS // len(examples.classes))
        dealt = deal_folds(examples.classes, _FOLDS, rng)[:needed]
        folds = [(examples.take(growing), examples.take(held)) for growing, held in dealt]
        growers = [replace(self, cost=cost) for cost in _CONDITION_COSTS]
        losses = map_threads(
            lambda trial: sum(trial.held_out_loss(*fold) for fold in folds), growers, n_jobs
        )
        return growers[np.argmin(list(losses))]


def restatements(
    rule: CrispRule, examples: BinnedExamples, count: int, most_inputs: int
) -> list[CrispRule]:
    """Up to `count` rules, no two on the same input, for nearly the same rows and no wrong one."""
    is_right, wanted = examples.classes == rule.then, np.zeros(len(examples.classes))
    inside = rows_inside(rule.box, examples.bins)
    wanted[inside] = (examples.weights * is_right)[inside]
    if np.count_nonzero(wanted) < _FEWEST_ROWS_TO_RESTATE:
        return []
    gains = np.where(is_right, wanted / wanted.sum(), -1 + _LEAST_AGREEMENT)
    free, found = np.setdiff1d(np.arange(len(examples.bins)), list(rule.box)), list[CrispRule]()
    while len(found) < count:
        others = examples.on_inputs(free)
        box = best_box(others.bins, others.categorical, gains, most_inputs, cost=0.02)
        inside = rows_inside(box, others.bins)
        if not (box and is_right[inside].all() and gains[inside].sum() >= _LEAST_AGREEMENT):
            break
        found.append(replace(rule, box=box).among(free))
        free = np.delete(free, list(box))
    return found
