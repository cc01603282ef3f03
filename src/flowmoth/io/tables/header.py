"""Where a table's header and data begin, judged from its first rows."""

import re
from dataclasses import dataclass
from itertools import pairwise
from statistics import median_high

from flowmoth.core.tally import Tally
from flowmoth.errors import InputError
from flowmoth.io.tables.cells import is_missing, is_number, parse_number
from flowmoth.io.tables.table import Row, check_width

SAMPLE_ROWS = 200
_FEWEST_ROWS = 8  # with fewer, a row stands out by chance
_NEVER_VALUES = frozenset({"label", "class", "target"})
_TOTALS = re.compile(r"(?i)\s*(grand |sub)?(totals?|sum|average)\s*:?\s*")


@dataclass(frozen=True)
class Top:
    """The top of a table."""

    header: Row | None
    width: int
    start: int
    """Index of the first row after the titles and the header."""
    titles: int
    """Rows before `start` that are neither blank nor the header."""

    def report(self, name: str, tally: Tally) -> None:
        tally.add("skipped", "title rows above the data", self.titles)
        if self.titles and self.header is None:
            tally.note(f"{name} has no header; its data is taken to start at line {self.start + 1}")


def find_top(rows: list[Row], name: str) -> Top:
    given, rows = rows, [trimmed(row) for row in rows]
    used = [index for index, row in enumerate(rows) if row]
    if not used:
        raise InputError(f"{name} is empty")
    check_width(max(map(len, rows)), name)
    body = [rows[index] for index in used[len(used) // 2 :]][:20]
    filled = median_high(_filled(row) for row in body)
    numbers = median_high(_numbers(row) for row in body)
    wide = [index for index in used if _filled(rows[index]) > filled / 2]
    if numbers:
        header_at, start = _above_numbers(rows, wide, numbers)
    else:
        header_at = wide[0] if _differs_from_below(rows[wide[0]], rows[wide[0] + 1 :]) else None
        start = wide[0] + (header_at is not None)
    titles = sum(index < start and index != header_at for index in used)
    # Empty cells at the end make a row look short, and a stray field makes one look long.
    lengths = sorted(len(row) for row in rows[start:] if row)
    width = lengths[(len(lengths) - 1) * 9 // 10] if lengths else 0
    if header_at is None:
        return Top(None, width, start, titles)
    header = given[header_at][: max(width, len(rows[header_at]))]
    if len(lengths) > 1 and lengths[0] > len(header):
        raise InputError(
            f"{name} has {len(header)} names in its header and {lengths[0]} fields in its rows, "
            f"the first on line {start + 1}: name every column, row numbers included"
        )
    return Top(header, len(header), start, titles)


def trimmed(row: Row) -> Row:
    """A row without the empty cells at its end."""
    end = len(row)
    while end and not row[end - 1].strip():
        end -= 1
    return row[:end]


def is_totals(first_cell: str | None) -> bool:
    return bool(_TOTALS.fullmatch(first_cell or ""))


def _above_numbers(rows: list[Row], wide: list[int], numbers: int) -> tuple[int | None, int]:
    """The header's index and the first data row's, in a table that has number columns."""
    first = next(
        index for index in wide if _numbers(rows[index]) >= numbers / 2 or index == wide[-1]
    )
    if _is_numbered_header(rows[first]) or _names_a_scale(rows[first], rows[first + 1 :]):
        return first, first + 1
    places = [place for place, cell in enumerate(rows[first]) if is_number(cell)]
    worded = [index for index in wide if index < first and _has_words(rows[index], places)]
    if not worded:
        return None, wide[0]
    # The others are titles, or a row of groups above the names or of units below them.
    header_at = max(worded, key=lambda index: len({cell.strip() for cell in rows[index]} - {""}))
    above = [
        index
        for index in range(worded[-1], first)
        if _has_words(rows[index], places) or set("".join(rows[index])) - {" "} == {"-"}
    ]
    return header_at, above[-1] + 1


def _has_words(row: Row, places: list[int]) -> bool:
    cells = [row[place] for place in places if place < len(row)]
    return any(not is_missing(cell) and not is_number(cell) for cell in cells)


def _is_numbered_header(row: Row) -> bool:
    """Whether a row of numbers is a header all the same, as pandas writes for an array."""
    cells = [cell.strip().casefold() for cell in row if cell.strip()]
    counting = len(cells) > 3 and cells == [str(number) for number in range(len(cells))]
    return counting or not _NEVER_VALUES.isdisjoint(cells)


def _names_a_scale(row: Row, below: list[Row]) -> bool:
    """Whether the row has rising numbers for names, such as years or ports, beside a word.

    Most rows below must not rise like it, and the word must stand over numbers or over classes.
    """
    below = [other for other in below if other and other != row]
    if len(below) < _FEWEST_ROWS or not _rises(row) or sum(map(_rises, below)) > len(below) / 2:
        return False
    for place, cell in enumerate(row):
        column = [other[place] for other in below if place < len(other)]
        is_odd = _has_words(row, [place]) and cell not in column
        if is_odd and (len(set(column)) <= len(column) / 2 or _numbers(column) > len(column) / 2):
            return True
    return False


def _rises(row: Row) -> bool:
    values = [parse_number(cell.replace(",", "."), ".") for cell in row]
    numbers = [value for value in values if value is not None]
    steps = [high - low for low, high in pairwise(numbers)]
    # Three or four measurements often rise by chance, but seldom in equal steps.
    return len(steps) >= (2 if len(set(steps)) == 1 else 4) and min(steps) > 0


def _differs_from_below(first: Row, below: list[Row]) -> bool:
    repeats = (a == b for row in below if row != first for a, b in zip(first, row, strict=False))
    return not any(repeats)


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _numbers(row: Row) -> int:
    return sum(map(is_number, row))
