"""The built-in rule base, which names behaviours in traffic without any training."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from flowmoth.detections.prefilter import Screen
from flowmoth.fuzzy.rulebase import RuleBase
from flowmoth.fuzzy.rules import Rule

RULE_FILE = Path(__file__).with_name("builtin_rules.json")


@cache
def builtin_rules() -> RuleBase:
    return RuleBase.load(RULE_FILE)


@cache
def _screen() -> Screen:
    return Screen(builtin_rules())


def name_behaviours(features: pl.DataFrame, n_jobs: int | None = None) -> pl.DataFrame:
    """Each row's `family`, null if it is normal, and the `confidence` of its rules, up to 1.

    The first class is normal, and the first rule is its only one and has no conditions.
    """
    rules, suspects = builtin_rules(), _screen().suspects(features)
    places, confidence = np.zeros(features.height, np.int64), np.zeros(features.height)
    if len(suspects):
        probabilities = rules.probabilities(features[suspects, list(rules.inputs_by_name)], n_jobs)
        places[suspects] = probabilities.argmax(axis=1)
        odds = probabilities.max(axis=1) / probabilities[:, 0]
        confidence[suspects] = np.minimum(odds * rules.rules[0].weight, 1.0)
    families = pl.Series([None, *rules.classes[1:]]).gather(places)
    return pl.DataFrame({"family": families, "confidence": confidence * (places > 0)})


def leading_rule(features: dict[str, Any], family: str) -> tuple[Rule, float]:
    """The rule of this family that fires most for one row, and its share of the family's firing.

    Of several that fire almost alike it is the first: the file puts the plainest case first.
    """
    rules = builtin_rules()
    shares = rules.shares(pl.DataFrame([features]), n_jobs=1)[0]
    shares = shares * [rule.then == family for rule in rules.rules]
    first = (shares >= 0.9 * shares.max()).argmax()
    return rules.rules[first], float(shares[first] / shares.sum())
