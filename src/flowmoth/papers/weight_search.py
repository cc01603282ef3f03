"""Tables 2 and 3 with Figures 4 and 5: optimisers that weight the features of a KNN."""

import time
from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import SVC

from flowmoth.core.schema import Batch
from flowmoth.papers import kdd, published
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
from flowmoth.papers.significance import paired_p

_PRINTED, _OURS, _MIXED = "as printed", "our defaults", "printed scaling"
_SEARCHES = {
    **{(name.upper(), _PRINTED): Method(name, printed=True) for name in ("mfo", "pso", "gwo")},
    ("PMFO", _MIXED): Method("pmfo"),
    **{(m.name, _OURS): m for m in map(Method, ("pmfo", "mfo", "pso", "gwo", "random"))},
}
_DRAWN = [key for key in _SEARCHES if key[1] == _PRINTED] + [("PMFO", _OURS), ("Random", _OURS)]


class _Outcome(NamedTuple):
    score: float
    untouched: float
    seconds: float | None = None
    curve: np.ndarray | None = None


_Run = dict[tuple[str, str], _Outcome]
"""One sample's outcomes, by method and setting."""


def _one_run(run: tuple[Sequence[Batch], int], population: int, generations: int) -> _Run:
    parts, seed = run
    printed, ours = kdd.Sample(parts, printed=True), kdd.Sample(parts, printed=False)
    search = {"population_size": population, "n_generations": generations, "seed": seed}
    outcomes = {}
    for (name, setting), method in _SEARCHES.items():
        sample, start = ours if setting == _OURS else printed, time.thread_time()
        found = sample.search(method.create(kdd.N_FEATURES, bounds=kdd.WEIGHT_RANGE, **search))
        seconds = time.thread_time() - start
        score, untouched = sample.accuracies(found.position)
        outcomes[name, setting] = _Outcome(score, untouched, seconds, 1 - found.history)
    for setting, sample in ((_OURS, ours), (_PRINTED, printed)):
        score, untouched = sample.accuracies(np.ones(kdd.N_FEATURES))
        outcomes["KNN", setting] = _Outcome(score, untouched)
    for name, classifier in (("SVM", SVC(gamma=1.0)), ("Naive Bayes", GaussianNB())):
        classifier.fit(printed.rows[0], printed.attacks[0])
        score, untouched = map(classifier.score, printed.rows[1:], printed.attacks[1:])
        outcomes[name, _PRINTED] = _Outcome(score, untouched)
    return outcomes


def _run(settings: Settings) -> Result:
    runs, population, generations = settings.pick((20, 30, 50), (2, 30, 50), (2, 4, 3))
    halves = dict(zip((2, 3), settings.pick((2000, 4000), (2000, 4000), (60, 120)), strict=True))
    files = kdd.read_files(settings, 3 * halves[3])
    cases = list(product(files, halves))
    samples = [
        (kdd.draw_parts(files[file], 3, halves[number], seed), seed)
        for file, number in cases
        for seed in settings.seeds(runs)
    ]
    work = partial(_one_run, population=population, generations=generations)
    found = settings.map(work, samples, "searching for weights")
    note = (
        f"{runs} samples; {population} agents for {generations} generations. The paper's score is "
        "the accuracy on the test half, which the search raised. Untouched rows are as many again. "
        "p compares the paper's score with that of MFO as printed. Seconds are CPU time a search."
    )
    tables, charts = [], []
    for place, (file, number) in enumerate(cases):
        outcomes = found[place * runs : (place + 1) * runs]
        title = f"{2 * halves[number]:,} rows of {file}"
        tables.append(_table(number, title, outcomes, note))
        charts.append(_chart(title, outcomes))
    return Result(tables, [Figure("weights", "Figures 4 and 5: the paper's score so far", charts)])


def _table(number: int, title: str, runs: Sequence[_Run], note: str) -> Table:
    rows: list[list[Cell]] = []
    mfo_scores = [run["MFO", _PRINTED].score for run in runs]
    for key in runs[0]:
        name, setting = key
        scores, untouched, seconds, _ = zip(*(run[key] for run in runs), strict=True)
        printed = published.WEIGHT_SEARCH[number][name] if setting == _PRINTED else None
        p = None if key == ("MFO", _PRINTED) else paired_p(scores, mfo_scores)
        time_taken = float(np.mean(seconds)) if key in _SEARCHES else None
        rows.append([*key, printed, Spread.of(scores), Spread.of(untouched), p, time_taken])
    columns = ["Method", "Setting", "Published", "Paper's score", "Untouched", "p", "Seconds"]
    return Table(
        f"Table {number}: {title}", columns, rows, note, ".4f", {"p": ".2g", "Seconds": ".2f"}
    )


def _chart(title: str, runs: Sequence[_Run]) -> Chart:
    def curve(key: tuple[str, str]) -> Series:
        method, scores = _SEARCHES[key], np.array([run[key].curve for run in runs]).mean(axis=0)
        generations = np.arange(1, len(scores) + 1)
        return Series(method.label, generations, scores, "dashed" if method.printed else "line")

    return Chart(title, "Generation", "Mean accuracy", [curve(key) for key in _DRAWN])


EXPERIMENT = Experiment(
    "weights", "Weighting a KNN with MFO, PSO and GWO", _run, kdd.FILES, needs_all=False
)
