"""How a model's findings are grouped and told."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import polars as pl

from flowmoth.core.finding import Behaviour, Reason, Signature
from flowmoth.core.schema import UNKNOWN

if TYPE_CHECKING:
    from flowmoth.models.detector import Detector

MODEL, BASELINE = "model", "baseline"
"""What an incident says raised it."""
UNUSUAL = "unusual"
"""The family of what is far from a baseline, and that no detection names."""
MODEL_FAMILIES = (UNUSUAL, UNKNOWN)


def model_behaviours(detector: "Detector", detections: Sequence[Behaviour]) -> list[Behaviour]:
    """A learned family that a detection also has is grouped and ranked alike, so that the two
    raise one incident.
    """
    explain = partial(_explain, detector)
    if detector.is_baseline:
        return [replace(unusual_behaviour(), explain=explain)]
    behaviours = []
    for family in (*detector.families[1:], UNKNOWN):
        signature = Signature() if family == UNKNOWN else Signature.of_family(family)
        behaviour = Behaviour(MODEL, family, explain, signature=signature)
        if twin := next((one for one in detections if one.family == family), None):
            shared = ("severity", "inbound_severity", "group", "idle", "techniques", "signature")
            behaviour = replace(behaviour, **{name: getattr(twin, name) for name in shared})
        behaviours.append(behaviour)
    return behaviours


def unusual_behaviour() -> Behaviour:
    signature = Signature(1_900_007, "Unknown Traffic", 3)
    return Behaviour(
        BASELINE,
        UNUSUAL,
        lambda features: (),
        severity=0.6,
        inbound_severity=0.5,
        yields_to=("*",),
        signature=signature,
    )


def _explain(detector: "Detector", features: Mapping[str, Any]) -> list[Reason]:
    row = pl.DataFrame([{name: features.get(name) for name in detector.spec.names}])
    units = {feature.name: feature.unit for feature in detector.spec.features}
    reasons = []
    for found in detector.explain(row, n_jobs=1).iter_rows(named=True):
        name, observed = found["feature"], found["observed"]
        low, high = found["normal_low"], found["normal_high"]
        unit = units.get(name, "")
        reasons.append(Reason(found["text"], name, observed, low, high, unit, share=found["share"]))
    return reasons
