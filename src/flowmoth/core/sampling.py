"""Samples of rows that lose no rare class. Each row draws a lot, and the lowest lots stay."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from flowmoth.core.memory import detached
from flowmoth.core.schema import NORMAL, Batch
from flowmoth.errors import InputError

MAX_NORMAL_ROWS = 200_000
MAX_ATTACK_ROWS = 100_000
_RARE_CLASS_ROWS = 20


def fair_quota(counts: np.ndarray, total: int) -> int:
    """The most rows that any one class may keep, if all together are to keep about `total`."""
    ordered = np.sort(counts).astype(np.int64)
    smaller_classes = np.cumsum(ordered) - ordered
    quotas = (total - smaller_classes) // np.arange(len(ordered), 0, -1)
    binding = quotas[quotas < ordered]
    return max(1, int(binding[0])) if len(binding) else total


def fair_sample(classes: np.ndarray, total: int, rng: np.random.Generator) -> np.ndarray:
    """Positions of about `total` rows, taken from the commonest classes' surplus only."""
    return _fair(rng.random(len(classes)), classes, total)


def proportional_sample(classes: np.ndarray, total: int, rng: np.random.Generator) -> np.ndarray:
    """Positions of `total` rows, of which at most a tenth are reserved for rare classes."""
    return _proportional(rng.random(len(classes)), classes, total)


def _fair(lots: np.ndarray, classes: np.ndarray, total: int) -> np.ndarray:
    quota = fair_quota(np.unique(classes, return_counts=True)[1], total)
    return np.flatnonzero(_place_in_class(lots, classes) < quota)


def _proportional(lots: np.ndarray, classes: np.ndarray, total: int) -> np.ndarray:
    reserved = min(_RARE_CLASS_ROWS, total // (10 * max(len(np.unique(classes)), 1)))
    return np.sort(np.lexsort([lots, _place_in_class(lots, classes) >= reserved])[:total])


def _place_in_class(lots: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """For each row, how many rows of its class have a lower lot."""
    order = np.lexsort([lots, classes])
    places = np.empty(len(lots), int)
    places[order] = np.arange(len(lots)) - np.searchsorted(classes[order], classes[order])
    return places


@dataclass(frozen=True)
class Sample:
    batch: Batch
    rows_read: int
    label_counts: dict[str, int]
    """Rows read of each label."""


def bounded_sample(batches: Iterable[Batch], seed: int, total: int | None = None) -> Sample:
    """A sample of a stream, in its order. It does not depend on how the stream is cut.

    With a `total` it is proportional. Without, it is what training holds: a uniform sample of
    the normal rows and a fair one of the attacks.
    """
    rng = np.random.default_rng(seed)
    held: list[Batch] = []
    lots = np.zeros(0)
    counts: Counter[str] = Counter()
    rows_read = 0
    for batch in batches:
        held.append(batch)
        lots = np.append(lots, rng.random(len(batch)))
        rows_read += len(batch)
        if batch.labels is not None:
            counts.update(dict(batch.labels.drop_nulls().value_counts().iter_rows()))
        if len(lots) > (4 * total if total else 2 * (MAX_NORMAL_ROWS + MAX_ATTACK_ROWS)):
            joined = Batch.concat(held)
            # Twice the total holds every row that can still stay, whatever classes come later.
            kept = _kept(joined, lots, total and 2 * total)
            held, lots = [_detached_rows(joined.take(kept))], lots[kept]
    if not held:
        raise InputError("the input has no rows to learn from")
    joined = Batch.concat(held)
    by_count = dict(sorted(counts.items(), key=lambda c: (-c[1], c[0])))
    return Sample(joined.take(_kept(joined, lots, total)), rows_read, by_count)


def _kept(batch: Batch, lots: np.ndarray, total: int | None) -> np.ndarray:
    absent = pl.Series(dtype=pl.String).clear(len(batch))
    labels = (absent if batch.labels is None else batch.labels).rank("dense").fill_null(0)
    if total:
        return _proportional(lots, labels.to_numpy(), total)
    families = absent if batch.families is None else batch.families
    is_attack = (families != NORMAL).fill_null(False).to_numpy()
    attacks, others = np.flatnonzero(is_attack), np.flatnonzero(~is_attack)
    places = _place_in_class(lots[others], families.is_null().to_numpy()[others])
    fair = _fair(lots[attacks], labels.to_numpy()[attacks], MAX_ATTACK_ROWS)
    return np.union1d(others[places < MAX_NORMAL_ROWS], attacks[fair])


def _detached_rows(batch: Batch) -> Batch:
    def column(texts: pl.Series | None) -> pl.Series | None:
        return None if texts is None else detached(texts.to_frame()).to_series()

    return replace(
        batch,
        features=detached(batch.features),
        labels=column(batch.labels),
        families=column(batch.families),
        context=None if batch.context is None else detached(batch.context),
    )
