"""A table as its file holds it, before any column has been given a meaning."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from flowmoth.core.schema import name_key
from flowmoth.core.tally import Tally
from flowmoth.errors import InputError
from flowmoth.io.text import one_spelling

MAX_COLUMNS = 10_000
BLOCK_CELLS = 2_000_000

Row = list[str]


@dataclass(frozen=True)
class Block:
    """Consecutive data rows. Columns are String or numeric, and are addressed by position."""

    cells: pl.DataFrame
    lines: np.ndarray
    """Where each row stands in its file, from 1."""

    def column(self, position: int) -> pl.Series:
        return self.cells.to_series(position)


@dataclass(frozen=True)
class Table:
    name: str
    columns: list[str]
    """Distinct names. A column without one is `column 7`."""
    blocks: Callable[[Tally], Iterator[Block]]
    """Reads the rows from the start."""
    has_header: bool = True
    first_rows: Sequence[Row] = ()
    """A few data rows, by which a table without names of its own is recognised."""
    categories: frozenset[int] = frozenset()
    """Positions of the columns that the file itself declares to be categories."""
    delimiter: str = ""
    line_word: str = "line"

    @property
    def is_numbered(self) -> bool:
        """Whether the columns have only the names given to those of a file without a header."""
        return all(re.fullmatch(r"(column[ _])?\d+", name) for name in self.columns[1:])

    def sample_rows(self) -> Sequence[Row]:
        """`first_rows`, or where there are none, a few rows read for the purpose."""
        if self.first_rows:
            return self.first_rows
        for block in self.blocks(Tally()):
            return list(map(list, block.cells.head(20).cast(pl.String).fill_null("").rows()))
        return []

    def place(self, line: int) -> str:
        return f"{self.name}, {self.line_word} {line}"


def numbered(position: int) -> str:
    return f"column {position + 1}"


def column_names(header: Iterable[str], source: str) -> list[str]:
    """Tidy, distinct names. A name's second use gets `.1`, as it does in pandas."""
    cells = list(header)
    check_width(len(cells), source)
    names: dict[str, str] = {}
    uses: dict[str, int] = {}
    for position, cell in enumerate(cells):
        name = base = " ".join(one_spelling(cell).split()) or numbered(position)
        if re.fullmatch(r"\*|\^.*\$", name):  # Polars would take these for patterns
            name = base = f"({name})"
        while name_key(name) in names:
            uses[name_key(base)] = uses.get(name_key(base), 0) + 1
            name = f"{base}.{uses[name_key(base)]}"
        names[name_key(name)] = name
    return list(names.values())


def check_width(columns: int, source: str) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(f"{source} has {columns:,} columns; the limit is {MAX_COLUMNS:,}")


def text_schema(width: int) -> pl.Schema:
    return pl.Schema({str(position): pl.String for position in range(width)})


def data_rows(block: Block, header: Row | None, source: str, tally: Tally) -> Block:
    """The block without its blank rows and repeats of the header."""
    names = [cell.strip().lower() for cell in header or ()]
    first = block.column(0).fill_null("").str.strip_chars().str.to_lowercase()
    suspects = first.is_in(["", *names]).arg_true()
    if suspects.is_empty():
        return block
    cells = block.cells[suspects].select(
        pl.all().fill_null("").str.strip_chars().str.to_lowercase()
    )
    blank = cells.select(pl.all_horizontal(pl.all() == "")).to_series()
    tally.add("skipped", "blank rows", int(blank.sum()))
    unwanted = blank
    if names:
        same = (pl.nth(position) == name for position, name in enumerate(names))
        repeated = cells.select(pl.all_horizontal(same)).to_series()
        tally.add("skipped", "repeats of the header", int(repeated.sum()))
        unwanted = blank | repeated
        others = Block(cells.filter(~unwanted), block.lines[suspects.filter(~unwanted).to_numpy()])
        _refuse_reordered(others, names, source)
    keep = np.ones(len(block.lines), dtype=bool)
    keep[suspects.filter(unwanted).to_numpy()] = False
    return Block(block.cells.filter(keep), block.lines[keep])


def _refuse_reordered(block: Block, names: Row, source: str) -> None:
    """Below such a line, as where files were joined, each value would be in the wrong column."""
    if not len(block.lines) or not any(name[:1].isalpha() for name in names):
        return
    named = block.cells.select(pl.all_horizontal(pl.all().is_in(names))).to_series()
    for place in named.arg_true():
        if sorted(block.cells.row(place)) == sorted(names):
            raise InputError(
                f"{source}, line {block.lines[place]} has the header's names in another order: "
                "give the parts as separate files"
            )
