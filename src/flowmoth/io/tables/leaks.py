"""Columns of an unknown table that would let a model cheat, judged from a sample of its rows."""

import re

import numpy as np
import polars as pl

from flowmoth.io.tables.columns import LABEL_NAMES, label_name
from flowmoth.io.tables.published import ADDRESS, IDENTIFIER, SECOND_LABEL, SOURCE_PORT, TIME
from flowmoth.io.tables.table import numbered

MAX_CATEGORIES = 10_000

ROW_NUMBER = "row numbers"
_MIN_ROWS = 8  # with fewer, a pattern is as likely chance
_WIDEST_ROW_STEP = 5  # row numbers keep their gaps when rows are filtered out
_END = "(src|source|dst|dest|destination|orig|resp|client|server|local|remote)"
_ADDRESS = "((ip|mac)( ?addr(ess)?)?|addr(ess)?)"
_BY_NAME = {
    r"unnamed: \d+|index|idx|row|row ?(num|number|no)|no\.?|#|index level \d+": ROW_NUMBER,
    r"((flow|row|record|sample|session|event|conn|connection) ?)?(id|uid|uuid|guid)": IDENTIFIER,
    rf"{_END} ?{_ADDRESS}( (dec|int|num))?|{_ADDRESS} {_END}|[sd]addr|ip addr(ess)?": ADDRESS,
    r"((l4|tcp|udp)[ .]?)?(src|source|orig|client)[ .]?(port|pt)": SOURCE_PORT,
    r"(id[ .])?orig p|sport": SOURCE_PORT,
    r"(id[ .])?(orig|resp) h": ADDRESS,
    r"ts|time ?stamp|date|date ?time|(start|end) ?time|[sl]time|(first|last) ?seen": TIME,
}
_BY_VALUE = {
    r"^(\d{1,3}(\.\d{1,3}){3}([:/]\d+)?|[0-9a-fA-F]{0,4}(:[0-9a-fA-F]{0,4}){3,7})$|::": ADDRESS,
    r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ]\d{2,4}|\d\d?:\d\d)": TIME,
}
_LABEL_WORDS = re.compile(r"\b(label|class|attack|target|(sub)?category|cat|family|type|kind)\b")
_CLOCK_WORDS = re.compile(
    r"t|tm|t ?[0s]|[mun]?s(ecs?)?|seconds?|minutes?|clock|ticks?|epoch|stamp|when|at|start|begin"
    r"|elapsed|uptime|offset|.*time.*"
)
_SHORT_NAME = re.compile(r"(?i)(?![xyz]$)[a-z]{1,3}")
_FEWEST_TICKS = 30
_EPOCH_SECONDS = (9e8, 4e9)  # 1998 to 2096


def by_name(name: str) -> str | None:
    """Why a column of this name is no feature, if it is none."""
    key = label_name(name)
    if key in LABEL_NAMES:
        return SECOND_LABEL
    return next((why for pattern, why in _BY_NAME.items() if re.fullmatch(pattern, key)), None)


def by_text(values: pl.Series) -> str | None:
    """Why a column of text is no feature, if it is none."""
    values = values.drop_nulls()
    for pattern, why in _BY_VALUE.items():
        if values.str.contains(pattern).sum() > 0.8 * len(values):
            return why
    distinct = values.n_unique()
    if distinct > MAX_CATEGORIES:
        return f"text with more than {MAX_CATEGORIES:,} different values"
    return IDENTIFIER if len(values) >= 2 * _MIN_ROWS and distinct > 0.9 * len(values) else None


