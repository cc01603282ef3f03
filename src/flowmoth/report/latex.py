"""Tables that compile under any LaTeX engine with no package, and that fit an article's page."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from flowmoth.report.latex_text import FALLBACK, FALLBACK_DEFINITION, characters, escaped, width_of

# Widths are in ems of the \small font. The standard classes and LNCS have a line of 35.5 or more,
# and a column of 24.5 or more when there are two.
_PAGE, _COLUMN, _PADDING = 35.0, 24.0, 1.3
_NARROWEST_TEXT, _NARROWEST_HEADING = 12.0, 8.0
_MOST_LINES = 30


class Table(NamedTuple):
    title: str
    note: str
    numeric: list[bool]
    """Which columns hold numbers."""
    grid: list[list[str]]
    """The headings, and then the rows."""


class _Column(NamedTuple):
    cells: Sequence[str]
    """The heading, and then one for each row."""
    numeric: bool
    width: float


def tables(given: Iterable[Table]) -> str:
    """One that is too wide or too long goes on in further tables, whose labels are numbered."""
    blocks, used = [], Counter[str]()
    for table in given:
        name = "-".join(re.findall("[a-z0-9]+", table.title.lower())) or "table"
        caption = ". ".join(filter(None, [table.title, table.note]))
        for columns in _side_by_side(_columns(table)):
            for rows in _pages(columns):
                used[name] += 1
                label = name if used[name] == 1 else f"{name}:{used[name]}"
                blocks.append(_table(caption, label, columns, rows))
                caption = f"{table.title} (continued)"
    return "\n\n".join(blocks) + "\n"


def _columns(table: Table) -> list[_Column]:
    """Long headings are wrapped. So are long texts, where the table is too wide."""
    columns = []
    for right, cells in zip(table.numeric, zip(*table.grid, strict=True), strict=True):
        heading, *others = [width_of(cell) for cell in cells]
        width = max(*others, min(heading, _NARROWEST_HEADING))
        columns.append(_Column(cells, right, width))
    widest = _PAGE
    while widest > _NARROWEST_TEXT and _span(columns) > _PAGE:
        widest -= 1
        columns = [column._replace(width=min(column.width, widest)) for column in columns]
    return columns


def _side_by_side(columns: list[_Column]) -> Iterator[list[_Column]]:
    """As many columns as fit the page at a time, each time after the one that names the rows."""
    part = columns[:2]
    for column in columns[2:]:
        if _span([*part, column]) > _PAGE:
            yield part
            part = columns[:1]
        part.append(column)
    yield part


def _pages(columns: list[_Column]) -> Iterator[list[int]]:
    """The rows of each table, after the headings."""
    by_column = [[_lines(cell, column.width) for cell in column.cells] for column in columns]
    heights = [max(row) for row in zip(*by_column, strict=True)]
    rows, lines = [0, 1], heights[0] + heights[1]
    for row in range(2, len(heights)):
        if lines + heights[row] > _MOST_LINES:
            yield rows
            rows, lines = [0], heights[0]
        rows.append(row)
        lines += heights[row]
    yield rows


def _table(caption: str, label: str, columns: list[_Column], rows: list[int]) -> str:
    # The starred form spans both columns of a page that has two, and is the same on any other.
    kind = "table" if _span(columns) <= _COLUMN else "table*"
    header, *body = (" & ".join(_cell(c, row) for c in columns) + r" \\" for row in rows)
    layout = "".join("r" if column.numeric else "l" for column in columns)
    lines = [r"\centering\small", rf"\caption{{{escaped(caption)}}}", rf"\label{{tab:{label}}}"]
    lines += [r"\smallskip", rf"\begin{{tabular}}{{{layout}}}", r"\hline", header, r"\hline", *body]
    if any(FALLBACK in line for line in lines):
        lines.insert(0, FALLBACK_DEFINITION)
    return "\n".join(
        [rf"\begin{{{kind}}}", *lines, r"\hline", r"\end{tabular}", rf"\end{{{kind}}}"]
    )


def _cell(column: _Column, row: int) -> str:
    text = column.cells[row]
    if width_of(text) <= column.width:
        return escaped(text)
    words = (r"\allowbreak{}".join(map(escaped, _pieces(w, column.width))) for w in text.split(" "))
    ragged = r"\raggedleft" if column.numeric else r"\raggedright"
    box = rf"\parbox[{'t' if row else 'b'}]{{{column.width + 0.05:.1f}em}}"
    return rf"{box}{{{ragged}\strut {' '.join(words)}\strut}}"


def _pieces(word: str, width: float) -> Iterator[str]:
    """Where a line may break: after an underscore or, in a part too long for that, anywhere."""
    for part in re.split(r"(?<=_)", word) if width_of(word) > width else [word]:
        yield from [part] if width_of(part) <= width else characters(part)


def _lines(text: str, width: float) -> int:
    """An estimate that leaves room for ragged ends."""
    return 1 if width_of(text) <= width else math.ceil(1.3 * width_of(text) / width)


def _span(columns: Sequence[_Column]) -> float:
    return sum(column.width + _PADDING for column in columns)
