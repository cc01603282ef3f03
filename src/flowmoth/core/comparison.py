"""Several detectors on the same rows: each one's figures, and paired tests against the first."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from flowmoth.core.figures import (
    IS_ATTACK,
    RESAMPLES,
    Figures,
    WeightedFigures,
    bootstrap_weights,
    fewest_groups,
    groups_of,
    shares_of,
)
from flowmoth.core.intervals import Interval, bootstrap_p_value, holm, middle
from flowmoth.core.metrics import Evaluation, by_class, curve_of, share_estimate, share_estimates
from flowmoth.core.schema import NORMAL


@dataclass(frozen=True)
class Figure:
    """The last four fields are None for the first detector, and where it lacks the figure."""

    value: float
    interval: Interval
    difference: float | None = None
    """This detector's value less the first one's."""
    difference_interval: Interval | None = None
    p_value: float | None = None
    """The chance of so large a difference, were the two equal in this figure."""
    p_adjusted: float | None = None
    """By Holm's method, over the detectors that are tested on this figure."""


@dataclass(frozen=True)
class Contender:
    name: str
    figures: dict[str, Figure]
    """Only those that its verdicts and the rows allow."""
    families: dict[str, Figure]
    """Detection of each attack family at the comparison's false-alarm rate, with no test.

    Without normal rows it is detection at the detector's own threshold.
    """
    curve: list[tuple[float, float]]
    evaluation: Evaluation | None = None
    """For a model, all that evaluating it alone gives."""


@dataclass(frozen=True)
class Comparison:
    rows: int
    normal_rows: int
    attack_rows: int
    groups: int | None
    """How many groups the intervals and tests count. None if they count rows."""
    false_alarm_rate: float
    """The measured rate at which `detection_at_rate` and `families` are read off each curve."""
    family_rows: dict[str, int]
    detectors: list[Contender]
    without_training_rows: "Comparison | None" = None
    """The same on the rows that are new to every model, if some but not all are."""

    def detector(self, name: str) -> Contender:
        return {each.name: each for each in self.detectors}[name]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def compare_detectors(
    truth: pl.DataFrame, verdicts: Mapping[str, pl.DataFrame], false_alarm_rate: float
) -> Comparison:
    """`truth` has `true_family` and perhaps `group`. Each detector's frame has the same rows, with
    `score` and perhaps `alert` and `family`.
    """
    frames = [frame.hstack(truth) for frame in verdicts.values()]
    groups, fewest = groups_of(truth), fewest_groups(truth)
    samples = [
        WeightedFigures(frame, false_alarm_rate).of(
            chain([np.ones(len(truth))], bootstrap_weights(groups))
        )
        for frame in frames
    ]
    figures = [
        _estimates(frame, own, false_alarm_rate) for frame, own in zip(frames, samples, strict=True)
    ]
    for other in range(1, len(frames)):
        by_chance = _swapped_differences(frames[0], frames[other], groups, false_alarm_rate)
        for name in figures[0].keys() & figures[other].keys():
            differences = samples[other][name] - samples[0][name]
            figures[other][name] = _tested(
                figures[other][name], differences, by_chance[name], fewest
            )
    _adjust(figures[1:])
    attacks = truth.filter(IS_ATTACK)
    return Comparison(
        rows=len(truth),
        normal_rows=len(truth) - len(attacks),
        attack_rows=len(attacks),
        groups=int(groups.max()) + 1 if "group" in truth else None,
        false_alarm_rate=false_alarm_rate,
        family_rows={name: len(rows) for name, rows in by_class(attacks, "true_family").items()},
        detectors=[
            _contender(name, frame, own, false_alarm_rate)
            for name, frame, own in zip(verdicts, frames, figures, strict=True)
        ],
    )


