"""The swarm's search for the features and weights by which neighbours detect the most."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from flowmoth.core.parallel import map_runs
from flowmoth.core.sampling import fair_sample
from flowmoth.core.splits import duplicate_groups
from flowmoth.core.tally import Progress
from flowmoth.models.scorers.neighbors.scorer import Contrast
from flowmoth.models.scorers.protocol import Rows
from flowmoth.models.scorers.reference import METRIC
from flowmoth.neighbors.search import NeighborSearch
from flowmoth.optimize.loop import SearchResult, run_swarm
from flowmoth.selection.consensus import consensus_mask, consensus_weights

_NORMAL_FLOOR = 0.2
_SOFTNESS = 0.25
_FEWEST_FALSE_ALARMS = 10
# A weight may end this many times above or below where it started.
_WEIGHT_RANGE = 16.0
SIZE_PENALTY = 0.002
"""The share of attacks that a mask may miss for leaving out every feature."""


@dataclass(frozen=True)
class SearchSize:
    n_runs: int = 4
    population_size: int = 10
    mask_generations: int = 6
    weight_generations: int = 18
    normal_rows: int = 3600
    attack_rows: int = 2000


@dataclass(frozen=True)
class Found:
    """The consensus of the runs."""

    mask: np.ndarray
    weights: np.ndarray
    mask_runs: list[SearchResult]
    weight_runs: list[SearchResult]


def side_weights(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights of the distance to normal rows and to attack rows, each with a sum of 1.

    The first keeps a floor under every feature, since a new attack may show in any of them.
    """
    shares = weights / weights.sum()
    return (1 - _NORMAL_FLOOR) * shares + _NORMAL_FLOOR / len(shares), shares


def missed_share(normal_scores: np.ndarray, attack_scores: np.ndarray, rate: float) -> float:
    """The share of attacks missed at about this false-alarm rate, made smooth."""
    alarms = max(_FEWEST_FALSE_ALARMS, round(2 * rate * len(normal_scores)))
    threshold = np.sort(normal_scores)[-alarms:].mean()
    return float(np.mean(0.5 + 0.5 * np.tanh((threshold - attack_scores) / (2 * _SOFTNESS))))


class _Trial:
    """Scores one half of a sample of rows against the other, under given weights."""

    def __init__(
        self, normal: np.ndarray, attacks: np.ndarray, categorical: np.ndarray, rate: float
    ) -> None:
        queries = np.concatenate([normal[1::2], attacks[1::2]])
        references = normal[::2], attacks[::2]
        self._sides = [NeighborSearch(rows, queries, categorical, METRIC) for rows in references]
        self._k = min(Contrast().n_neighbors, *map(len, references))
        self._n_normal, self._rate = len(normal) // 2, rate

    def loss(self, weights: np.ndarray) -> float:
        sides = zip(self._sides, side_weights(weights), strict=True)
        scores = Contrast().score(*(side.nearest(each, self._k)[0] for side, each in sides))
        return missed_share(scores[: self._n_normal], scores[self._n_normal :], self._rate)


@dataclass(frozen=True)
class _Run:
    binary: bool
    seed: np.random.SeedSequence
    normal: np.ndarray
    attacks: np.ndarray


def search(
    rows: Rows,
    classes: np.ndarray,
    categorical: np.ndarray,
    start: np.ndarray,
    *,
    false_alarm_rate: float,
    seed: int,
    n_jobs: int | None,
    progress: Progress,
    size: SearchSize,
) -> Found | None:
    """Search weights with PMFO from the weights `start`, then a mask for them with BPMFO.

    Each run has a sample of rows of its own. None means that there are too few rows to search.
    """
    groups = duplicate_groups(rows.frame)
    normal, attacks = (
        side[np.unique(groups[side], return_index=True)[1]]
        for side in (np.flatnonzero(classes == 0), np.flatnonzero(classes))
    )
    if len(normal) < 4 * _FEWEST_FALSE_ALARMS or len(attacks) < _FEWEST_FALSE_ALARMS:
        return None
    results: list[SearchResult] = []

    def plan(binary: bool, number: int) -> _Run:
        rows_seed, swarm_seed = np.random.SeedSequence([seed, binary, number]).spawn(2)
        rng = np.random.default_rng(rows_seed)
        some_normal = rng.permutation(normal)[: size.normal_rows]
        some_attacks = rng.permutation(
            attacks[fair_sample(classes[attacks], size.attack_rows, rng)]
        )
        return _Run(binary, swarm_seed, rows.encoded[some_normal], rows.encoded[some_attacks])

    def fly_all(binary: bool, weights: np.ndarray) -> list[SearchResult]:
        fly = partial(_fly, categorical, weights, false_alarm_rate, size)
        stage = "Searching for features" if binary else "Searching for weights"
        progress(stage, len(results) / (2 * size.n_runs))
        for result in map_runs(fly, [plan(binary, run) for run in range(size.n_runs)], n_jobs):
            results.append(result)
            progress(stage, len(results) / (2 * size.n_runs))
        return results[-size.n_runs :]

    weight_runs = fly_all(False, start)
    weights = consensus_weights([_weights(start, run.position) for run in weight_runs])
    # The paper searches masks apart from weights, but such a mask drops features that have weight.
    mask_runs = fly_all(True, weights)
    mask = consensus_mask([run.position for run in mask_runs], [run.loss for run in mask_runs])
    return Found(mask, weights, mask_runs, weight_runs)


def _weights(start: np.ndarray, position: np.ndarray) -> np.ndarray:
    return start * _WEIGHT_RANGE**position


def _fly(
    categorical: np.ndarray, start: np.ndarray, rate: float, size: SearchSize, run: _Run
) -> SearchResult:
    trial = _Trial(run.normal, run.attacks, categorical, rate)
    heaviest = start >= np.quantile(start, [[0], [0.25], [0.5], [0.75]])

    def loss(position: np.ndarray) -> float:
        if run.binary:
            return trial.loss(start * position) + SIZE_PENALTY * position.mean()
        return trial.loss(_weights(start, position))

    return run_swarm(
        "pmfo",
        lambda positions, _: [loss(position) for position in positions],
        n_dims=len(start),
        bounds=(-1, 1),
        binary=run.binary,
        population_size=size.population_size,
        n_generations=size.mask_generations if run.binary else size.weight_generations,
        seed=run.seed,
        initial=heaviest if run.binary else np.zeros(len(start)),
    )
