"""Samples of KDD Cup 99, and the search that the PMFO paper runs on each."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from flowmoth.core.schema import NORMAL, Batch
from flowmoth.errors import InputError
from flowmoth.neighbors.vote import NeighborVote
from flowmoth.optimize.base import Optimizer
from flowmoth.optimize.loop import SearchResult, minimize
from flowmoth.papers.datasets import KDD_10_PERCENT, KDD_CORRECTED
from flowmoth.papers.encodings import encode
from flowmoth.papers.experiment import Settings
from flowmoth.selection.objectives import MaskObjective, WeightObjective

FILES = (KDD_CORRECTED, KDD_10_PERCENT)
"""The paper's words suggest the 10% file and its scores the test file, so both are run."""

N_FEATURES = 41
N_NEIGHBORS = 10
WEIGHT_RANGE = (0.0, 10.0)
"""The paper gives none. Its Table 12 suggests this one."""


def read_files(settings: Settings, rows_needed: int) -> dict[str, Batch]:
    """The files that are present, by title. Only the full scale runs more than one."""
    batches = {}
    for file in list(filter(settings.data.find, FILES))[: settings.pick(None, 1, 1)]:
        batch, path = settings.data.read(file), settings.data.find(file)
        if len(batch.spec.names) != N_FEATURES or batch.families is None:
            raise InputError(f"{path} is not KDD Cup 99; get that from {file.published_at}")
        if len(batch) < rows_needed:
            raise InputError(f"{path} has {len(batch):,} rows; this run needs {rows_needed:,}")
        batches[file.title] = batch
    return batches


def draw_parts(batch: Batch, count: int, rows: int, seed: int) -> list[Batch]:
    """Random parts that share no row of the file. As in the paper, they may share copies."""
    # A stream apart from that of an optimiser with the same seed.
    rng = np.random.default_rng([seed, 1])
    return [batch.take(part) for part in rng.choice(len(batch), (count, rows), replace=False)]


class Sample:
    """Encoded parts of one size: the training half, the test half and any untouched rows."""

    def __init__(self, parts: Sequence[Batch], printed: bool) -> None:
        self.rows, self.categorical = encode(parts, printed)
        self.attacks = [(np.asarray(part.families) != NORMAL).astype(int) for part in parts]

    def objective(self, binary: bool, size_penalty: float = 0.0) -> WeightObjective:
        """The error on the test half, which is what the paper lowers."""
        halves = np.arange(2 * len(self.rows[0])).reshape(2, -1)
        create = partial(MaskObjective, size_penalty=size_penalty) if binary else WeightObjective
        return create(
            np.concatenate(self.rows[:2]),
            np.concatenate(self.attacks[:2]),
            [(halves[0], halves[1])],
            categorical=self.categorical,
            n_neighbors=N_NEIGHBORS,
            loss="error",
        )

    def search(self, optimizer: Optimizer, size_penalty: float = 0.0) -> SearchResult:
        objective = self.objective(optimizer.binary, size_penalty)
        return minimize(lambda positions: objective(positions, optimizer.cutoffs()), optimizer)

    def accuracies(self, weights: np.ndarray) -> list[float]:
        """The accuracy of the weighted KNN on each part but the training half."""
        vote = NeighborVote(self.rows[0], self.attacks[0], self.categorical)
        return [
            float(np.mean(vote.shares(rows, N_NEIGHBORS, weights, n_jobs=1).argmax(1) == attacks))
            for rows, attacks in zip(self.rows[1:], self.attacks[1:], strict=True)
        ]
