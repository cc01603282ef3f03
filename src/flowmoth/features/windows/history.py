"""The recent past of a stream, and the counts that can be asked of it."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import wraps
from typing import Any, Protocol, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike

from flowmoth.features.windows import kernels
from flowmoth.features.windows.storage import GroupTable, Tape

Method = TypeVar("Method", bound=Callable[..., Any])
_BEAT_COLUMNS = ("ts", "size", "from_port")


class Counts(Protocol):
    """What a feature can ask of a window. An answer has a number for each new row, which is
    counted among the rows of its group."""

    def rows(self, group: str) -> np.ndarray: ...

    def total(self, value: str, group: str) -> np.ndarray: ...

    def distinct(self, part: str, group: str, flag: str | None = None) -> np.ndarray:
        """How many groups of the finer `part` the rows form; with a flag, the flagged rows."""
        ...

    def rhythm(self, name: str, group: str) -> np.ndarray:
        """One of `RHYTHM_SUMS`."""
        ...

    def timers(self, part: str, group: str) -> np.ndarray:
        """How many groups of the finer `part` run on a timer."""
        ...

    def seconds_held(self) -> np.ndarray:
        """The age of the oldest row in the window, of any group."""
        ...


class Survey:
    """Stands in for a window, to learn which columns some counts read."""

    def __init__(self) -> None:
        self.columns: set[str] = set()

    def rows(self, group: str) -> np.ndarray:
        return self._read(group)

    def total(self, value: str, group: str) -> np.ndarray:
        return self._read(value, group)

    def distinct(self, part: str, group: str, flag: str | None = None) -> np.ndarray:
        return self._read(part, group, flag or group)

    def rhythm(self, name: str, group: str) -> np.ndarray:
        return self._read(group, *_BEAT_COLUMNS)

    def timers(self, part: str, group: str) -> np.ndarray:
        return self._read(part, group, *_BEAT_COLUMNS)

    def seconds_held(self) -> np.ndarray:
        return self._read()

    def _read(self, *columns: str) -> np.ndarray:
        self.columns.update(columns)
        return np.ones(0)


def _once_a_step(method: Method) -> Method:
    """A count moves its running totals on, so features that share it must share one answer."""

    @wraps(method)
    def remembered(window: "Window", *arguments: Hashable) -> Any:
        key = (method.__name__, *arguments)
        if key not in window.answers:
            window.answers[key] = method(window, *arguments)
        return window.answers[key]

    return cast(Method, remembered)


@dataclass(frozen=True)
class _Grouping:
    slots: np.ndarray
    sizes: np.ndarray
    opens: np.ndarray
    closes: np.ndarray


class Window:
    """The rows of the last `seconds`, up to `most_rows`, with the methods of `Counts`.

    Call `step` with new rows, then ask for counts. Only what they need is stored, so every step
    must ask for the same ones.
    """

    def __init__(self, seconds: float, most_rows: int) -> None:
        self.seconds, self.most_rows = seconds, most_rows
        self.answers: dict[Hashable, Any] = {}
        self._tapes: dict[Hashable, Tape] = {}
        self._tables: defaultdict[str, GroupTable] = defaultdict(GroupTable)
        self._starts = np.zeros(1, np.int64)
        self._origin = 0

    def step(self, times: np.ndarray, columns: Mapping[str, np.ndarray]) -> int:
        """Add rows with rising times. Returns how many rows left early, for lack of room.

        A column is a grouping's 64-bit hash, a flag (int8) or an unsigned amount.
        """
        self.answers, self._columns = {}, columns
        self._left, self._new = int(self._starts[-1]), len(times)
        self._origin += self._left
        held = self._times = self._record("times", times)
        places = np.arange(len(held) - len(times), len(held))
        in_time = np.minimum(np.searchsorted(held, times - self.seconds, "right"), places)
        starts = self._starts = np.maximum(in_time, places + 1 - self.most_rows)
        return int(np.count_nonzero(starts > np.maximum(in_time, np.append(0, starts[:-1]))))

    @property
    def nbytes(self) -> int:
        """The memory reserved. Part of it is never touched."""
        tapes = sum(tape.nbytes for tape in self._tapes.values())
        return tapes + sum(table.nbytes for table in self._tables.values())

    def rows(self, group: str) -> np.ndarray:
        return self._grouping(group).sizes

    def total(self, value: str, group: str) -> np.ndarray:
        return self._sum(group, Window._terms, value)

    def distinct(self, part: str, group: str, flag: str | None = None) -> np.ndarray:
        return self._sum(group, Window._ends, part, flag)

    def rhythm(self, name: str, group: str) -> np.ndarray:
        return self._rhythm(group)[0][kernels.RHYTHM_SUMS.index(name)]

    def timers(self, part: str, group: str) -> np.ndarray:
        return self._sum(group, Window._timer_changes, part)

    def seconds_held(self) -> np.ndarray:
        return self._times[-self._new :] - self._times[self._starts]

    @_once_a_step
    def _sum(self, group: str, terms: Callable[..., Any], *subject: Hashable) -> np.ndarray:
        """Sum by group what `terms` says that new rows add and leaving rows take away."""
        slots, (entering, leaving) = self._grouping(group).slots, terms(self, *subject)
        dtype = np.int32 if entering.dtype == np.int8 else np.uint64
        totals = self._tables[group].totals((terms.__name__, *subject), dtype)
        out = np.empty(self._new)
        kernels.slide_sum(slots, entering, leaving, self._starts, totals, out)
        return out

    @_once_a_step
    def _terms(self, value: str) -> tuple[np.ndarray, np.ndarray]:
        held = self._record(value, self._columns[value])
        return held[-self._new :], held

    @_once_a_step
    def _ends(self, group: str, flag: str | None) -> tuple[np.ndarray, np.ndarray]:
        grouping = self._grouping(group)
        if flag is None:
            return grouping.opens, grouping.closes
        ends = np.zeros_like(grouping.opens), np.zeros_like(grouping.closes)
        flagged = self._tables[group].totals(flag, np.int32)
        kernels.mark_ends(grouping.slots, self._terms(flag)[1], self._starts, flagged, *ends)
        return ends

    def _timer_changes(self, group: str) -> tuple[np.ndarray, np.ndarray]:
        return self._rhythm(group)[1]

    @_once_a_step
    def _rhythm(self, group: str) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
        grouping = self._grouping(group)
        timers = np.empty_like(grouping.opens), np.empty_like(grouping.closes)
        sums = np.empty((len(kernels.RHYTHM_SUMS), self._new))
        kernels.slide_rhythm(
            grouping.slots,
            self._advance(("beats", group), kernels.BEAT),
            (*(self._columns[name] for name in _BEAT_COLUMNS), grouping.opens),
            self._origin,
            self._starts,
            self._tables[group].totals("rhythms", kernels.RHYTHM),
            timers,
            sums,
        )
        return sums, timers

    @_once_a_step
    def _grouping(self, name: str) -> _Grouping:
        slots = self._advance(name, np.uint32)
        sizes, closes = self._tables[name].assign(self._columns[name], self._starts, slots)
        return _Grouping(slots, sizes, (sizes == 1).view(np.int8), closes)

    def _record(self, name: str, column: np.ndarray) -> np.ndarray:
        held = self._advance(name, column.dtype)
        held[-self._new :] = column
        return held

    def _advance(self, name: Hashable, dtype: DTypeLike) -> np.ndarray:
        if name not in self._tapes:
            self._tapes[name] = Tape(dtype)
        return self._tapes[name].advance(self._left, self._new)
