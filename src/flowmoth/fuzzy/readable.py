"""Making tuned rules say what they do: bounds on values that rows have, and a telling order."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from flowmoth.fuzzy.boxes import bound
from flowmoth.fuzzy.examples import Examples
from flowmoth.fuzzy.inputs import LARGEST, NumberInput
from flowmoth.fuzzy.rulebase import RuleBase
from flowmoth.fuzzy.rules import Bound, Condition, Rule

_NEARLY_FULL = 1 / 3
"""This share of the way to where it halves, the distance factor is still 0.97."""


def on_seen_values(base: RuleBase, examples: Examples) -> RuleBase:
    """Put each bound on the outermost value of the examples that meets it.

    A degree is almost level near its bound, so tuning alone may say 115.2 of rows that hold 114.
    A value counts if it meets the bound nearly in full, or by over half in a row that the rule
    rightly leads. The ends of a span that tuning has crossed go around such rows.
    """
    values = np.clip(examples.values, -LARGEST, LARGEST)
    seen = {spec.name: row for spec, row in zip(base.inputs, values, strict=True)}
    log_firing = base.packing.terms.log_firing(base.packing.columns(examples.values))
    leaders = base.share_out(log_firing).argmax(axis=0)
    leaders[base.rule_classes[leaders] != examples.targets] = -1

    def moved(condition: Condition, at: int) -> Condition:
        if not isinstance(condition, Bound) or condition.half_at is None:
            return condition
        spec: Any = base.inputs_by_name[condition.input]
        own = seen[spec.name]
        full, half = spec.to_unit([condition.value, condition.half_at])
        if _is_crossed(base.rules[at], spec) and len(led := own[leaders == at]):
            value = _outermost(led, condition)
            return bound(spec, value, condition.at_least, abs(half - full), condition.if_missing)
        nearly_full = spec.from_unit(full + (half - full) * _NEARLY_FULL)
        edges = np.where(leaders == at, condition.half_at, nearly_full)
        inside = own[own > edges] if condition.at_least else own[own < edges]
        return replace(condition, value=_outermost(inside, condition)) if len(inside) else condition

    rules = (
        replace(rule, conditions=tuple(moved(condition, at) for condition in rule.conditions))
        for at, rule in enumerate(base.rules)
    )
    return replace(base, rules=tuple(rules))


def _outermost(values: np.ndarray, condition: Bound) -> float:
    return float(values.min() if condition.at_least else values.max())


def _is_crossed(rule: Rule, spec: NumberInput) -> bool:
    bounds = [c for c in rule.conditions if isinstance(c, Bound) and c.input == spec.name]
    ends = {c.at_least: c.value for c in bounds}
    return len(ends) == 2 and ends[True] > ends[False]


def heaviest_first(rules: Sequence[Rule]) -> tuple[Rule, ...]:
    """The rules in the order in which they outvote each other, numbered within each class."""
    named, counts = [], Counter[object]()
    for rule in sorted(rules, key=lambda rule: (not rule.conditions, -rule.weight)):
        counts[rule.then] += 1
        named.append(replace(rule, name=f"{rule.then} {counts[rule.then]}"))
    return tuple(named)
