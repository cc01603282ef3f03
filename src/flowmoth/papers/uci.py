"""Table 11: BPMFO against BMFO, choosing the features of an SVM on six UCI sets."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
import polars as pl
from sklearn import config_context
from sklearn.svm import SVC

from flowmoth.core.schema import Batch, Feature
from flowmoth.core.splits import split_rows
from flowmoth.errors import InputError
from flowmoth.optimize.base import Optimizer
from flowmoth.optimize.loop import minimize
from flowmoth.papers import datasets, published
from flowmoth.papers.encodings import encode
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
from flowmoth.papers.presets import Method

_FILES = (
    datasets.GLASS,
    datasets.BREAST,
    datasets.ABALONE,
    datasets.WINE,
    datasets.IRIS,
    datasets.ECOLI,
)
_METHODS = (
    Method("pmfo", printed=True),
    Method("mfo", printed=True),
    Method("pmfo"),
    Method("mfo"),
    Method("random"),
)
_LABELS = (
    *(m.label if m.optimizer == "random" else f"B{m.label}" for m in _METHODS),
    "All features",
)
_INNER_FOLDS = 3
_OUTER_FOLDS = 4
# Once this many rows have been held out, another outer fold costs minutes and adds little.
_ENOUGH_UNTOUCHED = 1000
_FEWEST_ROWS = 30


class _Svm:
    """Accuracy on subsets of the features: cross-validated, and on one outer fold."""

    def __init__(self, batch: Batch, untouched: np.ndarray, seed: int) -> None:
        searched = np.setdiff1d(np.arange(len(batch)), untouched)
        (_, self.rows), _ = encode([batch.take(searched), batch], printed=True)
        self.classes = _classes(batch)
        self.outer = (searched, untouched)
        folds = [searched[fold] for fold in _folds(self.classes[searched], _INNER_FOLDS, seed)]
        self.inner = [(np.setdiff1d(searched, fold), fold) for fold in folds]
        # The runs on one fold meet the same masks again and again.
        self.fitness, self.untouched = cache(self._fitness), cache(self._untouched)

    def _fitness(self, mask: tuple[float, ...]) -> float:
        return float(np.mean([self._accuracy(mask, *split) for split in self.inner]))

    def _untouched(self, mask: tuple[float, ...]) -> float:
        return self._accuracy(mask, *self.outer)

    def _accuracy(self, mask: tuple[float, ...], train: np.ndarray, test: np.ndarray) -> float:
        rows = self.rows[:, np.flatnonzero(mask)]
        with config_context(assume_finite=True, skip_parameter_validation=True):
            svm = SVC(gamma=1.0).fit(rows[train], self.classes[train])
            return float(np.mean(svm.predict(rows[test]) == self.classes[test]))

    def best_mask(self, optimizer: Optimizer, size_penalty: float) -> np.ndarray:
        def losses(masks: np.ndarray) -> list[float]:
            return [1 - self.fitness(tuple(mask)) + size_penalty * mask.mean() for mask in masks]

        return minimize(losses, optimizer).position

    def outcome(self, mask: np.ndarray) -> tuple[float, float, float]:
        return mask.sum(), self.fitness(tuple(mask)), self.untouched(tuple(mask))


def _classes(batch: Batch) -> np.ndarray:
    assert batch.labels is not None
    return batch.labels.rank("dense").to_numpy()


def _folds(classes: np.ndarray, count: int, seed: int) -> list[np.ndarray]:
    return split_rows(classes, [1] * count, seed)


def _search_fold(
    fold: tuple[Batch, np.ndarray, Sequence[int]], population: int, generations: int
) -> np.ndarray:
    """Subset size, the paper's score and the untouched score: shape (runs, len(_LABELS), 3)."""
    batch, untouched, seeds = fold
    svm, n_features = _Svm(batch, untouched, seeds[0]), len(batch.spec.names)
    search = {"binary": True, "population_size": population, "n_generations": generations}
    outcomes = []
    for seed in seeds:
        masks = [
            svm.best_mask(method.create(n_features, seed=seed, **search), method.size_penalty)
            for method in _METHODS
        ]
        outcomes.append([svm.outcome(mask) for mask in (*masks, np.ones(n_features))])
    return np.array(outcomes)


