"""TSK+ as a scikit-learn regressor."""

from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils import check_array

from flowmoth.fuzzy.estimator import TSKEstimator, Tuner
from flowmoth.fuzzy.generation import plane_rules
from flowmoth.fuzzy.ridge import MAX_COEFFICIENTS, with_coefficients
from flowmoth.fuzzy.scaling import Scaling
from flowmoth.fuzzy.support import with_support
from flowmoth.fuzzy.tuning import tune_outputs


class TSKRegressor(RegressorMixin, TSKEstimator):
    """Regression by fuzzy rules with linear consequents, which answers between its rules too.

    Parameters
    ----------
    n_rules : int or None
        The most rules to make. None lets the paper's two-level elbow rule choose.
    t_norm : {"product", "min"}
        How a rule joins its conditions. The paper takes the minimum.
    sharpness : float or None
        The distance factor's s before tuning. None is the paper's 20, or less for many inputs.
    scaling : {"auto", "minmax", "max"}
        How inputs reach the unit scale. "auto" takes logs of long tails; the paper's is "max".
    tuner : {"lbfgs", "genetic"}, GeneticSettings or None
        Ridge regression inside L-BFGS, the paper's genetic algorithm, or no tuning.
    n_steps : int
        The most L-BFGS steps. How far they may move the rules is chosen by cross-validation.
    n_jobs : int or None
        Threads; None means every core. The result does not depend on it.
    random_state : int, RandomState or None

    Attributes
    ----------
    rule_base_ : RuleBase
        The rules in raw units, to print, save or edit. NaN in a row counts as the training median.
        Text columns of a data frame are categories.
    loss_curve_ : ndarray
        After genetic tuning, the least training RMSE by iteration.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.linspace(0, 6, 60)[:, None]
    >>> model = TSKRegressor(n_rules=5, random_state=0).fit(X, np.sin(X[:, 0]))
    >>> model.predict([[np.pi / 2]]).round(1).tolist()
    [1.0]
    >>> len(model.rule_base_.sentences())
    5
    """

    def __init__(
        self,
        n_rules: int | None = None,
        *,
        t_norm: Literal["product", "min"] = "product",
        sharpness: float | None = None,
        scaling: Scaling = "auto",
        tuner: Tuner = "lbfgs",
        n_steps: int = 200,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.n_rules = n_rules
        self.t_norm = t_norm
        self.sharpness = sharpness
        self.scaling = scaling
        self.tuner = tuner
        self.n_steps = n_steps
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Make and tune rules for X of shape (rows, features) and y of shape (rows,).

        A row with a `sample_weight` of 2 counts as two copies of it.
        """
        self._check_parameters()
        inputs, rows, examples = self._training_rows(X, y, sample_weight)
        rng = np.random.default_rng(self._seed())
        rules = plane_rules(inputs, examples, self.n_rules, rng)
        affordable = max(1, MAX_COEFFICIENTS // 8 // (1 + len(inputs)))
        if self.n_rules is None and self.tuner == "lbfgs" and len(rules) > affordable:
            rules = plane_rules(inputs, examples, affordable, rng)
        base, given = self._rule_base(inputs, rules), (rows, examples.targets, examples.weights)
        if self.tuner == "lbfgs":
            # The tuner stays near the planes it is given, and a small cluster's is mostly noise.
            level = np.zeros_like(base.coefficients)
            level[:, 0] = np.average(examples.targets, weights=examples.weights)
            base = tune_outputs(with_coefficients(base, level), *given, steps=self.n_steps)
        elif self.tuner is not None:
            base = self._evolve(base, *given, seed=rng)
        self.rule_base_ = with_support(base, examples)
        return self

    def _read_targets(self, y: np.ndarray) -> np.ndarray:
        return check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The output for each row, shape (rows,)."""
        rows = self._rows(X)
        return self.rule_base_.outputs(rows, self.n_jobs)
