"""Whether the default optimisers earn their place: `python -m benchmarks.optimizers`.

Functions: PMFO against MFO, both with their defaults, on the eight shifted test functions.

Masks: BPMFO against random search and NiaPy's PSO, each given the same number of evaluations of
one objective, the error of a 10-NN vote on validation rows. Each seed draws its own reference,
validation and test rows from the file's distinct rows. NiaPy keeps a feature whose coordinate is
above 0.5, and has its default parameters.

The exit status is 1 if a target is missed.
"""

import sys
from functools import partial

import numpy as np
from niapy.algorithms.basic import ParticleSwarmAlgorithm
from niapy.problems import Problem
from niapy.task import Task

import flowmoth
from benchmarks.detection.datasets import FILES
from benchmarks.harness import public_data
from flowmoth.core.parallel import map_threads
from flowmoth.core.schema import Batch
from flowmoth.core.splits import duplicate_groups
from flowmoth.papers import function_search
from flowmoth.papers.experiment import Spread, Table
from flowmoth.papers.functions import FUNCTIONS
from flowmoth.papers.kdd import Sample, draw_parts
from flowmoth.papers.output import table_lines
from flowmoth.papers.presets import PRINTED_TRANSFER, Method
from flowmoth.papers.significance import paired_p

# Tune on other seeds than these, which are the reported ones.
SEEDS = range(20)
POPULATION, GENERATIONS = 20, 25
ROWS = 1500
SIGNIFICANCE = 0.05
FUNCTIONS_TO_WIN = 6
P_FORMATS = {"p": ".2g", "p (test)": ".2g"}
DATA_SETS = ("NSL-KDD", "UNSW-NB15", "CIC-IDS2017")

BPMFO = Method("pmfo")
NIAPY = "NiaPy's PSO"
RIVALS = {"Random search": Method("random"), NIAPY: None}
# Measured on the first data set only.
VARIANTS = {
    "BMFO": Method("mfo"),
    "BPMFO as printed": Method("pmfo", printed=True),
    "BPMFO with Eq. 17": BPMFO.but(**PRINTED_TRANSFER),
    "BPMFO with the usual sigmoid": BPMFO.but(steepness=1.0, midpoint=0.0),
    "BPMFO with repeated masks": BPMFO.but(revisit=True),
}


class MaskProblem(Problem):
    def __init__(self, sample: Sample) -> None:
        super().__init__(dimension=len(sample.categorical), lower=0, upper=1)
        self.objective = sample.objective(binary=True)

    def _evaluate(self, x: np.ndarray) -> float:
        return min(self.objective([x > 0.5])[0], 1.0)


def best_mask(method: Method | None, sample: Sample, seed: int) -> np.ndarray:
    if method is None:
        task = Task(MaskProblem(sample), max_evals=POPULATION * GENERATIONS)
        swarm = ParticleSwarmAlgorithm(population_size=POPULATION, seed=seed)
        return (swarm.run(task)[0] > 0.5).astype(float)
    size = {"population_size": POPULATION, "n_generations": GENERATIONS}
    optimizer = method.create(len(sample.categorical), binary=True, seed=seed, **size)
    return sample.search(optimizer).position


def one_seed(batch: Batch, methods: list[Method | None], seed: int) -> list[list[float]]:
    """Validation error, test error and size: for each method, then for all features."""
    sample = Sample(draw_parts(batch, 3, ROWS, seed), printed=False)
    masks = [best_mask(method, sample, seed) for method in methods]
    masks.append(np.ones(len(sample.categorical)))
    return [[*np.subtract(1, sample.accuracies(mask)), mask.sum()] for mask in masks]


def distinct_rows(name: str) -> Batch:
    batch = flowmoth.read([public_data() / file for file in FILES[name][0]])
    return batch.take(np.unique(duplicate_groups(batch.features), return_index=True)[1])


def beats(ours: np.ndarray, theirs: np.ndarray) -> bool:
    return ours.mean() < theirs.mean() and paired_p(ours, theirs) < SIGNIFICANCE


def compare_masks(name: str) -> tuple[Table, bool]:
    methods = {"BPMFO": BPMFO, **RIVALS, **(VARIANTS if name == DATA_SETS[0] else {})}
    work = partial(one_seed, distinct_rows(name), list(methods.values()))
    runs = np.stack(list(map_threads(work, SEEDS)), axis=-1)
    outcomes = dict(zip([*methods, "All features"], runs, strict=True))
    rows = []
    for label, (validation, test, sizes) in outcomes.items():
        pairs = zip(outcomes["BPMFO"], (validation, test), strict=False)
        p = [None if label == "BPMFO" else paired_p(*pair) for pair in pairs]
        rows.append(
            [label, Spread.of(validation), p[0], Spread.of(test), p[1], round(sizes.mean())]
        )
    columns = [name, "Validation error", "p", "Test error", "p (test)", "Features"]
    won = all(beats(outcomes["BPMFO"][0], outcomes[rival][0]) for rival in RIVALS)
    return Table(
        f"BPMFO beats both rivals on {name}: {won}", columns, rows, "", ".4f", P_FORMATS
    ), won


def compare_functions() -> tuple[Table, bool]:
    rows, wins = [], 0
    for function in FUNCTIONS:
        ours, theirs = (
            function_search.search((function, Method(name)), SEEDS, 500, shifted=True)[:, -1]
            for name in ("pmfo", "mfo")
        )
        wins += beats(ours, theirs)
        rows.append([function.name, Spread.of(ours), Spread.of(theirs), paired_p(ours, theirs)])
    title = f"PMFO beats MFO on {wins} of {len(FUNCTIONS)} shifted functions"
    table = Table(title, ["Function", "PMFO", "MFO", "p"], rows, "", ".1e", P_FORMATS)
    return table, wins >= FUNCTIONS_TO_WIN


def main() -> int:
    missed = False
    for compare in (compare_functions, *(partial(compare_masks, name) for name in DATA_SETS)):
        table, won = compare()
        print(table.title, *table_lines(table), "", sep="\n", flush=True)
        missed |= not won
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