def _with_id(batch: Batch) -> Batch:
    """Glass as published: it is sorted by class, and its first column is the row's number."""
    return replace(
        batch,
        spec=replace(batch.spec, features=(Feature("id"), *batch.spec.features)),
        features=batch.features.with_row_index("id").cast({"id": pl.Float64}),
    )


def _load(settings: Settings) -> dict[str, Batch]:
    most_rows = settings.pick(None, 500, 120)
    batches = {}
    for file in filter(settings.data.find, _FILES):
        batch = settings.data.read(file)
        complete = batch.take(batch.features.with_row_index().drop_nulls()["index"].to_numpy())
        if len(complete) < _FEWEST_ROWS or len(np.unique(_classes(complete))) < 2:
            raise InputError(f"{settings.data.find(file)} is not the whole {file.title} set")
        order = np.random.default_rng(settings.seed).permutation(len(complete))
        batches[file.title] = complete.take(np.sort(order[:most_rows]))
    if "Glass" in batches:
        batches["Glass with its id"] = _with_id(batches["Glass"])
    return batches


def _run(settings: Settings) -> Result:
    runs, most_folds = settings.pick((20, _OUTER_FOLDS), (2, 1), (2, 1))
    population, generations = settings.pick((10, 20), (10, 20), (4, 3))
    folds, names = [], []
    for name, batch in _load(settings).items():
        count = min(math.ceil(_OUTER_FOLDS * _ENOUGH_UNTOUCHED / len(batch)), most_folds)
        held_out = _folds(_classes(batch), _OUTER_FOLDS, settings.seed)
        folds += [(batch, held_out[i], settings.seeds(runs)[i::count]) for i in range(count)]
        names += [name] * count
    work = partial(_search_fold, population=population, generations=generations)
    found = list(
        zip(names, settings.map(work, folds, "selecting features for an SVM"), strict=True)
    )
    outcomes = {
        name: np.concatenate([fold for owner, fold in found if owner == name]) for name in names
    }
    note = (
        f"{runs} runs of {population} moths for {generations} generations. The paper's score is "
        "the 3-fold accuracy that the search raised, on three quarters of the rows. The other "
        "quarter is untouched."
    )
    return Result([_table(outcomes, note)], [_figure(outcomes)])


def _table(outcomes: dict[str, np.ndarray], note: str) -> Table:
    rows: list[list[Cell]] = []
    for name, outcome in outcomes.items():
        printed = published.UCI_SELECTION[name.split()[0]]
        for place, label in enumerate(_LABELS):
            method = _METHODS[place] if place < len(_METHODS) else None
            size, score = printed[method.optimizer] if method and method.printed else (None, None)
            sizes, scores, untouched = outcome[:, place].T
            kept = int(np.sort(sizes)[len(sizes) // 2])
            rows.append([name, label, size, kept, score, Spread.of(scores), Spread.of(untouched)])
    columns = ["Set", "Method", "Published size", "Size", "Published", "Paper's score", "Untouched"]
    title = "Table 11: features chosen for an SVM"
    return Table(title, columns, rows, f"{note} Size is the median number of features.", ".3f")


def _figure(outcomes: dict[str, np.ndarray]) -> Figure:
    means = np.array([outcome.mean(axis=0) for outcome in outcomes.values()])

    def chart(title: str, y_label: str, heights: np.ndarray) -> Chart:
        bars = zip(_LABELS, heights.T, strict=True)
        series = [Series(label, list(outcomes), height, "bars") for label, height in bars]
        return Chart(title, "", y_label, series)

    gains = means[:, :, 2] - means[:, -1:, 2]
    panels = [
        chart("Mean size of the subset", "Features", means[:, :, 0]),
        chart("Untouched accuracy, less that of all features", "Gain", gains),
    ]
    return Figure("uci", "Features chosen for an SVM", panels, 1)


EXPERIMENT = Experiment("uci", "BPMFO against BMFO on six UCI sets", _run, _FILES, needs_all=False)
