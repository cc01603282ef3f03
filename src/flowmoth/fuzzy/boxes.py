"""Finding a short crisp premise, a box, whose rows have the largest summed gain.

Values are binned first. A number's odd bins hold rows that equal a round edge and its even bins
those between two edges, so that a span which starts and ends on an edge means just what it says.
"""

from dataclasses import dataclass

import numpy as np

from flowmoth.core.jit import kernel
from flowmoth.fuzzy.inputs import CategoryInput, Input, NumberInput
from flowmoth.fuzzy.packing import significant
from flowmoth.fuzzy.rules import DEFAULT_OTHERWISE, Bound, Condition, OneOf

N_BINS = 128
MISSING, UNLISTED = N_BINS - 1, N_BINS - 2
"""The bin of a missing value, and that of a category which a rule cannot name."""
MOST_NAMED = 4
"""A condition names at most this many categories."""
_QUANTILES, _COMMONEST = 24, 12
_REFINING_SWEEPS = 2

Box = dict[int, np.ndarray]
"""For each input that it tests, the bins that pass: bool (N_BINS,)."""


@dataclass(frozen=True)
class Binning:
    """One input's bins. A category's bin is its place in `categories`."""

    spec: Input
    edges: np.ndarray

    @staticmethod
    def fit(spec: Input, values: np.ndarray) -> "Binning":
        distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
        if isinstance(spec, CategoryInput) or not len(distinct):
            return Binning(spec, np.zeros(0))
        steps = np.linspace(0, 1, _QUANTILES)
        by_row = distinct[np.searchsorted(np.cumsum(counts), steps * counts.sum())]
        by_value = np.quantile(distinct, steps, method="nearest")
        rounded = [significant(value, 2) for value in (*by_row, *by_value, *distinct[1:2])]
        # A value that many rows share, such as a port or the size of a probe, is an edge as it is.
        common = np.argsort(-counts, kind="stable")[:_COMMONEST]
        return Binning(spec, np.unique([*rounded, *distinct[common[counts[common] > 2]]]))

    def bins(self, values: np.ndarray) -> np.ndarray:
        """The bin of each value from `read_values`."""
        if isinstance(self.spec, CategoryInput):
            places = np.where(values < min(len(self.spec.categories), UNLISTED), values, UNLISTED)
        else:
            places = np.searchsorted(self.edges, values) + np.searchsorted(
                self.edges, values, "right"
            )
        return np.where(np.isnan(values), MISSING, places).astype(np.uint8)

    def conditions(self, passing: np.ndarray, reach: float) -> list[Condition]:
        """The fuzzy form of a test. A bound's degree halves `reach` beyond it on the unit scale."""
        spec = self.spec
        if isinstance(spec, CategoryInput):
            negated = bool(passing[UNLISTED])
            named = np.flatnonzero(passing[:UNLISTED] != negated)
            return [OneOf(spec.name, tuple(spec.categories[at] for at in named), negated)]
        if not passing[:MISSING].any():
            beyond = float(spec.from_unit(2.0))
            return [bound(spec, beyond, True, reach, if_missing=1.0)]
        first, last = np.flatnonzero(passing[:MISSING])[[0, -1]]
        ends = [(end, at_least) for end, at_least in ((first, True), (last, False)) if end % 2]
        if_missing = 0.0
        if spec.fill is None:
            if_missing = 1.0 if passing[MISSING] else DEFAULT_OTHERWISE
        return [
            bound(spec, float(self.edges[end // 2]), at_least, reach, if_missing)
            for end, at_least in ends or [(1, True)]
        ]


def bound(
    spec: NumberInput, value: float, at_least: bool, reach: float, if_missing: float
) -> Bound:
    """A bound whose degree halves `reach` beyond it on the unit scale."""
    half_at = float(spec.from_unit(spec.to_unit(value) + (-reach if at_least else reach)))
    is_beyond = reach > 0 and (half_at < value if at_least else half_at > value)
    return Bound(spec.name, value, at_least, half_at if is_beyond else None, if_missing)


def rows_inside(box: Box, bins: np.ndarray) -> np.ndarray:
    """Positions of the rows of `bins` (inputs, rows) that pass every test."""
    inside = np.ones(bins.shape[1], bool)
    for place, passing in box.items():
        inside &= passing.take(bins[place])
    return np.flatnonzero(inside)


def best_box(
    bins: np.ndarray, categorical: np.ndarray, gains: np.ndarray, most_inputs: int, cost: float
) -> Box:
    """A box on at most `most_inputs` inputs, in each of which a bound or a name earns `cost`.

    `bins` is uint8 (inputs, rows) from `Binning.bins`, and `gains` float64 (rows,).
    """
    if bins.shape != (len(categorical), len(gains)):
        raise ValueError("the bins are not those of these inputs and gains")
    places, passing = np.full(most_inputs, -1), np.ones((most_inputs, N_BINS), bool)
    _search(np.ascontiguousarray(bins), categorical, gains, float(cost), places, passing)
    return {int(place): test for place, test in zip(places, passing, strict=True) if place >= 0}


@kernel()
def _search(
    bins: np.ndarray,
    categorical: np.ndarray,
    gains: np.ndarray,
    cost: float,
    places: np.ndarray,
    passing: np.ndarray,
) -> None:
    """Fill the slots one by one, then replace each test by the best one given the others."""
    slots = len(places)
    rows, weighed = np.empty(len(gains), np.uint32), np.empty(len(gains))
    for turn in range(slots * (1 + _REFINING_SWEEPS)):
        slot = turn % slots
        places[slot] = -1
        size = _gather(bins, places, passing, rows)
        wanted = unwanted = 0.0
        for at in range(size):
            wanted += max(gains[rows[at]], 0.0)
            unwanted -= min(gains[rows[at]], 0.0)
        # While the box is mostly wrong, the best single test would be one that empties it, so
        # early tests count the wrong rows as no heavier, together, than the right ones.
        leniency = wanted / unwanted if turn < slots - 1 and wanted < unwanted else 1.0
        for at in range(size):
            gain = gains[rows[at]]
            weighed[at] = gain if gain > 0 else leniency * gain
        best = wanted - leniency * unwanted
        _best_test(bins, categorical, rows[:size], weighed, cost, best, slot, places, passing)


@kernel()
def _gather(bins: np.ndarray, places: np.ndarray, passing: np.ndarray, rows: np.ndarray) -> int:
    size = len(rows)
    for at in range(size):
        rows[at] = at
    for slot in range(len(places)):
        if places[slot] >= 0:
            column, test, kept = bins[places[slot]], passing[slot], 0
            for at in range(size):
                rows[kept] = rows[at]
                kept += test[column[rows[at]] & MISSING]
            size = kept
    return size


@kernel()
def _best_test(
    bins: np.ndarray,
    categorical: np.ndarray,
    rows: np.ndarray,
    gains: np.ndarray,
    cost: float,
    best: float,
    slot: int,
    places: np.ndarray,
    passing: np.ndarray,
) -> None:
    # Most rows share a bin, and four sums apart do not wait for each other.
    lanes, sums, test = np.empty((4, N_BINS)), np.empty(N_BINS), np.empty(N_BINS, np.bool_)
    for place in range(len(bins)):
        taken = False
        for other in range(len(places)):
            taken |= places[other] == place
        if taken:
            continue
        lanes.fill(0.0)
        column = bins[place]
        for at in range(len(rows)):
            lanes[at & 3, column[rows[at]] & MISSING] += gains[at]
        for at in range(N_BINS):
            sums[at] = lanes[0, at] + lanes[1, at] + lanes[2, at] + lanes[3, at]
        value = (
            _best_names(sums, cost, test) if categorical[place] else _best_span(sums, cost, test)
        )
        if value > best:
            best, places[slot] = value, place
            for at in range(N_BINS):
                passing[slot, at] = test[at]


@kernel()
def _best_span(sums: np.ndarray, cost: float, test: np.ndarray) -> float:
    """Kadane's largest sum, over spans whose ends are edges or open."""
    # The empty span is for a test that only missing values pass.
    best, first, last, start = 0.0 if sums[MISSING] > 0 else -np.inf, 1, 0, 0
    running = 0.0
    for at in range(MISSING):
        if at % 2 and running < -cost / 2:
            running, start = -cost / 2, at
        running += sums[at]
        value = running - cost / 2 if at % 2 else running if at == UNLISTED else -np.inf
        if value > best:
            best, first, last = value, start, at
    for at in range(MISSING):
        test[at] = first <= at <= last
    test[MISSING] = sums[MISSING] > 0
    return best + max(sums[MISSING], 0.0) - cost / 2


@kernel()
def _best_names(sums: np.ndarray, cost: float, test: np.ndarray) -> float:
    """The better of the best few categories, and all but the worst few."""
    kept = _mark_largest(sums, 1.0, cost / 2, test)
    spared = _mark_largest(sums, -1.0, cost / 2, test)
    for at in range(MISSING):
        spared += sums[at]
        test[at] = not test[at]
    if kept >= spared:
        _mark_largest(sums, 1.0, cost / 2, test)
    return max(kept, spared) - cost / 2


@kernel()
def _mark_largest(sums: np.ndarray, sign: float, cost: float, marks: np.ndarray) -> float:
    marks.fill(False)
    total = 0.0
    for count in range(MOST_NAMED):
        best, largest = -1, cost
        for at in range(UNLISTED):
            if not marks[at] and sign * sums[at] > largest:
                best, largest = at, sign * sums[at]
        if best < 0:
            return total if count else -np.inf
        marks[best] = True
        total += largest - cost
    return total
