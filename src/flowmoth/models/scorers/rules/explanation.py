"""Wording a rule scorer: the rules that carried a score, and the shapes of its fuzzy sets."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from flowmoth.fuzzy.inputs import CategoryInput, NumberInput
from flowmoth.fuzzy.rulebase import RuleBase, softmax
from flowmoth.fuzzy.sentences import fact, format_number, premise
from flowmoth.models.reasons import leading_features, reason_frame

_LOG_MET, _LOG_NEAR = np.log(0.9933), np.log(0.5)
"""The degree of a bound that is met, and the least at which a row still counts as a rule's."""
_CURVE_POINTS = 101


def rule_reasons(
    scorer: str, base: RuleBase, frame: pl.DataFrame, values: np.ndarray, log_votes: np.ndarray
) -> pl.DataFrame:
    """The attack rules with the largest shares of each row's attack firing.

    Where a rule that is quoted does not hold, the reason names the value that falls furthest
    short. A row lies between rules when each has a condition with a degree below a half.
    """
    is_normal = (base.rule_classes == 0)[:, None]
    rows, rules, shares = leading_features(softmax(np.where(is_normal, -np.inf, log_votes)).T)
    weakest, least = _weakest_conditions(base, values)
    # A rule without conditions tells nothing itself: the nearest normal rule does.
    is_fallback = np.array([not rule.conditions for rule in base.rules])
    nearest_normal = np.where(is_normal, log_votes, -np.inf).argmax(axis=0)
    quoted = np.where(is_fallback[rules], nearest_normal[rows], rules)
    quotes = [
        f"{rule.name} ({premise(rule.conditions, base.inputs_by_name)})" for rule in base.rules
    ]
    parts = pl.DataFrame(
        {
            "quote": pl.Series(quotes).gather(quoted),
            "fact": _facts(base, frame, rows, weakest[quoted, rows]),
            "fallback": is_fallback[rules],
            "holds": least[quoted, rows] >= _LOG_MET,
            "between": least[~is_fallback].max(axis=0)[rows] < _LOG_NEAR,
        }
    )
    return reason_frame(scorer, rows, parts.select(_wording()).to_series(), shares)


def _wording() -> pl.Expr:
    quote, fact, fallback, holds = map(pl.col, ("quote", "fact", "fallback", "holds"))
    opening = pl.when("between").then(pl.lit("between rules: ")).otherwise(pl.lit(""))
    return opening + (
        pl.when(fallback & holds)
        .then(pl.format("rule {} holds, but is weak evidence of normal traffic", quote))
        .when(fallback)
        .then(pl.format("{}, which is outside the nearest normal rule, {}", fact, quote))
        .when(holds)
        .then(pl.format("rule {}", quote))
        .otherwise(pl.format("near rule {}, though {}", quote, fact))
    )


def _weakest_conditions(base: RuleBase, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(rules, rows) twice: the input of each rule's weakest condition, and its log degree."""
    terms, places = base.packing.terms, {spec.name: at for at, spec in enumerate(base.inputs)}
    apart = replace(terms, n_rules=len(terms.rule), rule=np.arange(len(terms.rule)))
    degrees = apart.log_firing(base.packing.columns(values))
    weakest = np.zeros((len(base.rules), values.shape[1]), int)
    least = np.zeros(weakest.shape)
    for place, rule in enumerate(base.rules):
        if rule.conditions:
            own = degrees[terms.rule == place]
            weakest[place] = np.array([places[c.input] for c in rule.conditions])[
                own.argmin(axis=0)
            ]
            least[place] = own.min(axis=0)
    return weakest, least


def _facts(base: RuleBase, frame: pl.DataFrame, rows: np.ndarray, inputs: np.ndarray) -> pl.Series:
    """`<input> is <its value>` for each pair of a row and an input."""
    facts = pl.repeat("", len(rows), eager=True)
    for place in np.unique(inputs):
        spec, at = base.inputs[place], np.flatnonzero(inputs == place)
        column = frame[spec.name].gather(rows[at])
        subject = spec.description or spec.name
        if isinstance(spec, CategoryInput):
            texts = f"{subject} is " + column.fill_null("").replace("", "empty")
        else:
            column = column.fill_nan(None)
            worded = {
                value: fact(subject, value, spec.unit) for value in column.drop_nulls().unique()
            }
            texts = column.replace_strict(
                worded, default=f"{subject} is missing", return_dtype=pl.String
            )
        facts = facts.scatter(at, texts)
    return facts


def describe_sets(base: RuleBase) -> list[dict[str, Any]]:
    """For each numeric input, every rule's degree at even steps of the input's own scale."""
    return [_input_sets(base, spec) for spec in base.inputs if isinstance(spec, NumberInput)]


def _input_sets(base: RuleBase, spec: NumberInput) -> dict[str, Any]:
    cut = (
        replace(rule, conditions=tuple(c for c in rule.conditions if c.input == spec.name))
        for rule in base.rules
    )
    rules = tuple(rule for rule in cut if rule.conditions)
    steps = spec.from_unit(np.linspace(0, 1, _CURVE_POINTS))
    degrees = np.zeros((0, len(steps)))
    if rules:
        degrees = replace(base, inputs=(spec,), rules=rules).strengths(steps[:, None], 1).T
    return {
        "feature": spec.name,
        "unit": spec.unit,
        "scale": spec.scale,
        "values": steps.tolist(),
        "ticks": [format_number(value, 2) for value in steps[:: _CURVE_POINTS // 4]],
        "curves": [
            {"rule": rule.name, "family": rule.then, "degrees": np.round(curve, 3).tolist()}
            for rule, curve in zip(rules, degrees, strict=True)
        ],
    }
