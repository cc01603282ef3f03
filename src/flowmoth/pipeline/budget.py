"""The score above which normal traffic gives no more than so many incidents a day."""

import math
from bisect import bisect_right
from dataclasses import replace

import numpy as np
import polars as pl

from flowmoth.core.events import END_TIME
from flowmoth.core.finding import direction_of
from flowmoth.core.site import Site
from flowmoth.pipeline.model_behaviours import unusual_behaviour
from flowmoth.triage.grouper import group

DEFAULT_INCIDENTS_PER_DAY = 1.0
HOURS_SHARE = 0.5
"""The part of a baseline's budget that is for the hosts' hours. The rest is for connections."""
FEWEST_INCIDENTS = 2
"""The threshold rests on at least this many, so that as many hidden attacks cannot raise it."""
_TAIL_EPISODES = 20
# Scores are logarithms of distances or odds. The peaks of a few hours lie closer together than
# those of the next day turn out to.
_SHORTEST_TAIL = 0.2
_MOST_TAIL_LENGTHS = 2.5
_EPISODE_SECONDS = 600
_MOST_ALERTING = 0.1
_UNUSUAL = unusual_behaviour()


def shortfall(allowed: float) -> float:
    """By how many factors of e the time falls short of showing the budget's rarest incident."""
    return max(math.log((FEWEST_INCIDENTS + 1) / max(allowed, 1e-9)), 0.0)


def threshold_within(
    connections: pl.DataFrame,
    scores: np.ndarray,
    allowed: float,
    site: Site,
    idle: float = _UNUSUAL.idle,
) -> float:
    """Replay scored connections through the grouper, to give at most `allowed` incidents.

    They need only `ts`, `duration` and the two addresses. New traffic passes the peak of the nth
    incident n times on average, so one fewer gets through here. Where that leaves fewer than
    `FEWEST_INCIDENTS`, the threshold for so many is raised as if scores had an exponential tail.
    """
    peaks = _peaks(connections, scores, site)
    count = _most_peaks_within(peaks, max(int(allowed) - 1, FEWEST_INCIDENTS), idle)
    ordinary = peaks["score"][count:].to_numpy()
    tail = ordinary[: min(_TAIL_EPISODES, 2 + len(ordinary) // 5)]
    length = max(tail.mean() - tail[-1], _SHORTEST_TAIL)
    lengths = min(shortfall(allowed), _MOST_TAIL_LENGTHS)
    return float(tail[0] + length * lengths)


def _peaks(connections: pl.DataFrame, scores: np.ndarray, site: Site) -> pl.DataFrame:
    """Each pair's highest score in each ten minutes, as alerts, the highest first."""
    ends = pl.col("id.orig_h", "id.resp_h")
    peaks = (
        connections.select(ends, "ts", end=END_TIME, score=scores)
        .sort("score", descending=True, maintain_order=True)
        .filter(pl.struct(ends, pl.col("end") // _EPISODE_SECONDS).is_first_distinct())
        .rename({"id.orig_h": "source", "id.resp_h": "target"})
    )
    homes = (pl.lit(site.networks.holds_text(peaks[end])) for end in ("source", "target"))
    return peaks.with_columns(
        detection=pl.lit(_UNUSUAL.name),
        family=pl.lit(_UNUSUAL.family),
        noise=False,
        nameless=False,
        sources=pl.concat_list("source"),
        **dict.fromkeys(("peer", "subnet", "likeness"), pl.lit(None, pl.Float64)),
        start="ts",
        direction=direction_of(*homes),
    )


def _most_peaks_within(peaks: pl.DataFrame, allowed: int, idle: float) -> int:
    """How many of the highest peaks give no more than `allowed` incidents.

    With very many alerts the count falls again, as they run together. So the search comes from
    above, and stops short of alerts that never cease.
    """

    def incidents(count: int) -> int:
        behaviours = {(_UNUSUAL.name, _UNUSUAL.family): replace(_UNUSUAL, idle=idle)}
        return group(peaks[:count], behaviours)["id"].n_unique()

    most = min(max(int(peaks.height * _MOST_ALERTING), FEWEST_INCIDENTS), peaks.height - 1)
    within = min(allowed, most)
    while within < most and incidents(beyond := min(2 * within, most)) <= allowed:
        within = beyond
    between = range(within + 1, min(2 * within, most))
    return within + bisect_right(between, allowed, key=incidents)
