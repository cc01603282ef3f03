"""What a model file holds, and the checks that it passes before anything is built from it."""

import os
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from flowmoth.core.schema import NORMAL, Feature, FeatureSpec
from flowmoth.errors import FlowmothError, ModelError
from flowmoth.features.encoding import Encoder, NumberScale
from flowmoth.models.calibration import Calibration
from flowmoth.models.container import read_archive, write_archive
from flowmoth.models.normal_profile import NormalProfile
from flowmoth.models.scorers.fusion import Fusion, Member
from flowmoth.models.scorers.neighbors.scorer import NeighborScorer
from flowmoth.models.scorers.protocol import Scorer, ScorerState
from flowmoth.models.scorers.rules.scorer import RuleScorer
from flowmoth.models.scorers.trees.scorer import TreeScorer
from flowmoth.models.usual_hours import UsualHours

_SCORERS: dict[str, type[Scorer]] = {
    NeighborScorer.name: NeighborScorer,
    RuleScorer.name: RuleScorer,
    TreeScorer.name: TreeScorer,
}
_CALIBRATION_ROWS = "calibration_fingerprints"


@dataclass(frozen=True, eq=False)
class Model:
    """The parts of a detector."""

    encoder: Encoder
    families: tuple[str, ...]
    """`normal`, then the attack families of the training rows."""
    fusion: Fusion
    calibration: Calibration
    profile: NormalProfile
    fingerprints: np.ndarray
    """Hashes of the rows that training used, to count them among test rows."""
    provenance: dict[str, Any]
    hours: UsualHours | None = None
    """Each host's past, in a baseline of traffic."""


def save_model(model: Model, path: str | os.PathLike[str]) -> None:
    encoder = model.encoder
    arrays = {
        "calibration_scores": model.calibration.scores,
        "profile": model.profile.to_array(),
        "fingerprints": model.fingerprints,
    }
    if len(model.calibration.fingerprints):
        arrays[_CALIBRATION_ROWS] = model.calibration.fingerprints
    scorers = []
    for member in model.fusion.members:
        name, state = member.scorer.name, member.scorer.to_state()
        scorers.append(
            {
                "name": name,
                "weight": member.weight,
                "centre": member.centre,
                "votes": member.votes,
                "settings": state.settings,
            }
        )
        arrays |= {f"{name}/{key}": array for key, array in state.arrays.items()}
    document = {
        "input": encoder.spec.kind,
        "windows": dict(encoder.spec.windows),
        "optional": sorted(encoder.spec.optional),
        "families": model.families,
        "threshold": model.calibration.threshold,
        "false_alarm_rate": model.calibration.false_alarm_rate,
        "unfamiliar_share": model.calibration.unfamiliar_share,
        "provenance": model.provenance,
        "scorers": scorers,
        "features": [asdict(f) | _encoding_entry(encoder, f.name) for f in encoder.spec.features],
    }
    if model.hours is not None:
        state = model.hours.to_state()
        document["hours"] = state.settings
        arrays |= {f"hours/{key}": array for key, array in state.arrays.items()}
    write_archive(path, document, arrays)


def _encoding_entry(encoder: Encoder, name: str) -> dict[str, Any]:
    if name in encoder.categories:
        return {"categories": encoder.categories[name]}
    scale = encoder.scales[name]
    return asdict(scale) | {"knots": scale.knots.tolist(), "positions": scale.positions.tolist()}


def load_model(path: str | os.PathLike[str]) -> Model:
    try:
        return _build(ScorerState(*read_archive(path)))
    except FlowmothError as error:
        raise ModelError(f"cannot use the model {path}: {error}") from error
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = f"{type(error).__name__}: {error}"
        raise ModelError(f"cannot use the model {path}: it is malformed ({cause})") from error