def by_numbers(run: pl.Series, has_header: bool) -> str | None:
    """Why a column of numbers is no feature, judged from a run of consecutive rows."""
    name, values = run.name, run.drop_nulls().to_numpy()
    if len(values) < _MIN_ROWS or not np.isfinite(values).all():
        return None
    steps = np.diff(values)
    rising = float(np.mean(steps >= 0))
    distinct = len(np.unique(values))
    if _is_clock(name, values, rising, distinct):
        return TIME
    clock = TIME if _ticks(name, values) else None
    if (values != np.round(values)).any() or distinct < 0.9 * len(values):
        return clock
    shuffled = distinct == len(values) == values.max() - values.min() + 1 and values.min() in (0, 1)
    counting = np.mean(steps > 0) > 0.95 and np.median(steps) <= _WIDEST_ROW_STEP
    first_and_unnamed = name == numbered(0)
    # Under a header that names the other columns, this is the index that pandas writes.
    if shuffled or counting or (first_and_unnamed and has_header):
        return ROW_NUMBER
    named_id = re.search(r"(?i:[ _.]id)$|[a-z](ID|Id)$", name)
    return IDENTIFIER if named_id or (first_and_unnamed and rising > 0.7) else clock


def _is_clock(name: str, values: np.ndarray, rising: float, distinct: int) -> bool:
    """Whether the numbers count time since 1970, or since the start of a capture."""
    named = re.search("time|date", name, re.IGNORECASE)
    if named and rising > 0.99 and distinct > len(values) / 2:
        return True
    low, high = _EPOCH_SECONDS
    return (rising > 0.9 or bool(named)) and any(
        low < values.min() / per_second < values.max() / per_second < high
        for per_second in (1, 1e3, 1e6, 1e9)
    )


def _ticks(name: str, values: np.ndarray) -> bool:
    """Whether a column rises as a clock does, under a clock's name or one too short to tell.

    A table may also be sorted by a measurement, but that seldom rises at a steady pace.
    """
    worded = _CLOCK_WORDS.fullmatch(label_name(name))
    steps = np.diff(values)
    if not (worded or _SHORT_NAME.fullmatch(name)) or np.count_nonzero(steps) < _FEWEST_TICKS:
        return False
    forward = np.mean(steps[steps != 0] > 0) > 0.98
    with np.errstate(all="ignore"):
        pace = np.corrcoef(values, np.arange(len(values)))[0, 1]
    return bool(forward or pace > 0.99) if worded else bool(forward and pace > 0.99)


def restating(columns: pl.DataFrame, labels: pl.Series, normal: pl.Series) -> list[str]:
    """The columns that say what the label says: a code for it, a finer form of it, or one-hot.

    A measurement varies within a class, however well it separates the classes.
    """
    classes = labels.n_unique()
    if classes < 2 or len(labels) < max(_MIN_ROWS, 2 * classes):
        return []
    found = [
        column.name
        for column in columns
        if _varies(column)
        and (_is_fixed_by(column, labels) or _is_finer_label(column, labels, normal))
    ]
    return found + _one_hot_attacks(columns.drop(found), normal)


def _varies(column: pl.Series) -> bool:
    """Whether enough rows differ from the rest. One odd row in a class of one is no pattern."""
    return len(column) - int(column.unique_counts().to_numpy().max()) > 1


def _is_fixed_by(column: pl.Series, other: pl.Series) -> bool:
    return pl.DataFrame({"a": column, "b": other}).n_unique() == other.n_unique()


def _is_finer_label(column: pl.Series, labels: pl.Series, normal: pl.Series) -> bool:
    """Whether the column names kinds of attack, and has one value for all normal rows."""
    worded = column.dtype == pl.String or bool(_LABEL_WORDS.search(label_name(column.name)))
    return worded and column.filter(normal).n_unique() == 1 and _is_fixed_by(labels, column)


def _one_hot_attacks(columns: pl.DataFrame, normal: pl.Series) -> list[str]:
    """Flags with a common prefix, of which each attack row has one and normal rows have none."""
    flags = [
        column
        for column in columns
        if column.dtype == pl.Float64
        and set(column.unique().head(3)) == {0, 1}
        and not column.filter(normal).sum()
    ]
    names = [flag.name for flag in flags]
    if len(flags) < 2 or len({name[:2] for name in names}) > 1:
        return []
    return names if (pl.DataFrame(flags).sum_horizontal().filter(~normal) == 1).all() else []
