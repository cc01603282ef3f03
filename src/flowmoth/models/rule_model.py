"""A rule file as a model of a table. A row is an alert when normal has under one half."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from flowmoth.core.schema import NORMAL, UNKNOWN, Feature, FeatureSpec
from flowmoth.errors import ModelError
from flowmoth.features.encoding import Encoder, NumberScale
from flowmoth.fuzzy.inputs import CategoryInput, NumberInput
from flowmoth.fuzzy.rulebase import RuleBase
from flowmoth.io.labels import is_normal, listing
from flowmoth.models.calibration import Calibration
from flowmoth.models.model_file import Model
from flowmoth.models.normal_profile import NormalProfile
from flowmoth.models.scorers.fusion import Fusion, Member
from flowmoth.models.scorers.rules.scorer import RuleScorer, check_fit, rule_classes


def is_rule_file(path: str | os.PathLike[str]) -> bool:
    """Whether the file starts as JSON. One that cannot be read is left to the model's loader."""
    try:
        with Path(path).open("rb") as file:
            start = file.read(1024)
    except OSError:
        return False
    # A byte-order mark, the zeros of UTF-16 and white space may come before the brace.
    return start.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"{")


def rule_model(base: RuleBase) -> Model:
    """It has seen no rows, so it has no p-values and no normal ranges."""
    families, encoder = _families(base), _encoder(base)
    rules = (replace(r, then=NORMAL) if is_normal(str(r.then)) else r for r in base.rules)
    base = replace(base, rules=tuple(rules), classes=rule_classes(families))
    check_fit(base, encoder, families)
    held_out = np.zeros((3, len(base.rules)), np.int64)
    unknown = np.where(encoder.categorical, 0, np.nan)
    return Model(
        encoder,
        families,
        Fusion((Member(RuleScorer(base, families, held_out, np.zeros(0), learned=False)),)),
        Calibration(np.zeros(0), 0.0, None),
        NormalProfile(unknown, unknown, unknown),
        np.zeros(0, np.uint64),
        {},
    )


def _families(base: RuleBase) -> tuple[str, ...]:
    if not base.classes:
        raise ModelError("these rules give numbers, and detection needs classes")
    if not any(map(is_normal, base.classes)):
        raise ModelError(f"none of the classes {listing(base.classes)} is normal, benign or 0")
    attacks = [name for name in base.classes if not is_normal(name) and name != UNKNOWN]
    return NORMAL, *(attacks or [UNKNOWN])


def _encoder(base: RuleBase) -> Encoder:
    features = tuple(
        Feature(spec.name, "number", spec.unit, spec.description)
        if isinstance(spec, NumberInput)
        else Feature(spec.name, "category", "", spec.description)
        for spec in base.inputs
    )
    optional = frozenset(spec.name for spec in base.inputs if spec.optional)
    return Encoder(
        FeatureSpec(features, optional=optional),
        {
            spec.name: NumberScale.fit(np.array(spec.range, float), "minmax")
            for spec in base.inputs
            if isinstance(spec, NumberInput)
        },
        {spec.name: spec.categories for spec in base.inputs if isinstance(spec, CategoryInput)},
    )
