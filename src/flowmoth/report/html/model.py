"""The page of `inspect`, for a model or a rule base."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from flowmoth.fuzzy.rulebase import RuleBase
from flowmoth.fuzzy.rules import Linear
from flowmoth.models.scorers.rules.explanation import describe_sets
from flowmoth.report import model as model_words
from flowmoth.report import rules as rule_words
from flowmoth.report.html.charts import Chart, convergence_chart
from flowmoth.report.html.page import write_page
from flowmoth.report.wording import quantity

About = Sequence[tuple[str, str]]

_MOST_DRAWN = 256


def write_model(path: str | os.PathLike[str], model: dict[str, Any], *, about: About) -> None:
    learned = model_words.learned_rules(model)
    write_page(
        path,
        "model.html",
        title=model_words.title(model),
        about=about,
        summary=model_words.summary(model),
        search=model_words.search(model),
        curves=_curves(model),
        features=model_words.features(model),
        rules=_rules(*learned) if learned else None,
    )


def write_rules(path: str | os.PathLike[str], base: RuleBase, *, about: About) -> None:
    title = rule_words.rules_title(base)
    write_page(path, "rules.html", title=title, about=about, rules=_rules(base, {}))


def _curves(model: dict[str, Any]) -> dict[str, Chart]:
    search = model_words.scorer(model, "neighbors").get("search") or {}
    for_rules = model_words.scorer(model, "rules").get("search_curve")
    runs = {
        "Search for features": [for_rules] if for_rules else search.get("mask_curves"),
        "Search for weights": search.get("weight_curves"),
    }
    return {title: convergence_chart(curves) for title, curves in runs.items() if curves}


def _rules(base: RuleBase, records: Mapping[str, str]) -> dict[str, Any]:
    shapes = _shapes(base)
    classes = {name: place for place, name in enumerate(base.classes)}
    cards = [
        {
            "name": rule.name,
            "then": rule_words.conclusion(rule),
            "hue": classes.get(rule_words.conclusion(rule), 0) % 6,
            "notes": [rule.description, rule_words.remarks(rule, records)],
            "conditions": [
                (demand, shapes.get((rule.name, name)))
                for name, demand in rule_words.conditions(rule, base).items()
            ],
        }
        for rule in base.rules
    ]
    notes = [base.description, rule_words.HOW_RULES_FIRE]
    return {"notes": notes, "cards": cards, "always": rule_words.ALWAYS}


def _shapes(base: RuleBase) -> dict[tuple[str, str], dict[str, Any]]:
    """For each rule and numeric input, the degree to which it holds over the input's range."""
    premises = tuple(replace(rule, then=Linear(0)) for rule in base.rules[:_MOST_DRAWN])
    shapes = {}
    for found in describe_sets(replace(base, rules=premises, classes=())):
        values, unit = found["values"], found["unit"]
        ticks = [quantity(float(f"{value:.2g}"), unit) for value in values[:: len(values) // 2]]
        for curve in found["curves"]:
            points = (f"{x},{100 - 100 * y:.0f}" for x, y in enumerate(curve["degrees"]))
            shapes[curve["rule"], found["feature"]] = {"points": " ".join(points), "ticks": ticks}
    return shapes
