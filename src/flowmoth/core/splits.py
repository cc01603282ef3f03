"""Splits that keep copies of a row, and connections close in time, on one side."""

import hashlib
from collections.abc import Sequence

import numpy as np
import polars as pl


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


def split_rows(
    groups: np.ndarray, strata: np.ndarray | None, shares: Sequence[float], seed: int
) -> list[np.ndarray]:
    """Positions of the rows in each part, with each stratum's groups dealt out by `shares`.

    A group stays whole. The first part gets at least one group of every stratum.
    """
    _, first_rows, group_of_row = np.unique(groups, return_index=True, return_inverse=True)
    stratum_of_group = np.zeros(len(first_rows)) if strata is None else strata[first_rows]
    edges = np.cumsum(shares)[:-1] / np.sum(shares)
    order = np.random.default_rng(seed).permutation(len(first_rows))
    stratum_in_order = np.unique(stratum_of_group, return_inverse=True)[1][order]
    part_of_group = np.zeros(len(first_rows), int)
    for stratum in np.unique(stratum_in_order):
        members = order[stratum_in_order == stratum]
        progress = np.arange(len(members)) / len(members)
        part_of_group[members] = np.searchsorted(edges, progress, side="right")
    part_of_row = part_of_group[group_of_row]
    return [np.flatnonzero(part_of_row == part) for part in range(len(shares))]


def time_blocks(
    times: np.ndarray, shares: Sequence[float], gap: float, rounds: int = 1
) -> list[np.ndarray]:
    """Positions of the rows in each part, as blocks of time that hold about `shares` of the rows.

    The parts take turns `rounds` times. Rows within `gap` seconds after a cut belong to no part,
    though a gap never takes more than the first quarter of its block's rows.
    """
    order = np.argsort(times, kind="stable")
    ordered = times[order]
    turns = np.tile(np.asarray(shares, float), rounds)
    ends = np.round(np.cumsum(turns) / turns.sum() * len(order)).astype(int)
    parts: list[list[np.ndarray]] = [[] for _ in shares]
    for turn, (start, end) in enumerate(zip([0, *ends[:-1]], ends, strict=True)):
        if start:
            after_gap = np.searchsorted(ordered, ordered[start - 1] + gap, side="right")
            start = min(after_gap, start + (end - start) // 4)
        parts[turn % len(shares)].append(order[start:end])
    return [np.sort(np.concatenate(blocks)) for blocks in parts]


def fair_quota(counts: np.ndarray, total: int) -> int:
    """The most rows that any one class may keep, if all together are to keep about `total`."""
    ordered = np.sort(counts).astype(np.int64)
    smaller_classes = np.cumsum(ordered) - ordered
    quotas = (total - smaller_classes) // np.arange(len(ordered), 0, -1)
    binding = quotas[quotas < ordered]
    return max(1, int(binding[0])) if len(binding) else total


def fair_sample(classes: np.ndarray, total: int, rng: np.random.Generator) -> np.ndarray:
    """Positions of about `total` rows, taken from the commonest classes' surplus only."""
    names, counts = np.unique(classes, return_counts=True)
    quota = fair_quota(counts, total)
    order = rng.permutation(len(classes))
    kept = [order[classes[order] == name][:quota] for name in names]
    return np.sort(np.concatenate([order[:0], *kept]))
