"""Table 15 with Figure 6: a KNN with and without the subset and the weights of Tables 12 to 14."""

import time
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from flowmoth.core.schema import Batch
from flowmoth.papers import consensus_search, kdd, published
from flowmoth.papers.consensus_search import NUMBERINGS, Findings
from flowmoth.papers.experiment import (
    Cell,
    Chart,
    Experiment,
    Figure,
    Result,
    Series,
    Settings,
    Spread,
    Table,
)

_GROUPS = ("1: both", "2: weights", "3: subset", "4: neither")


class _Recipe(NamedTuple):
    name: str
    weights: np.ndarray
    subset: np.ndarray
    printed: bool
    """Whether rows are scaled as the paper scales them."""

    def groups(self) -> list[np.ndarray]:
        return [self.weights * self.subset, self.weights, self.subset, np.ones(kdd.N_FEATURES)]


def _published_recipe(numbering: str) -> _Recipe:
    columns = NUMBERINGS[numbering]
    weights, subset = np.zeros((2, kdd.N_FEATURES))
    weights[columns] = published.MEAN_WEIGHTS
    subset[columns[np.subtract(published.SUBSET, 1)]] = 1
    return _Recipe(f"The paper's, {numbering}", weights, subset, printed=True)


def _found_recipe(found: Findings) -> _Recipe:
    name = f"Found {'' if found.method.printed else 'with '}{found.method.setting}"
    return _Recipe(name, found.mean_weights, found.subset.astype(float), found.method.printed)


def _one_run(parts: Sequence[Batch], recipes: Sequence[_Recipe]) -> np.ndarray:
    """Accuracy and CPU seconds, shape (recipes, groups, 2)."""
    samples = {printed: kdd.Sample(parts, printed) for printed in (True, False)}

    def timed(sample: kdd.Sample, weights: np.ndarray) -> tuple[float, float]:
        start = time.thread_time()
        return sample.accuracies(weights)[0], time.thread_time() - start

    return np.array([[timed(samples[r.printed], group) for group in r.groups()] for r in recipes])


def _run(settings: Settings) -> Result:
    runs = settings.pick(20, 10, 2)
    search_half, half = settings.pick((4000, 5000), (4000, 5000), (100, 100))
    files = kdd.read_files(settings, 4 * half + 2 * search_half)
    tables: list[Table] = []
    figures: list[Figure] = []
    for place, (title, batch) in enumerate(files.items()):
        start, turn, end = (place + np.array([0, 0.9, 1])) / len(files)
        order = np.random.default_rng(settings.seed).permutation(len(batch))
        pool, searched = batch.take(order[: 4 * half]), batch.take(order[4 * half :])
        findings = consensus_search.search(searched, search_half, settings, (start, turn))
        recipes = [*map(_published_recipe, NUMBERINGS), *map(_found_recipe, findings)]
        samples = [kdd.draw_parts(pool, 2, half, seed) for seed in settings.seeds(runs)]
        work = partial(_one_run, recipes=recipes)
        outcomes = np.stack(settings.map(work, samples, "scoring the groups", (turn, end)), -1)
        tables += consensus_search.tables(title, batch.spec.names, findings)
        tables += [_accuracies(title, recipes, outcomes, half), _times(title, recipes, outcomes)]
        if not place:
            charts = list(map(_chart, recipes, outcomes))
            figures = [
                consensus_search.figure(title, findings),
                Figure("groups", f"Figure 6: the four groups on the {title}", charts),
            ]
    return Result(tables, figures)


def _accuracies(title: str, recipes: Sequence[_Recipe], outcomes: np.ndarray, half: int) -> Table:
    rows: list[list[Cell]] = [["Published", len(published.SUBSET), *published.GROUP_ACCURACIES]]
    for recipe, outcome in zip(recipes, outcomes, strict=True):
        rows.append([recipe.name, int(recipe.subset.sum()), *map(Spread.of, outcome[:, 0])])
    note = (
        f"Accuracy in {outcomes.shape[-1]} runs of {half:,} rows against {half:,}. They come from "
        "rows that no search here has seen, so the paper's score is also the untouched one."
    )
    return Table(f"Table 15: {title}", ["Subset and weights", "Size", *_GROUPS], rows, note)


def _times(title: str, recipes: Sequence[_Recipe], outcomes: np.ndarray) -> Table:
    names = ["Published", *(recipe.name for recipe in recipes)]
    times = np.vstack([published.GROUP_MILLISECONDS, np.median(outcomes[:, :, 1], axis=-1)])
    return Table(
        f"Table 15, running time: {title}",
        ["Subset and weights", *_GROUPS],
        [[name, *(row / row[-1]).tolist()] for name, row in zip(names, times, strict=True)],
        "The CPU time to index and classify, as a share of that of group 4.",
        ".2f",
    )


def _chart(recipe: _Recipe, outcome: np.ndarray) -> Chart:
    runs = np.arange(1, outcome.shape[-1] + 1)
    series = [
        Series(f"Group {group}", runs, scores)
        for group, scores in zip(_GROUPS, outcome[:, 0], strict=True)
    ]
    return Chart(recipe.name, "Run", "Accuracy", series)


EXPERIMENT = Experiment(
    "combination", "The subset and the weights together", _run, kdd.FILES, needs_all=False
)
