"""Grouping rows in NumPy, which is several times as quick as Polars where most groups are tiny."""

import numpy as np
import polars as pl

_PLACES = 1 << 32


class Groups:
    """The groups of equal keys, numbered in order of their first row."""

    def __init__(self, keys: pl.Series) -> None:
        """The keys are numbers, and none is null."""
        order = keys.arg_sort().to_numpy().astype(np.intp)
        ordered = keys.to_numpy()[order]
        begins = np.ones(len(order), bool)
        begins[1:] = ordered[1:] != ordered[:-1]
        leaders, leads = order[begins], np.zeros(len(order), bool)
        leads[leaders] = True
        self.of_row = np.empty(len(order), np.intp)
        self.of_row[order] = (leads.cumsum() - 1)[leaders][begins.cumsum() - 1]
        self.firsts = np.flatnonzero(leads)
        """A row of each group."""
        self._others = np.flatnonzero(~leads)
        self._of_others = self.of_row[self._others]

    def __len__(self) -> int:
        return len(self.firsts)

    def reduce(self, function: np.ufunc, values: np.ndarray) -> np.ndarray:
        """For each group, such as its sum with `np.add`."""
        reduced = values[self.firsts]
        function.at(reduced, self._of_others, values[self._others])
        return reduced


def stable_order(numbers: np.ndarray) -> np.ndarray:
    """As a stable `argsort` of numbers below 2**31, by the far quicker sort of plain values."""
    return np.sort(numbers.astype(np.int64) * _PLACES + np.arange(len(numbers))) & (_PLACES - 1)