def _estimates(frame: pl.DataFrame, samples: Figures, rate: float) -> dict[str, Figure]:
    """The first of the samples is the rows as they are."""
    groups = fewest_groups(frame)
    found = {
        name: (float(values[0]), middle(values[1:], float(values[0]), groups))
        for name, values in samples.items()
        if not np.isnan(values[0])
    }
    if "detection_at_rate" in found:
        # The bootstrap sees that the threshold is uncertain, but no room below a perfect result.
        value, drawn = found["detection_at_rate"]
        _, counted = share_estimate(_at_rate(frame, rate).filter(IS_ATTACK), pl.col("alert"))
        found["detection_at_rate"] = value, (min(*drawn, *counted), max(*drawn, *counted))
    found |= share_estimates(frame, shares_of(frame))
    return {name: Figure(*estimate) for name, estimate in found.items()}


def _at_rate(frame: pl.DataFrame, rate: float) -> pl.DataFrame:
    """With `alert` set for this share of false alarms. Rows that tie there get a part of one."""
    normal = np.sort(frame.filter(pl.col("true_family") == NORMAL)["score"].to_numpy())
    allowed = rate * len(normal)
    threshold = normal[-1 - int(allowed)]
    part = (allowed - (normal > threshold).sum()) / (normal == threshold).sum()
    scores = frame["score"].to_numpy()
    return frame.with_columns(alert=(scores > threshold) + part * (scores == threshold))


def _contender(
    name: str, frame: pl.DataFrame, figures: dict[str, Figure], rate: float
) -> Contender:
    curve = curve_of(frame)
    if curve:
        frame = _at_rate(frame, rate)
    families = by_class(frame.filter(IS_ATTACK), "true_family") if "alert" in frame else {}
    return Contender(
        name,
        figures,
        {key: Figure(*share_estimate(rows, pl.col("alert"))) for key, rows in families.items()},
        curve.points() if curve else [],
    )


def _swapped_differences(
    first: pl.DataFrame, other: pl.DataFrame, groups: np.ndarray, rate: float
) -> Figures:
    """The differences that chance gives when the two trade their verdicts on random groups.

    Scores are traded as ranks, since each detector has a scale of its own.
    """
    shared = [name for name in first.columns if name in other]
    ranked = (frame[shared].with_columns(pl.col("score").rank()) for frame in (first, other))
    both = WeightedFigures(pl.concat(ranked), rate)

    def weights(side: int) -> Iterator[np.ndarray]:
        rng = np.random.default_rng(0)
        for _ in range(RESAMPLES):
            traded = (rng.integers(2, size=groups.max() + 1, dtype=np.uint8) == side)[groups]
            yield np.concatenate([traded, ~traded], dtype=float)

    one, another = both.of(weights(0)), both.of(weights(1))
    return {name: one[name] - another[name] for name in one}


def _tested(
    figure: Figure, differences: np.ndarray, by_chance: np.ndarray, groups: float | None
) -> Figure:
    """The p-value is the larger of two, since each alone can be too small.

    The bootstrap's is too small when few rows or groups differ. That of the swaps is when the
    detectors are equal in this figure but unlike in the shape of their curves.
    """
    observed, drawn = float(differences[0]), differences[1:][~np.isnan(differences[1:])]
    # An equal difference may be off in its last digits, and one that is undefined must not help.
    as_large = ~(np.abs(by_chance) < abs(observed) - 1e-12)
    by_swaps = (1 + as_large.sum()) / (1 + len(by_chance))
    return replace(
        figure,
        difference=observed,
        difference_interval=middle(drawn, observed, groups),
        p_value=max(float(by_swaps), bootstrap_p_value(drawn, observed, groups)),
    )


def _adjust(others: list[dict[str, Figure]]) -> None:
    for name in {name for figures in others for name in figures}:
        tested = [own for own in others if name in own and own[name].p_value is not None]
        adjusted = holm([own[name].p_value or 0 for own in tested])
        for own, p_value in zip(tested, adjusted, strict=True):
            own[name] = replace(own[name], p_adjusted=p_value)
