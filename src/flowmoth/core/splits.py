"""The fold dealer: splits that keep copies, groups and rows close in time on one side."""

import hashlib
import heapq
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from flowmoth.core.schema import GROUP, NO_TIME, NORMAL, TIME, Batch, ReadOptions
from flowmoth.errors import InputError

Fold = tuple[np.ndarray, np.ndarray]
"""Positions of the rows that train and of the rows that are held out."""

_BLOCKS_PER_PART = 4
_MINUTE = 60.0
_FEWEST_RECURRING, _RECURRING_SHARE, _LEAST_SPAN = 20, 0.1, 0.2


def row_fingerprints(features: pl.DataFrame) -> np.ndarray:
    """A 64-bit hash of each row's values.

    Models store these, so they cannot come from Polars, whose hashes change between releases.
    """
    fingerprints = np.zeros(features.height, np.uint64)
    for column in features.iter_columns():
        mixed = (fingerprints ^ _value_bits(column)) + np.uint64(0x9E3779B97F4A7C15)
        # The SplitMix64 finaliser.
        mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        fingerprints = mixed ^ (mixed >> np.uint64(31))
    return fingerprints


def _value_bits(column: pl.Series) -> np.ndarray:
    if column.dtype == pl.String:
        texts = column.fill_null("")
        digests = {
            text: int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())
            for text in texts.unique()
        }
        return texts.replace_strict(digests, default=0, return_dtype=pl.UInt64).to_numpy()
    numbers = column.cast(pl.Float64).to_numpy()
    # One bit pattern for every NaN, and for both zeros.
    return np.where(np.isnan(numbers), np.nan, numbers + 0.0).view(np.uint64)


def duplicate_groups(features: pl.DataFrame) -> np.ndarray:
    """A number for each row, from 0, that equal rows share. It does not depend on row order."""
    return np.unique(row_fingerprints(features), return_inverse=True)[1]


@dataclass(frozen=True)
class Ties:
    """What ties rows together, so that a split must not part them."""

    groups: np.ndarray | None = None
    """Rows that share a value stay on one side."""
    times: np.ndarray | None = None
    """Seconds, or NaN. Parts are then made of blocks of time. A group goes with its mean time."""

    @staticmethod
    def of(batch: Batch) -> "Ties":
        """The groups and times in a batch's context. A table's groups are otherwise its copies."""
        context = pl.DataFrame() if batch.context is None else batch.context
        groups = times = None
        if GROUP in context:
            groups = context[GROUP].rank("dense").fill_null(0).to_numpy()
        elif batch.spec.kind == "table" or batch.context is None:
            groups = duplicate_groups(batch.features)
        if TIME in context:
            times = context[TIME].to_numpy()
        elif "ts" in context and groups is None:
            times = (context["ts"] + context["duration"].fill_null(0)).to_numpy()
        return Ties(groups, times)

    def take(self, rows: np.ndarray) -> "Ties":
        return Ties(*(None if part is None else part[rows] for part in (self.groups, self.times)))


_NO_TIES = Ties()


def recurring(copies: Ties, is_normal: np.ndarray, false_alarm_rate: float) -> np.ndarray:
    """Which normal rows will come again. The groups of `copies` are those of equal rows.

    They have enough copies to use up much of the rate of false alarms. Where there are times, the
    copies must also be spread over them, since one burst may never return.
    """
    rows = pl.DataFrame({GROUP: copies.groups, NORMAL: is_normal})
    many = max(_FEWEST_RECURRING, _RECURRING_SHARE * false_alarm_rate * is_normal.sum())
    recurs = pl.len() >= many
    if copies.times is not None:
        rows = rows.with_columns(pl.Series(TIME, copies.times).fill_nan(None).rank("min"))
        span = (pl.col(TIME).max() - pl.col(TIME).min()) / max(rows[TIME].count(), 1)
        recurs &= (span >= _LEAST_SPAN).fill_null(True)
    return is_normal & rows.select(recurs.over(GROUP, NORMAL)).to_series().to_numpy()


def with_ties(batch: Batch, options: ReadOptions) -> Batch:
    """Apply `group` and `time` to traffic or a caller's Batch. Table readers do it themselves."""
    for role, name in ((GROUP, options.group), (TIME, options.time)):
        context = pl.DataFrame() if batch.context is None else batch.context
        if name == NO_TIME and role == TIME:
            if "ts" in context and GROUP not in context:
                raise InputError("traffic is split by time or by --group: its windows overlap")
            context = context.drop(TIME, strict=False)
            batch = replace(batch, context=context if context.width else None)
        elif name is None or (role in context and name not in batch.features):
            continue
        elif name in context or name in batch.features:
            column = batch.features[name] if name in batch.features else context[name]
            if role == TIME and not column.dtype.is_numeric():
                raise InputError(f"--time {name!r} holds no times")
            column = column.cast(pl.Float64 if role == TIME else pl.String).alias(role)
            spec = batch.spec.keep(set(batch.spec.names) - {name})
            context = context.with_columns(column) if context.width else column.to_frame()
            batch = replace(batch, spec=spec, features=batch.features[spec.names], context=context)
        else:
            names = ", ".join(context.columns or batch.spec.names)
            raise InputError(f"--{role} {name!r} matches no column; choose from {names}")
    return batch


