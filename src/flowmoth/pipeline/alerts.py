"""From batches of traffic to alerts, by the built-in rules, a model, or both."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from flowmoth.core.finding import Reason
from flowmoth.core.schema import UNKNOWN, Batch
from flowmoth.core.tally import Tally
from flowmoth.core.units import amount_text
from flowmoth.detections.builtin_rules import builtin_rules, leading_rule, name_behaviours
from flowmoth.features.windows.counter import FEATURE_SCHEMA, LOOK_BACK_SECONDS
from flowmoth.fuzzy.inputs import NumberInput
from flowmoth.fuzzy.rules import Bound, Rule
from flowmoth.incidents.alerts import LEAD_IN_SECONDS, AlertStream
from flowmoth.incidents.incident import BUILTIN_FAMILIES, UNUSUAL

if TYPE_CHECKING:
    from flowmoth.models.detector import Detector

OVERLAP_SECONDS = LOOK_BACK_SECONDS + LEAD_IN_SECONDS
"""Alerts from any `time` on are those of the whole, given the traffic from this long before."""

_MOST_RULE_REASONS = 3


class AlertFinder:
    """The first of the two steps to incidents; an `IncidentGrouper` is the second.

    With no model, the built-in rules judge. A baseline judges what they do not name. A model
    trained on labels judges alone, so that its measured error rates hold.
    """

    def __init__(self, detector: "Detector | None", tally: Tally, n_jobs: int | None = None):
        self._detector, self._tally, self._n_jobs = detector, tally, n_jobs
        self._stream = AlertStream()
        if detector is not None:
            from flowmoth.models.drift import DriftWatch
            from flowmoth.models.missing_features import GapWatch

            self._drift = DriftWatch(detector, tally)
            self._gaps = GapWatch(detector, tally)

    def push(self, batch: Batch) -> pl.DataFrame | None:
        """The batch's alerts (`ALERT_SCHEMA`), or None for an empty batch."""
        alerts = None
        if batch.context is not None and len(batch):
            features = with_dropped_features(batch.features)
            if self._detector is not None:
                self._gaps.see(features)
            alerts = self._stream.push(batch.context, features, self._verdicts(features))
        if batch.clock is not None:
            self._stream.advance(batch.clock)
        return alerts

    def finish(self) -> None:
        """Warn if the last of the traffic has drifted from the model's."""
        if self._detector is not None:
            self._drift.finish()

    def _verdicts(self, features: pl.DataFrame) -> pl.DataFrame:
        detector = self._detector
        if detector is None or detector.is_baseline:
            verdicts = name_behaviours(features, self._n_jobs)
        else:
            verdicts = pl.DataFrame(schema={"family": pl.String, "confidence": pl.Float64})
            verdicts = verdicts.clear(features.height)
        verdicts = verdicts.with_columns(named=pl.col("family").is_not_null())
        if detector is not None and not verdicts["named"].all():
            unnamed = (~verdicts["named"]).arg_true()
            family, confidence = self._model_verdicts(detector, features[unnamed])
            verdicts = verdicts.with_columns(
                verdicts["family"].scatter(unnamed, family),
                verdicts["confidence"].scatter(unnamed, confidence),
            )
        # Rounded, so that no last digit decides which alert of an incident tells most.
        return verdicts.with_columns(pl.col("confidence").round(4))

    def _model_verdicts(
        self, detector: "Detector", features: pl.DataFrame
    ) -> tuple[pl.Series, np.ndarray]:
        verdicts = detector.verdicts(features, self._n_jobs)
        self._drift.see(verdicts["p_value"], features)
        family = pl.lit(UNUSUAL) if detector.is_baseline else pl.col("family")
        margin = np.maximum(verdicts["score"].to_numpy() - detector.calibration.threshold, 0)
        return verdicts.select(pl.when("alert").then(family)).to_series(), 1 - np.exp(-margin) / 2


def with_dropped_features(features: pl.DataFrame) -> pl.DataFrame:
    """To the rules, a feature that the user dropped is one that the source lacks."""
    dropped = [name for name in FEATURE_SCHEMA if name not in features]
    return features.with_columns(pl.lit(None, FEATURE_SCHEMA[name]).alias(name) for name in dropped)


def possible_families(detector: "Detector | None") -> tuple[str, ...]:
    own = () if detector is None else detector.families[1:]
    return tuple(dict.fromkeys((*BUILTIN_FAMILIES, UNUSUAL, UNKNOWN, *own)))


def explain_alert(detector: "Detector | None", alert: dict[str, Any]) -> list[Reason]:
    """The reasons that whatever raised the alert gives for it."""
    features, family = alert["features"], alert["family"]
    if detector is None or (detector.is_baseline and family != UNUSUAL):
        return list(_rule_reasons(*leading_rule(features, family), features))
    units = {feature.name: feature.unit for feature in detector.spec.features}
    reasons = []
    for found in detector.explain(pl.DataFrame([features]), n_jobs=1).iter_rows(named=True):
        name, observed = found["feature"], found["observed"]
        low, high = found["normal_low"], found["normal_high"]
        unit = units.get(name, "")
        reasons.append(Reason(found["text"], name, observed, low, high, unit, share=found["share"]))
    return reasons


def _rule_reasons(rule: Rule, share: float, features: dict[str, Any]) -> Iterator[Reason]:
    """The rule in its own words, then the measurements that it asks to be large."""
    yield Reason(f'rule "{rule.name}": {rule.description}', rule=rule.name, share=share)
    inputs = builtin_rules().inputs_by_name
    for condition in rule.conditions[:_MOST_RULE_REASONS]:
        spec, observed = inputs[condition.input], features[condition.input]
        if not (isinstance(condition, Bound) and isinstance(spec, NumberInput)):
            continue
        if condition.at_least and condition.half_at and spec.unit and observed is not None:
            found, bar = (amount_text(value, spec.unit) for value in (observed, condition.half_at))
            text = f"{spec.description}: {found} (suspect above {bar})"
            yield Reason(text, spec.name, observed, 0.0, condition.half_at, spec.unit, rule.name)
