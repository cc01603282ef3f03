"""Learning what is usual on a network, and setting a threshold in incidents a day."""

from dataclasses import replace
from functools import partial
from itertools import chain, pairwise

import numpy as np
import polars as pl

from flowmoth.core.events import END_TIME
from flowmoth.core.finding import Behaviour
from flowmoth.core.sampling import fair_quota
from flowmoth.core.schema import Batch, FeatureSpec
from flowmoth.core.site import Site
from flowmoth.core.tally import Progress, Tally, no_progress
from flowmoth.core.units import time_text
from flowmoth.errors import InputError
from flowmoth.models.baseline_features import BASELINE_COSTS, notable_score, usual_traffic
from flowmoth.models.calibration import Calibration, check_false_alarm_rate, threshold_for
from flowmoth.models.detector import Detector
from flowmoth.pipeline.baseline_hours import calibrate_hours, learn_hours, read_hours
from flowmoth.pipeline.baseline_sample import ConnectionSample, HeldTraffic, Steps, hold_traffic
from flowmoth.pipeline.budget import (
    DEFAULT_INCIDENTS_PER_DAY,
    FEWEST_INCIDENTS,
    HOURS_SHARE,
    shortfall,
    threshold_within,
)
from flowmoth.triage.coverage import DAY

FEWEST_CONNECTIONS = 50

_FOLDS = 5
_LONGEST_GAP = 3600.0
_REFERENCE_ROWS = 50_000
_MOST_CALIBRATION_SCORES = 100_000


def train_baseline(
    steps: Steps,
    site: Site,
    *,
    incidents_per_day: float | None = None,
    false_alarm_rate: float | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    tally: Tally,
    progress: Progress = no_progress,
) -> Detector:
    """A detector of what is unusual, from traffic that may hide a few attacks.

    Each block of time is held out in turn and scored against the others, so all of it serves both
    to learn from and to set the threshold. What stands out in that way is not learned.
    """
    stream = iter(steps)
    first = next(stream, None)
    if first is None:
        raise InputError("the input has no connections to learn from")
    spec = first[1].spec.keep(BASELINE_COSTS)
    if not spec.features:
        raise InputError(f"a baseline needs one of the features {', '.join(BASELINE_COSTS)}")
    held, hours = hold_traffic(
        chain([first], stream), spec.names, tally, site, partial(read_hours, None)
    )
    if held.features.height < FEWEST_CONNECTIONS:
        raise InputError(
            f"a baseline needs {FEWEST_CONNECTIONS} ordinary connections at the very least, and "
            f"this traffic has {held.features.height}; `flowmoth detect` works without one"
        )
    if incidents_per_day is None and false_alarm_rate is None:
        incidents_per_day = DEFAULT_INCIDENTS_PER_DAY

    progress("Scoring held-out time", 0.5)
    learner = _Learner(held, spec, seed)
    scores = learner.held_out_scores(n_jobs)
    progress("Setting the threshold", 0.9)
    # The default budget decides what is forgotten, so that a wider one forgets no more.
    share = 1 if hours is None or hours.hours.is_empty() else 1 - HOURS_SHARE
    usual = _baseline_threshold(held, scores, spec, share * DEFAULT_INCIDENTS_PER_DAY * held.days)
    outlying = scores > max(usual, notable_score(spec))
    tally.add("skipped", "connections that stand out from the baseline", outlying.sum())
    detector, budget = learner.fit(~outlying), incidents_per_day or DEFAULT_INCIDENTS_PER_DAY
    detector = replace(
        detector,
        provenance=detector.provenance | {"rows": held.rows_read},
        hours=None if hours is None else learn_hours(hours, budget, tally),
    )
    return _with_threshold(detector, held, scores, incidents_per_day, false_alarm_rate, tally)


def calibrate_traffic(
    detector: Detector,
    steps: Steps,
    *,
    incidents_per_day: float | None,
    false_alarm_rate: float | None,
    tally: Tally,
    n_jobs: int | None = None,
) -> Detector:
    """The same scorers with the threshold set on this traffic, by one of the two budgets."""
    usual = detector.hours
    site, reader = (Site(), None) if usual is None else (usual.site, partial(read_hours, usual))
    held, hours = hold_traffic(steps, detector.spec.names, tally, site, reader)
    if usual is not None and hours is not None:
        budget = incidents_per_day or DEFAULT_INCIDENTS_PER_DAY
        detector = replace(detector, hours=calibrate_hours(usual, hours, budget))
    scores = detector.scores(held.features, n_jobs)
    return _with_threshold(detector, held, scores, incidents_per_day, false_alarm_rate, tally)


