"""BPMFO's search for the rule scorer's features, judged by crisp rules on held-out rows."""

from dataclasses import replace

import numpy as np

from flowmoth.core.parallel import map_threads
from flowmoth.core.tally import Progress
from flowmoth.fuzzy.growth import BinnedExamples, Grower
from flowmoth.optimize.loop import run_swarm

_POPULATION, _GENERATIONS = 20, 20
_GROWING_ROWS = 5000
_FEWEST_ROWS = 100
"""With fewer, the held-out half would choose by luck, so every feature is kept."""
_STAND_IN = Grower(
    [(1.0, np.arange(2))], np.ones(2), n_classes=2, most_rules=20, most_inputs=3, cost=1.5
)
_FEATURE_COST = 0.005
"""Each feature must take this share off the held-out loss."""
_PROGRESS_SPAN = (0.1, 0.7)


def search_features(
    examples: BinnedExamples, rng: np.random.Generator, n_jobs: int | None, progress: Progress
) -> tuple[np.ndarray, np.ndarray]:
    """The places of the chosen inputs, and the least loss after each generation."""
    varying = np.flatnonzero((examples.bins != examples.bins[:, :1]).any(axis=1))
    if len(varying) < 2 or len(examples.classes) < _FEWEST_ROWS:
        return np.arange(len(examples.bins)), np.zeros(0)
    order = rng.permutation(len(examples.classes))
    two_sided = replace(examples, classes=np.minimum(examples.classes, 1))
    growing, judging = map(two_sided.take, np.split(order, [min(_GROWING_ROWS, len(order) // 2)]))

    def loss(mask: np.ndarray) -> float:
        places = varying[mask > 0]
        held_out = _STAND_IN.held_out_loss(growing.on_inputs(places), judging.on_inputs(places))
        return held_out / len(judging.classes) * (1 + _FEATURE_COST) ** len(places)

    # A few features have few subsets, and a few generations visit them all.
    generations = min(_GENERATIONS, 2 ** len(varying) // _POPULATION + 1)
    found = run_swarm(
        "pmfo",
        lambda masks, _: list(map_threads(loss, masks, n_jobs)),
        lambda swarm: progress(
            "Choosing features", np.interp(swarm.progress, (0, 1), _PROGRESS_SPAN)
        ),
        n_dims=len(varying),
        binary=True,
        population_size=_POPULATION,
        n_generations=generations,
        initial=np.ones(len(varying)),
        seed=int(rng.integers(2**31)),
    )
    return varying[found.position > 0], found.history
