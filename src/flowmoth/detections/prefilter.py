"""Sparing the inference those rows of which it could only say that they are normal."""

import math
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from flowmoth.fuzzy.rulebase import RuleBase
from flowmoth.fuzzy.rules import Bound, Condition, OneOf
from flowmoth.fuzzy.sets import OFFSET


class _Test(NamedTuple):
    """Passed by every value of which a condition holds enough to matter."""

    input: str
    passes_missing: bool
    limit: float | tuple[str, ...]
    inside: bool
    """Whether values at or above the limit pass, or those among its categories."""

    def passes(self, column: pl.Series) -> np.ndarray:
        if isinstance(self.limit, tuple):
            held = column.is_in(self.limit) == self.inside
            return held.fill_null(self.passes_missing).to_numpy()
        values = column.to_numpy()
        if self.passes_missing:
            return ~(values < self.limit if self.inside else values > self.limit)
        return values >= self.limit if self.inside else values <= self.limit


class Screen:
    """Follows from the rules, and changes no verdict.

    A class of n rules outweighs the normal rule only if one of them fires with more than an nth of
    that rule's weight, and a rule never fires more than any of its conditions holds.
    """

    def __init__(self, rules: RuleBase) -> None:
        normal, *others = rules.rules
        sizes = Counter(rule.then for rule in others)
        self._rules = [
            [
                test
                for condition in rule.conditions
                if (test := _test(condition, rules, normal.weight / rule.weight / sizes[rule.then]))
            ]
            for rule in others
        ]

    def suspects(self, features: pl.DataFrame) -> np.ndarray:
        """The positions of the rows that may not be normal."""
        results: dict[_Test, np.ndarray] = {}
        suspect = np.zeros(features.height, bool)
        for tests in self._rules:
            passed = ~suspect
            for test in tests:
                if not passed.any():
                    break
                if test not in results:
                    results[test] = test.passes(features[test.input])
                passed &= results[test]
            suspect |= passed
        return np.flatnonzero(suspect)


def _test(condition: Condition, rules: RuleBase, least: float) -> _Test | None:
    """The test for a degree above `least`, where there is a simple one."""
    missing = condition.if_missing > least
    if isinstance(condition, OneOf) and condition.otherwise <= least:
        return _Test(condition.input, missing, condition.categories, not condition.negated)
    if isinstance(condition, Bound) and condition.half_at is not None and least < 1:
        spec: Any = rules.inputs_by_name[condition.input]
        full, half = spec.to_unit([condition.value, condition.half_at])
        # Where the distance factor falls to `least`. Closeness only lowers the degree further.
        faded = full + (half - full) * (1 + math.log(1 / least - 1) / OFFSET)
        return _Test(condition.input, missing, float(spec.from_unit(faded)), condition.at_least)
    return None
