"""The geometry of charts, in percent of their box, so that they fit any width and either theme."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from flowmoth.report.wording import moment

Tick = tuple[float, str]
Point = tuple[float, float]

_MOST_STEPS = 5
_MINUTE, _HOUR, _DAY = 60, 3600, 86400
_TIME_STEPS = (
    *(1, 2, 5, 10, 15, 30),
    *(_MINUTE * count for count in (1, 2, 5, 10, 15, 30)),
    *(_HOUR * count for count in (1, 2, 3, 6, 12)),
)


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    marks: Sequence[Tick]
    """Values, each with its label."""
    log: bool = False

    def place(self, value: float) -> float:
        """From 0 to 100. A value beyond the axis stands at its end."""
        warp = math.log if self.log else float
        low, high = warp(self.low), warp(self.high)
        return round(100 * (warp(min(max(value, self.low), self.high)) - low) / (high - low), 2)

    @property
    def ticks(self) -> list[Tick]:
        return [(self.place(value), label) for value, label in self.marks]


@dataclass(frozen=True)
class Line:
    points: Sequence[Point]
    label: str = ""
    """Lines of one label share a colour and an entry in the legend."""


@dataclass(frozen=True)
class Chart:
    """Drawn by the `chart` macro."""

    x: Axis
    y: Axis
    lines: Sequence[Line]
    marker: tuple[float, float, str] | None = None
    """A point to ring, and its entry in the legend."""
    filled: bool = False

    @property
    def labels(self) -> list[str]:
        return list(dict.fromkeys(line.label for line in self.lines))

    def path(self, line: Line) -> str:
        return " ".join(f"{self.x.place(x):g},{100 - self.y.place(y):g}" for x, y in line.points)


def linear_axis(
    title: str,
    values: Iterable[float],
    label: Callable[[float], str] = lambda value: f"{value:,.12g}",
    least_step: float = 0,
) -> Axis:
    """An axis that holds the values and ends on round ones."""
    finite = [value for value in values if math.isfinite(value)] or [0]
    low, high = min(finite), max(finite)
    step = max(_round_step((high - low or abs(high) or 1) / _MOST_STEPS), least_step)
    first = math.floor(low / step + 1e-9)
    last = max(math.ceil(high / step - 1e-9), first + 1)
    marks = [(count * step, label(count * step)) for count in range(first, last + 1)]
    return Axis(title, first * step, last * step, marks)


def time_axis(start: float, end: float) -> Axis:
    """Seconds since 1970, marked at round times in UTC."""
    margin = max(0.03 * (end - start), 1)
    start, end = start - margin, end + margin
    wanted = (end - start) / _MOST_STEPS
    step = next((s for s in _TIME_STEPS if s >= wanted), _DAY * math.ceil(wanted / _DAY))
    form = "%H:%M:%S" if step < _MINUTE else "%H:%M" if step < _DAY else "%d %b"
    times = range(math.ceil(start / step) * step, math.floor(end) + 1, step)
    marks = [(time, moment(time).strftime(form)) for time in times]
    return Axis("UTC", start, end, marks)


def dated_ticks(axis: Axis) -> list[tuple[float, str, str]]:
    """A time axis's ticks, with the date (under days, the year) first and wherever it changes."""
    ticks, last = [], ""
    for time, label in axis.marks:
        date = moment(time).strftime("%Y-%m-%d" if ":" in label else "%Y")
        ticks.append((axis.place(time), label, "" if date == last else date))
        last = date
    return ticks


def convergence_chart(curves: Sequence[Sequence[float]], loss: str = "Best loss so far") -> Chart:
    """One line for each run of a search."""
    lines = [
        Line([(step, value) for step, value in enumerate(curve, 1) if math.isfinite(value)])
        for curve in curves
    ]
    return Chart(
        linear_axis("Generation", [0, *map(len, curves)], least_step=1),
        linear_axis(loss, (value for curve in curves for value in curve)),
        lines,
    )


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least * (1 - 1e-9))
