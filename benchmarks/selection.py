"""Whether the swarm's subsets beat greedy selection: `python -m benchmarks.selection`.

For each table and seed, this is the first outer fold of `flowmoth select` with its defaults:
8,000 rows to search and to fit on, and 2,000 that no search sees. Greedy selection runs twice: on
the 2,000 rows of a run, and on all 8,000, which the consensus also gets to see.

The exit status is 1 unless, on average, one run and the consensus are both at least as accurate
as greedy selection on the same rows, with no more features.
"""

import sys
from dataclasses import replace

import numpy as np

from benchmarks.detection.datasets import FILES, read
from flowmoth.core.schema import Batch
from flowmoth.core.tally import Tally
from flowmoth.pipeline.study_rows import study_rows
from flowmoth.report.outline import Section
from flowmoth.report.tabular import markdown_tables
from flowmoth.selection.study.classifiers import Neighbors
from flowmoth.selection.study.combining import CONSENSUS, agreed
from flowmoth.selection.study.run import Deadline, Outcome
from flowmoth.selection.study.searcher import GREEDY, Found, Searcher
from flowmoth.selection.study.settings import Settings
from flowmoth.selection.study.statistics import score

# Tune on other seeds than these, which are the reported ones.
SEEDS = range(10)
TABLES = ("NSL-KDD", "UNSW-NB15", "CIC-IDS2017", "NF-UNSW")
ONE_RUN, GREEDY_ON_ALL = "pmfo, one run", "greedy forward, all rows"
RIVALS = {ONE_RUN: GREEDY, CONSENSUS: GREEDY_ON_ALL}


def one_seed(batch: Batch, seed: int) -> dict[str, tuple[float, int]]:
    """Each method's accuracy in percent, and its number of features."""
    settings = Settings.of(seed=seed)
    data, _ = study_rows([batch], "label", settings, Tally())
    visible, held_out = data.split(0, settings.scaling)
    model = Neighbors(visible, settings)

    def outcome(found: Found) -> Outcome:
        predicted = model.predict(held_out.values, found.choice)
        return Outcome.of(found, score(held_out.classes, predicted))

    numbers = range(0, settings.runs, settings.folds)
    searchers = [Searcher(visible, settings, number, Deadline().check) for number in numbers]
    runs = [{"pmfo": outcome(searcher.subset("pmfo"))} for searcher in searchers]
    on_all = replace(settings, search_rows=settings.final_rows)
    outcomes = {
        CONSENSUS: outcome(agreed(runs, visible, settings)),
        GREEDY_ON_ALL: outcome(Searcher(visible, on_all, 0, Deadline().check).greedy()),
        ONE_RUN: runs[0]["pmfo"],
        "random": outcome(searchers[0].subset("random")),
        **{name: outcome(found) for name, found in searchers[0].baselines().items()},
    }
    return {
        name: (100 * each.scores["accuracy"], np.count_nonzero(each.weights))
        for name, each in outcomes.items()
    }


def main() -> int:
    batches = (read(FILES[name][0]) for name in TABLES)
    cases = [[one_seed(batch, seed) for seed in SEEDS] for batch in batches]
    # By method, an array of shape (tables, seeds, 2).
    results = {name: np.array([[c[name] for c in own] for own in cases]) for name in cases[0][0]}
    rows = [
        [name, *(f"{a:.2f} ({n:.1f})" for a, n in [*each.mean(axis=1), each.mean(axis=(0, 1))])]
        for name, each in results.items()
    ]
    facts, won = [], True
    for ours, rival in RIVALS.items():
        gaps = (results[ours] - results[rival]).reshape(-1, 2)
        (points, features), errors = gaps.mean(axis=0), gaps.std(axis=0, ddof=1) / len(gaps) ** 0.5
        gap = f"{points:+.2f} ± {errors[0]:.2f} points, {features:+.1f} ± {errors[1]:.1f} features"
        facts.append((f"{ours} less {rival}", gap))
        won &= points >= 0 >= features
    columns = ["method", *(f">{name}" for name in (*TABLES, "mean"))]
    note = "Accuracy in percent, with the number of features. ± is one standard error."
    print(markdown_tables([Section("Subsets on unseen rows", note, facts, columns, rows)]))
    return int(not won)


if __name__ == "__main__":
    sys.exit(main())