def _build(stored: ScorerState) -> Model:
    document = stored.settings
    encoder = _encoder(document)
    families = _distinct_texts(document["families"])
    scores = stored.array("calibration_scores", np.float64, (None,))
    members = tuple(_member(entry, stored, encoder, families) for entry in document["scorers"])
    _require(families[0] == NORMAL, "families")
    _require(
        bool(not np.isnan(scores).any() and (np.diff(scores) >= 0).all()), "calibration scores"
    )
    _require(any(member.weight > 0 for member in members), "scorers")
    unfamiliar_share = stored.number("unfamiliar_share", 0, 1)
    _require(isinstance(document["provenance"], dict), "provenance")
    rate = None if document["false_alarm_rate"] is None else stored.number("false_alarm_rate", 0, 1)
    calibration = Calibration(scores, stored.number("threshold"), rate, unfamiliar_share)
    if _CALIBRATION_ROWS in stored.arrays:
        hashes = stored.array(_CALIBRATION_ROWS, np.uint64, (None,))
        calibration = replace(calibration, fingerprints=hashes)
    return Model(
        encoder,
        families,
        Fusion(members),
        calibration,
        NormalProfile.from_state(stored, encoder),
        stored.array("fingerprints", np.uint64, (None,)),
        document["provenance"],
        _hours(stored) if "hours" in document else None,
    )


def _hours(stored: ScorerState) -> UsualHours:
    document = stored.settings
    _require(document["input"] == "traffic" and len(document["families"]) == 1, "hours")
    return UsualHours.from_state(ScorerState(document["hours"], _arrays_of("hours", stored)))


def _arrays_of(name: str, stored: ScorerState) -> dict[str, np.ndarray]:
    return {
        key.removeprefix(f"{name}/"): array
        for key, array in stored.arrays.items()
        if key.startswith(f"{name}/")
    }


def _member(
    entry: dict[str, Any], stored: ScorerState, encoder: Encoder, families: tuple[str, ...]
) -> Member:
    name = entry["name"]
    if name not in _SCORERS:
        raise ModelError(f"it uses the scorer '{name}', which this flowmoth does not have")
    arrays = _arrays_of(name, stored)
    scorer = _SCORERS[name].from_state(ScorerState(entry["settings"], arrays), encoder, families)
    numbers = ScorerState(entry)
    weight, votes = (numbers.number(key, 0, 1e12) for key in ("weight", "votes"))
    return Member(scorer, weight, numbers.number("centre", -1e12, 1e12), votes)


def _encoder(document: dict[str, Any]) -> Encoder:
    features, scales, categories = [], {}, {}
    for entry in document["features"]:
        name, kind = entry["name"], entry["kind"]
        _require(kind in ("number", "category"), "feature kinds")
        features.append(Feature(name, kind, str(entry["unit"]), str(entry["description"])))
        if kind == "category":
            categories[name] = _distinct_texts(entry["categories"])
        else:
            scales[name] = _scale(entry)
    _distinct_texts([feature.name for feature in features])
    _require(document["input"] in ("table", "traffic"), "input kind")
    windows = {name: float(value) for name, value in document["windows"].items()}
    optional = frozenset(map(str, document["optional"]))
    spec = FeatureSpec(tuple(features), document["input"], windows, optional)
    return Encoder(spec, scales, categories)


def _scale(entry: dict[str, Any]) -> NumberScale:
    points = np.array([entry["knots"], entry["positions"]], dtype=float)
    _require(points.ndim == 2 and points.size > 0 and bool(np.isfinite(points).all()), "scales")
    knots, positions = points
    _require(bool((np.diff(knots) > 0).all() and (np.abs(positions) <= 1).all()), "scales")
    fill = ScorerState(entry).number("fill", -np.inf, np.inf)
    return NumberScale(knots, positions, fill, bool(entry["logarithmic"]))


def _distinct_texts(given: list[Any]) -> tuple[str, ...]:
    all_text = isinstance(given, list) and all(isinstance(text, str) for text in given)
    _require(all_text and 0 < len(set(given)) == len(given), "lists of names")
    return tuple(given)


def _require(holds: bool, part: str) -> None:
    if not holds:
        raise ModelError(f"something is wrong with its {part}")
