"""What the two TSK+ estimators share."""

from numbers import Integral, Real
from typing import Any, Literal

import numpy as np
import polars as pl
from sklearn.utils.validation import check_is_fitted

from flowmoth.fuzzy.examples import Examples
from flowmoth.fuzzy.genetic import GeneticSettings, tune_genetically
from flowmoth.fuzzy.inputs import CategoryInput, Input, read_values
from flowmoth.fuzzy.rulebase import RuleBase
from flowmoth.fuzzy.scaling import Scaling, measure_input
from flowmoth.fuzzy.sets import DEFAULT_SHARPNESS
from flowmoth.fuzzy.table_estimator import TableEstimator

Tuner = Literal["lbfgs", "genetic"] | GeneticSettings | None


class TSKEstimator(TableEstimator):
    n_rules: int | None
    t_norm: Literal["product", "min"]
    sharpness: float | None
    scaling: Scaling
    tuner: Tuner
    n_steps: int
    rule_base_: RuleBase

    def _check_parameters(self) -> None:
        self._check("n_rules", self.n_rules is None or is_count(self.n_rules), "None or above 0")
        self._check("n_steps", is_count(self.n_steps), "a whole number above 0")
        is_number = isinstance(self.sharpness, Real | None)
        self._check("sharpness", is_number, "None or a number")
        self._check("scaling", self.scaling in ("auto", "minmax", "max"), "auto, minmax or max")
        known = self.tuner in ("lbfgs", "genetic", None) or isinstance(self.tuner, GeneticSettings)
        self._check("tuner", known, "lbfgs, genetic, a GeneticSettings or None")

    def _training_rows(
        self, X: Any, y: Any, sample_weight: Any
    ) -> tuple[tuple[Input, ...], pl.DataFrame, Examples]:
        """The inputs, and the distinct rows both as a frame and as examples."""
        rows, targets, weights = self._training_table(X, y, sample_weight)
        inputs = tuple(
            _category_input(column, weights)
            if column.dtype == pl.String
            else measure_input(column.name, column.to_numpy(), self.scaling, weights)
            for column in rows.iter_columns()
        )
        return inputs, rows, Examples(read_values(inputs, rows), targets, weights)

    def _rows(self, X: Any) -> pl.DataFrame:
        check_is_fitted(self)
        return self._table(X, [isinstance(spec, CategoryInput) for spec in self.rule_base_.inputs])

    def _rule_base(self, inputs: Any, rules: Any, classes: tuple[str, ...] = ()) -> RuleBase:
        sharpness = self.sharpness
        if sharpness is None:
            # Degrees multiply, so with many inputs the paper's sharpness would leave each row to
            # one rule, and the tuner without a gradient.
            softened = self.t_norm == "product" and self.tuner == "lbfgs"
            sharpness = DEFAULT_SHARPNESS * (min(1, 2 / len(inputs) ** 0.5) if softened else 1)
        return RuleBase(inputs, rules, classes, self.t_norm, round(sharpness, 6))

    def _evolve(self, base: RuleBase, *examples: Any, **options: Any) -> RuleBase:
        settings = self.tuner if isinstance(self.tuner, GeneticSettings) else None
        tuned, self.loss_curve_ = tune_genetically(base, *examples, settings=settings, **options)
        return tuned


def is_count(value: object) -> bool:
    return isinstance(value, Integral) and int(value) > 0


def _category_input(column: pl.Series, weights: np.ndarray) -> CategoryInput:
    rows = pl.DataFrame({"value": column, "weight": weights}).drop_nulls()
    totals = rows.group_by("value").sum().sort("weight", "value", descending=[True, False])
    return CategoryInput(column.name, tuple(totals["value"]) or ("",))
