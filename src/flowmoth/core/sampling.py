"""Bounding the rows that training holds, without losing rare labels."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from flowmoth.core.schema import NORMAL, Batch
from flowmoth.core.splits import fair_quota
from flowmoth.errors import InputError

MAX_NORMAL_ROWS = 200_000
MAX_ATTACK_ROWS = 100_000


@dataclass(frozen=True)
class Sample:
    batch: Batch
    rows_read: int
    label_counts: dict[str, int]
    """Rows read of each label."""


def bounded_sample(batches: Iterable[Batch], seed: int) -> Sample:
    """A uniform sample of the normal rows, and of each attack label's rows, in their order.

    Only the commonest labels are thinned. Each row draws a lot and the lowest lots stay, so the
    sample does not depend on how the input is cut into batches.
    """
    rng = np.random.default_rng(seed)
    held: list[Batch] = []
    lots: list[np.ndarray] = []
    counts: Counter[str] = Counter()
    rows_read = 0
    for batch in batches:
        held.append(batch)
        lots.append(rng.random(len(batch)))
        rows_read += len(batch)
        if batch.labels is not None:
            counts.update(dict(batch.labels.drop_nulls().value_counts().iter_rows()))
        if sum(map(len, held)) > 2 * (MAX_NORMAL_ROWS + MAX_ATTACK_ROWS):
            held, lots = _thin(held, lots)
    if not held:
        raise InputError("the input has no rows to learn from")
    held, _ = _thin(held, lots)
    return Sample(held[0], rows_read, dict(sorted(counts.items(), key=lambda c: (-c[1], c[0]))))


def _thin(held: list[Batch], lots: list[np.ndarray]) -> tuple[list[Batch], list[np.ndarray]]:
    batch, lot = Batch.concat(held), np.concatenate(lots)
    absent = pl.Series(dtype=pl.String).clear(len(batch))
    table = pl.DataFrame(
        {
            "lot": lot,
            "label": absent if batch.labels is None else batch.labels,
            "family": absent if batch.families is None else batch.families,
        }
    )
    is_attack = (pl.col("family") != NORMAL).fill_null(False)
    attack_counts = table.filter(is_attack).group_by("label").len()["len"].to_numpy()
    quota = pl.when(is_attack).then(fair_quota(attack_counts, MAX_ATTACK_ROWS))
    stratum = pl.when(is_attack).then("label")
    place = pl.col("lot").rank("ordinal").over(stratum, pl.col("family").is_null())
    kept = table.select(place <= quota.otherwise(MAX_NORMAL_ROWS)).to_series().to_numpy()
    return [batch.take(kept)], [lot[kept]]
