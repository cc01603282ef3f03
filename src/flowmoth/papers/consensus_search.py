"""Tables 12 to 14: the weights and subsets of many runs, and what they agree on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.stats import spearmanr

from flowmoth.core.schema import Batch
from flowmoth.papers import kdd, published
from flowmoth.papers.experiment import Cell, Chart, Figure, Series, Settings, Table
from flowmoth.papers.presets import Method
from flowmoth.selection.consensus import consensus_mask, consensus_weights

_METHODS = (Method("pmfo", printed=True), Method("pmfo"))

NUMBERINGS = {
    "numbered 1-40": np.arange(kdd.N_FEATURES - 1),
    "skipping 20": np.delete(np.arange(kdd.N_FEATURES), 19),
}
"""Where the paper's 40 features may stand among KDD's 41, of which the 20th is constant."""


@dataclass(frozen=True)
class Findings:
    """What one method found in one file. Both arrays have shape (runs, features)."""

    method: Method
    weights: np.ndarray
    masks: np.ndarray

    @property
    def mean_weights(self) -> np.ndarray:
        if self.method.printed:
            return self.weights.mean(axis=0)
        return consensus_weights(self.weights) * np.mean(kdd.WEIGHT_RANGE)

    @property
    def frequencies(self) -> np.ndarray:
        return self.masks.sum(axis=0)

    @property
    def subset(self) -> np.ndarray:
        return consensus_mask(self.masks)

    def runs_of_size(self, size: int) -> int:
        return int(np.sum(self.masks.sum(axis=1) == size))


def _one_run(run: tuple[Sequence[Batch], int], population: int, generations: int) -> np.ndarray:
    """Weights and a mask for each method, shape (methods, 2, features)."""
    parts, seed = run
    search = {"population_size": population, "n_generations": generations, "seed": seed}
    found = []
    for method in _METHODS:
        sample = kdd.Sample(parts, method.printed)
        create = partial(method.create, kdd.N_FEATURES, **search)
        weights = sample.search(create(bounds=kdd.WEIGHT_RANGE))
        mask = sample.search(create(binary=True), method.size_penalty)
        found.append([weights.position, mask.position])
    return np.array(found)


def search(
    batch: Batch, half: int, settings: Settings, span: tuple[float, float]
) -> list[Findings]:
    """Independent searches for weights and for masks, at the size that section 4.3 gives."""
    runs, population, generations = settings.pick((50, 10, 20), (10, 10, 20), (3, 3, 2))
    samples = [(kdd.draw_parts(batch, 2, half, seed), seed) for seed in settings.seeds(runs)]
    work = partial(_one_run, population=population, generations=generations)
    found = np.stack(settings.map(work, samples, "searching for weights and subsets", span), 1)
    return [
        Findings(method, each[:, 0], each[:, 1] > 0)
        for method, each in zip(_METHODS, found, strict=True)
    ]


def tables(title: str, names: Sequence[str], findings: Sequence[Findings]) -> list[Table]:
    return [
        _features_table(title, names, findings),
        _sizes_table(title, findings),
        _agreement_table(title, findings),
    ]


def _features_table(title: str, names: Sequence[str], findings: Sequence[Findings]) -> Table:
    weights = [[*published.MEAN_WEIGHTS, None], *(f.mean_weights.tolist() for f in findings)]
    counts = [[*published.FREQUENCIES, None], *(f.frequencies.tolist() for f in findings)]
    sources = ("published", "printed", "ours")
    return Table(
        f"Tables 12 and 14: {title}",
        ["No.", "Feature", *(f"{what} {by}" for what in ("Weight", "Runs") for by in sources)],
        list(zip(range(1, len(names) + 1), names, *weights, *counts, strict=True)),
        f"The mean weight, and how many of {len(findings[0].masks)} runs kept the feature: as "
        "published, with the printed settings and with our defaults. The paper lists 40 features, "
        "so from 20 on its numbers may belong one row lower.",
        ".2f",
    )


def _size_counts(findings: Sequence[Findings]) -> tuple[list[int], dict[str, list[int]]]:
    seen = [*published.SUBSET_SIZES, *(size for f in findings for size in f.masks.sum(axis=1))]
    sizes = list(range(min(seen), max(seen) + 1))
    counts = {"Published": [published.SUBSET_SIZES.get(size, 0) for size in sizes]}
    return sizes, counts | {_label(f): list(map(f.runs_of_size, sizes)) for f in findings}


def _sizes_table(title: str, findings: Sequence[Findings]) -> Table:
    sizes, counts = _size_counts(findings)
    rows = [row for row in zip(sizes, *counts.values(), strict=True) if any(row[1:])]
    note = "How many runs kept each number of features."
    return Table(f"Table 13: {title}", ["Features kept", *counts], rows, note)


def _agreement_table(title: str, findings: Sequence[Findings]) -> Table:
    rows: list[list[Cell]] = [
        [
            _label(found),
            numbering,
            _correlation(published.MEAN_WEIGHTS, found.mean_weights[columns]),
            _correlation(published.FREQUENCIES, found.frequencies[columns]),
            int(found.subset[columns[np.subtract(published.SUBSET, 1)]].sum()),
        ]
        for found in findings
        for numbering, columns in NUMBERINGS.items()
    ]
    subsets = (
        f"{_label(f)}: {', '.join(map(str, np.flatnonzero(f.subset) + 1))}." for f in findings
    )
    return Table(
        f"Agreement with Tables 12 and 14: {title}",
        ["Search", "The paper's features", "Weights", "Frequencies", "Shared of its ten"],
        rows,
        f"Spearman's rank correlations. The consensus subsets follow. {' '.join(subsets)}",
        ".2f",
    )


def _correlation(theirs: Sequence[float], ours: np.ndarray) -> float | None:
    return float(spearmanr(theirs, ours).statistic) if np.ptp(ours) else None


def _label(found: Findings) -> str:
    return found.method.setting.capitalize()


def figure(title: str, findings: Sequence[Findings]) -> Figure:
    def by_feature(theirs: Sequence[float], ours: Sequence[np.ndarray]) -> list[Series]:
        labels = ["Published", *map(_label, findings)]
        return [
            Series(label, np.arange(1, len(values) + 1), values, "points")
            for label, values in zip(labels, [np.array(theirs), *ours], strict=True)
        ]

    weights = by_feature(published.MEAN_WEIGHTS, [found.mean_weights for found in findings])
    frequencies = by_feature(published.FREQUENCIES, [found.frequencies for found in findings])
    sizes, counts = _size_counts(findings)
    histograms = [Series(label, sizes, runs, "bars") for label, runs in counts.items()]
    panels = [
        Chart("Table 12", "Feature", "Mean weight", weights),
        Chart("Table 13", "Features kept", "Runs", histograms),
        Chart("Table 14", "Feature", "Runs that kept it", frequencies),
    ]
    return Figure("consensus", f"Weights and subsets in the {title}", panels, 1)