def split_rows(
    classes: np.ndarray,
    shares: Sequence[float],
    seed: int | np.random.Generator,
    ties: Ties = _NO_TIES,
    gap: float = 0.0,
) -> list[np.ndarray]:
    """Positions of the rows in each part, with each class as near to `shares` as the ties allow.

    Rows within `gap` seconds after a cut in time belong to no part, though a gap never takes more
    than a quarter of a block's rows.
    """
    if not len(classes):
        return [np.zeros(0, int) for _ in shares]
    codes = _numbered(classes)
    units = np.arange(len(codes)) if ties.groups is None else _numbered(ties.groups)
    if ties.times is not None:
        units = _time_blocks(ties.times, units, codes, round(sum(shares) / min(shares)))
    parts = _deal(units, codes, shares, np.random.default_rng(seed))
    if gap and ties.times is not None:
        _clear_gaps(parts, ties.times, gap)
    return [np.flatnonzero(parts == part) for part in range(len(shares))]


def deal_folds(
    classes: np.ndarray, n_folds: int, seed: int | np.random.Generator, ties: Ties = _NO_TIES
) -> list[Fold]:
    """Cross-validation folds. There are fewer if the ties leave too few groups or blocks."""
    rows = np.arange(len(classes))
    parts = split_rows(classes, [1] * n_folds, seed, ties)
    return [(np.delete(rows, part), part) for part in parts if 0 < len(part) < len(rows)]


def split_forward(times: np.ndarray, later_share: float) -> tuple[np.ndarray, np.ndarray]:
    """Which rows are earlier and which later. Equal times share a side, and NaN is on neither."""
    moments, counts = np.unique(times[np.isfinite(times)], return_counts=True)
    if len(moments) < 2:
        raise InputError("the rows have fewer than two different times, so none are later")
    earlier_share = np.cumsum(counts[:-1]) / counts.sum()
    last_earlier = moments[np.abs(earlier_share - (1 - later_share)).argmin()]
    return times <= last_earlier, times > last_earlier


def _numbered(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1]


def _time_blocks(
    times: np.ndarray, groups: np.ndarray, classes: np.ndarray, fewest: int
) -> np.ndarray:
    """A block for each row. Cuts run through all classes, and fall between whole minutes.

    Each class asks for cuts of its own, or a brief attack would lie in one block, and be either
    never learnt or never tested. A group without a time is a block by itself.
    """
    timed = np.isfinite(times)
    if not timed.any():
        return groups
    n_blocks = _BLOCKS_PER_PART * fewest
    with np.errstate(invalid="ignore"):
        means = np.bincount(groups, np.where(timed, times, 0)) / np.bincount(groups, timed)
    means = means[groups]
    tick = min(_MINUTE, np.ptp(times[timed]) / (10 * n_blocks)) or 1.0
    for stamps in (np.floor(means / tick), means):  # A few short bursts have too few minutes.
        cuts = []
        for code in np.unique(classes[timed]):
            own = np.sort(stamps[timed & (classes == code)])
            count = max(fewest, n_blocks * len(own) // len(stamps))
            cuts.append(own[np.arange(1, count) * len(own) // count])
        blocks = np.searchsorted(np.unique(np.concatenate(cuts)), stamps, side="right")
        if len(np.unique(blocks[timed])) >= fewest:
            break
    return _numbered(np.where(np.isfinite(means), blocks, -1 - groups))


def _deal(
    units: np.ndarray, classes: np.ndarray, shares: Sequence[float], rng: np.random.Generator
) -> np.ndarray:
    """A part for each row. Rare classes and large units go first, to the part furthest behind."""
    part_of_unit = np.full(units.max() + 1, -1)
    unit_rows = np.bincount(units)
    totals = [0] * len(shares)
    for code in np.argsort(np.bincount(classes), kind="stable"):
        own = units[classes == code]
        held = np.bincount(part_of_unit[own] + 1, minlength=len(shares) + 1)[1:].tolist()
        waiting, sizes = np.unique(own[part_of_unit[own] < 0], return_counts=True)
        order = np.lexsort([rng.random(len(sizes)), -sizes])
        half = sizes.sum() / max(2 * len(sizes), 1)
        queue = sorted(((held[p] + half) / s, totals[p] / s, p) for p, s in enumerate(shares))
        dealt = []
        for size, rows in np.stack([sizes, unit_rows[waiting]], 1)[order].tolist():
            part = queue[0][-1]
            held[part] += size
            totals[part] += rows
            share = shares[part]
            heapq.heapreplace(queue, ((held[part] + half) / share, totals[part] / share, part))
            dealt.append(part)
        part_of_unit[waiting[order]] = dealt
    return part_of_unit[units]


def _clear_gaps(parts: np.ndarray, times: np.ndarray, gap: float) -> None:
    order = np.argsort(times, kind="stable")[: np.isfinite(times).sum()]
    ordered = times[order]
    starts = np.flatnonzero(np.diff(parts[order])) + 1
    for start, end in zip(starts, [*starts[1:], len(order)], strict=False):
        after_gap = np.searchsorted(ordered, ordered[start - 1] + gap, side="right")
        parts[order[start : min(after_gap, start + (end - start) // 4)]] = -1