def fit_budget(
    detector: Detector, normal: Batch, incidents_per_day: float, tally: Tally
) -> Detector:
    """The same scorers with the threshold set on held-out connections labelled normal."""
    sample = ConnectionSample(detector.spec.names, tally)
    sample.see(normal)
    held = sample.held(Site())
    scores = detector.scores(held.features)
    return _with_threshold(detector, held, scores, incidents_per_day, None, tally)


class _Learner:
    def __init__(self, held: HeldTraffic, spec: FeatureSpec, seed: int):
        self._held, self._spec, self._seed = held, spec, seed
        self._times = held.connections.select(END_TIME).to_series().to_numpy()
        self._eligible = self._fair_sample()

    def fit(self, rows: np.ndarray) -> Detector:
        """A detector on those of these rows that are eligible."""
        reference = self._held.features.filter(rows & self._eligible)
        return usual_traffic(reference, self._spec, self._seed)

    def held_out_scores(self, n_jobs: int | None) -> np.ndarray:
        times, positions = self._times, np.arange(len(self._times))
        gap = min(_LONGEST_GAP, self._held.days * DAY / _FOLDS / 4)
        scores = []
        for begin, end in pairwise(np.linspace(0, len(times), _FOLDS + 1).astype(int)):
            others = (times < times[begin] - gap) | (times > times[end - 1] + gap)
            # Where nearly all the traffic is one burst, the gaps leave too little of it.
            if (others & self._eligible).sum() < self._eligible.sum() / 3:
                others = (positions < begin) | (positions >= end)
            scores.append(self.fit(others).scores(self._held.features[begin:end], n_jobs))
        return np.concatenate(scores)

    def _fair_sample(self) -> np.ndarray:
        """Only the busiest sources are thinned, so that none can crowd out the quiet ones."""
        sources = self._held.connections.select(
            "id.orig_h", lot=np.random.default_rng(self._seed).random(len(self._times))
        )
        quota = fair_quota(sources.group_by("id.orig_h").len()["len"].to_numpy(), _REFERENCE_ROWS)
        drawn = sources.select(pl.col("lot").rank("ordinal").over("id.orig_h") <= quota)
        return drawn.to_series().to_numpy()


def _baseline_threshold(
    held: HeldTraffic, scores: np.ndarray, spec: FeatureSpec, allowed: float
) -> float:
    threshold = threshold_within(held.connections, scores, allowed, held.site)
    return (
        max(threshold, notable_score(spec, short)) if (short := shortfall(allowed)) else threshold
    )


def _with_threshold(
    detector: Detector,
    held: HeldTraffic,
    scores: np.ndarray,
    incidents_per_day: float | None,
    false_alarm_rate: float | None,
    tally: Tally,
) -> Detector:
    record = {
        k: v for k, v in detector.provenance.items() if k not in ("incidents_per_day", "budget")
    }
    if incidents_per_day is None:
        threshold = threshold_for(scores, check_false_alarm_rate(false_alarm_rate))
    else:
        allowed = incidents_per_day * held.days
        own = allowed if detector.hours is None else allowed * (1 - HOURS_SHARE)
        if detector.is_baseline:
            threshold = _baseline_threshold(held, scores, detector.spec, own)
        else:
            threshold = threshold_within(held.connections, scores, own, held.site, Behaviour.idle)
        record["incidents_per_day"] = incidents_per_day
        record["budget"] = {"days": held.days, "extrapolated": allowed < FEWEST_INCIDENTS}
        if allowed < FEWEST_INCIDENTS:
            needed = time_text(FEWEST_INCIDENTS / incidents_per_day * DAY)
            tally.warn(
                f"the threshold rests on {time_text(held.days * DAY)} of traffic, too little to "
                f"measure --incidents-per-day {incidents_per_day:g}: it is an extrapolation "
                f"until `flowmoth train` or `flowmoth calibrate` is given {needed} or more"
            )
    ordered = np.sort(scores)[::-1][:: -(-len(scores) // _MOST_CALIBRATION_SCORES)][::-1]
    calibration = Calibration(np.ascontiguousarray(ordered), threshold, false_alarm_rate)
    return replace(detector, calibration=calibration, provenance=record)
