"""Tables in xlsx workbooks."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO

import fastexcel
import numpy as np
import polars as pl

from flowmoth.core.tally import Tally
from flowmoth.errors import InputError
from flowmoth.io.sources import Source
from flowmoth.io.tables.header import SAMPLE_ROWS, find_top, trimmed
from flowmoth.io.tables.table import BLOCK_CELLS, Block, Table, column_names, data_rows

MAX_WORKBOOK_BYTES = 1 << 30
MAX_SHEET_CELLS = 30_000_000

_CELL_COLUMN = re.compile(rb""" r=["']([A-Za-z]+)\d""")
_CELL_ROW = re.compile(rb""" r=["'][A-Za-z]*(\d{1,12})""")


def open_workbook(source: Source) -> Table:
    """The sheet with the most cells."""
    path = str(source.on_disk().path)
    try:
        _check_size(path, source.name)
        with open(path, "rb") as file:  # noqa: PTH123 (given a path, fastexcel trusts its suffix)
            book = fastexcel.read_excel(file.read())
        sheet = max(book.sheet_names, key=lambda name: _area(book, name))
        cells = _cells(book, sheet)
    except (fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"{source.name} is a damaged workbook") from error
    several = len(book.sheet_names) > 1
    rows = [[cell or "" for cell in row] for row in cells.head(SAMPLE_ROWS).iter_rows()]
    top = find_top(rows, source.name)
    if not any(column.count() for column in cells[top.start :, top.width :]):
        cells = cells[:, : top.width]

    def blocks(tally: Tally) -> Iterator[Block]:
        top.report(source.name, tally)
        if several:
            tally.note(f"{source.name}: only its largest sheet, {sheet!r}, is read")
        size = BLOCK_CELLS // cells.width
        for start in range(top.start, cells.height, size):
            part = cells.slice(start, size)
            lines = np.arange(part.height) + start + 1
            block = data_rows(Block(part, lines), top.header, source.name, tally)
            if len(block.lines):
                yield block

    header = top.header or []
    return Table(
        source.name,
        column_names(header + [""] * (cells.width - len(header)), source.name),
        blocks,
        has_header=top.header is not None,
        first_rows=[row for row in rows[top.start :] if trimmed(row)][:20],
        line_word="row",
    )


def _area(book: fastexcel.ExcelReader, name: str) -> int:
    sheet = book.load_sheet(name, header_row=None, dtypes="string")
    return sheet.height * sheet.width


def _cells(book: fastexcel.ExcelReader, sheet: str) -> pl.DataFrame:
    # As text, fastexcel rounds numbers to nine decimals, so they are loaded as floats too.
    texts = book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="string").to_polars()
    floats = book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="float").to_polars()
    columns = {}
    for position, (text, number) in enumerate(zip(texts, floats, strict=True)):
        rounded = (text.cast(pl.Float64, strict=False) != number).fill_null(False)
        columns[str(position)] = number.cast(pl.String).zip_with(rounded, text)
    return pl.DataFrame(columns)


def _check_size(path: str, name: str) -> None:
    with zipfile.ZipFile(path) as archive:
        entries = archive.infolist()
        if sum(entry.file_size for entry in entries) > MAX_WORKBOOK_BYTES:
            raise InputError(
                f"{name} unpacks to more than the limit of {MAX_WORKBOOK_BYTES >> 30} GiB: "
                "save it as CSV"
            )
        for entry in entries:
            if entry.filename.endswith(".xml") and "sheet" in entry.filename.casefold():
                with archive.open(entry) as sheet:
                    if _spanned_cells(sheet) > MAX_SHEET_CELLS:
                        raise InputError(
                            f"{name} has a sheet that spans more than the limit of "
                            f"{MAX_SHEET_CELLS:,} cells: save it as CSV"
                        )


def _spanned_cells(sheet: IO[bytes]) -> int:
    """Rows times columns up to the farthest cell, all of which the library holds in memory."""
    rows = columns = 0
    text = b""
    while piece := sheet.read(1 << 22):
        text = text[-32:] + piece
        rows = max([rows, *map(int, set(_CELL_ROW.findall(text)))])
        columns = max([columns, *map(_column_number, set(_CELL_COLUMN.findall(text)))])
    return rows * columns


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(letters.upper()[::-1][:8]))
