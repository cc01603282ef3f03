"""Searches for a subset of features: a swarm with local pruning, and greedy forward selection."""

from collections.abc import Callable, Iterator
from heapq import merge
from itertools import islice
from typing import Any

import numpy as np

from flowmoth.optimize.loop import run_swarm
from flowmoth.selection.front import Front

_VOTING_MASKS = 60
_ADDED_AT_ONCE = 5
_TRIES_PER_FEATURE = 5
_GROWN_SIZES, _GROWN_FROM = 3, 8
# One step in size away from the choice costs as much as this many places in the vote.
_PLACES_PER_SIZE = 5


def search_subsets(
    front: Front,
    optimizer: str,
    *,
    population_size: int,
    n_generations: int,
    seed: Any,
    max_features: int | None = None,
    extra_bits: int = 0,
    merits: Callable[[], np.ndarray] | None = None,
    **parameters: Any,
) -> np.ndarray:
    """Fill the front, and return the lowest loss after each generation's worth of evaluations.

    The swarm has the first half of the budget, and local steps from its best masks the second.
    Where that is too little to try each feature, half of the swarm starts from those of most merit.
    """
    rng = np.random.default_rng(seed)
    n_features = front.n_features
    most = min(max_features or n_features, n_features)
    # Masks that start with half of the features stay large: one feature less hardly shows.
    widest = min(max(n_features // 4, 8), most)
    sizes = np.geomspace(min(2, widest), widest, population_size).round()
    # Random search keeps these sizes, so that it lacks only the swarm's moves.
    limits = sizes if optimizer == "random" else np.full(population_size, most)

    def repair(masks: np.ndarray) -> None:
        _trim(masks[:, :n_features], limits[: len(masks)], rng)

    start = rng.random((population_size, n_features + extra_bits)) < 0.5
    start[:, :n_features] = True
    _trim(start[:, :n_features], sizes, rng)
    budget = population_size * n_generations
    if merits is not None and n_features * _TRIES_PER_FEATURE > budget:
        start[::2, :n_features] = (-merits()).argsort(kind="stable").argsort() < sizes[::2, None]
    run_swarm(
        optimizer,
        front.judge,
        n_dims=start.shape[1],
        binary=True,
        initial=start,
        repair=repair,
        population_size=population_size,
        n_generations=-(-n_generations // 2),
        seed=rng.integers(2**31),
        **parameters,
    )
    refine(front, budget - len(front.history), max_features)
    ends = np.minimum(np.arange(1, n_generations + 1) * population_size, len(front.history))
    return np.array(front.history)[ends - 1]


def refine(front: Front, evaluations: int, max_features: int | None) -> None:
    """Spend at most so many evaluations on local steps from the front's masks."""
    budget = len(front.history) + evaluations
    for masks, cutoff in _local_steps(
        front, min(max_features or front.n_features, front.n_features)
    ):
        if len(front.history) >= budget:
            break
        front.judge(masks[: budget - len(front.history)], cutoff)


def _trim(masks: np.ndarray, limits: np.ndarray, rng: np.random.Generator) -> None:
    """Leave each mask with at least one feature, and at most its limit."""
    places = (rng.random(masks.shape) - masks).argsort(axis=1).argsort(axis=1)
    masks[:] = places < np.clip(masks.sum(axis=1), 1, limits)[:, None]


def _local_steps(front: Front, most: int) -> Iterator[tuple[list[np.ndarray], float]]:
    """Masks to judge next, and their cutoff. Pruning follows every gain."""
    everything, grown = front.choice().copy(), front.choice().copy()
    everything[: front.n_features], grown[: front.n_features] = True, False
    if most == front.n_features:  # Where every feature helps, small masks are the wrong start.
        yield [everything], np.inf
    if not front.fewest:
        yield [grown], np.inf
    # Pruning alone leaves the small end of the front with whatever suits the large masks.
    favourites = _by_votes(front)[:_GROWN_FROM]
    for size in range(1, min(_GROWN_SIZES, most) + 1):
        steps = [_flipped(grown, place) for place in favourites if not grown[place]]
        if steps := _unseen(front, steps):
            yield steps, -np.inf
        grown = front.by_size[size][1]
    while True:
        mask, steps = _next_to_prune(front)
        if steps:
            yield steps, np.inf
            if bolder := _unseen(front, _bold_prunings(front, mask)):
                yield bolder, -np.inf
        elif steps := _additions(front, most):
            yield steps, -np.inf
        else:
            return


def _next_to_prune(front: Front) -> tuple[np.ndarray, list[np.ndarray]]:
    """From the best mask downwards, the first with untried steps: a feature less, a bit flipped."""
    best = min(front.by_size, key=lambda size: (front.by_size[size][0], size))
    for size in sorted((size for size in front.by_size if size <= best), reverse=True):
        mask = front.by_size[size][1]
        places = np.flatnonzero(mask[: front.n_features]).tolist() if size > front.fewest else []
        if size == best:
            places += range(front.n_features, len(mask))
        if steps := _unseen(front, [_flipped(mask, place) for place in places]):
            break
    return mask, steps


def _bold_prunings(front: Front, mask: np.ndarray) -> list[np.ndarray]:
    """The mask without the 2, 4, 8 and so on features that are least missed one at a time."""
    places = np.flatnonzero(mask[: front.n_features])
    losses = [front.losses.get(_flipped(mask, place).tobytes(), np.inf) for place in places]
    spare = places[np.argsort(losses, kind="stable")]
    return [_flipped(mask, spare[: 2**power]) for power in range(1, (len(spare) - 1).bit_length())]


def _by_votes(front: Front) -> np.ndarray:
    """The features, from the commonest in good masks."""
    ranked = sorted(front.losses, key=front.losses.__getitem__)
    good = np.array([np.frombuffer(key, bool) for key in ranked[: 5 * _VOTING_MASKS]])
    votes = good[:_VOTING_MASKS].sum(axis=0) + good.mean(axis=0)
    return np.argsort(-votes[: front.n_features], kind="stable")


def _additions(front: Front, most: int) -> list[np.ndarray]:
    """Subsets of about the chosen size, each with a feature that is common in good masks."""
    ranking = _by_votes(front)
    chosen = front.choice()[: front.n_features].sum()

    def offers(size: int, mask: np.ndarray) -> Iterator[tuple[int, int, int]]:
        for rank, place in enumerate(ranking[~mask[ranking]]):
            yield rank + _PLACES_PER_SIZE * abs(size + 1 - chosen), size, place

    every = merge(*(offers(size, mask) for size, (_, mask) in front.by_size.items() if size < most))
    steps = (_flipped(front.by_size[size][1], place) for _, size, place in every)
    return list(islice((s for s in steps if s.tobytes() not in front.losses), _ADDED_AT_ONCE))


def _flipped(mask: np.ndarray, places: Any) -> np.ndarray:
    changed = mask.copy()
    changed[places] = ~mask[places]
    return changed


def _unseen(front: Front, masks: list[np.ndarray]) -> list[np.ndarray]:
    return [mask for mask in masks if mask.tobytes() not in front.losses]


def select_greedily(
    front: Front, start: np.ndarray, candidates: np.ndarray, max_features: int | None
) -> np.ndarray:
    """Greedy forward selection: add the best of the candidates until none lowers the loss."""
    mask, lowest = start, np.inf if front.fewest else front.judge([start])[0]
    for size in range(1, min(max_features or len(candidates), len(candidates)) + 1):
        for place in candidates[~mask[candidates]]:
            front.judge([_flipped(mask, place)], -np.inf)
        if size > front.fewest and not front.by_size[size][0] < lowest:
            break
        lowest, mask = front.by_size[size]
    return mask
