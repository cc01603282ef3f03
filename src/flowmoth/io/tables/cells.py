"""Cell text as numbers and categories."""

import re
from collections.abc import Callable, Mapping

import polars as pl

from flowmoth.core.schema import name_key
from flowmoth.core.tally import Tally
from flowmoth.errors import InputError
from flowmoth.io.labels import listing, map_distinct
from flowmoth.io.tables.table import Block, Table
from flowmoth.io.text import one_spelling

_NO_CATEGORY = frozenset({"", "?", "na", "n/a", "#n/a", "nan", "null", "\\n"})
_NO_NUMBER = _NO_CATEGORY | {
    *("-", "--", "\u2013", "\u2014", ".", "none", "nil", "n.a.", "<na>", "missing", "(empty)"),
    *("#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!", "\u221e", "-\u221e"),
}
_PADDING = " \t\u00a0\u202f\u200b\"'"
_LARGEST = 1e300  # numpy.nan_to_num writes infinity as the largest float
_MOST_SUSPECTS = 1000
_TRUTH = {"true": 1.0, "false": 0.0}
_MULTIPLES = {" K": 1e3, " M": 1e6, " G": 1e9}  # as nfdump shortens large counts
_INFINITE = re.compile(r"(?i)[-+]?inf(inity)?")
_HEXADECIMAL = re.compile(r"(?i)0x[0-9a-f]{1,16}")
_GROUP_SPACE = re.compile(r"(?<=\d)[ \u00a0\u202f\u2009'\u2019](?=\d{3}(?!\d))")
_DECIMAL_CODE = re.compile(r"-?\d{1,15}[.,]\d+")
_OTHER_MARK = {".": ",", ",": "."}
_GRAMMAR = {
    mark: rf"^[-+]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{other}][0-9]{{3}})+)(?:[{mark}][0-9]*)?"
    rf"|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)? ?%?$"
    for mark, other in _OTHER_MARK.items()
}
_ACCOUNTED_NEGATIVE = re.compile(r"\(([\d.,]+)\)|([\d.,]+)-")
_PROTOCOL = re.compile(r"(ip )?proto(col)?( type)?")
_ADDRESS = re.compile(r"\d{1,3}(\.\d{1,3}){3}")


def is_missing(text: str) -> bool:
    """Whether a cell of a number column says that there is no value."""
    return text.strip(_PADDING).casefold() in _NO_NUMBER


def is_number(text: str) -> bool:
    """Whether a cell is a number under either decimal mark."""
    return not _ADDRESS.fullmatch(text) and any(
        parse_number(text, mark) is not None for mark in _GRAMMAR
    )


def parse_number(text: str, mark: str) -> float | None:
    """The value of a cell under a decimal mark, or None if it is no number.

    >>> parse_number("1.234,5", ","), parse_number("12%", "."), parse_number("1,5", ".")
    (1234.5, 0.12, None)
    """
    text = _GROUP_SPACE.sub("", one_spelling(text).strip(_PADDING)).replace("\u2212", "-")
    if negative := _ACCOUNTED_NEGATIVE.fullmatch(text):
        text = f"-{negative[1] or negative[2]}"
    if re.match(_GRAMMAR[mark], text):
        plain = text.replace(_OTHER_MARK[mark], "").replace(mark, ".").rstrip(" %")
        return float(plain) / 100 if text.endswith("%") else float(plain)
    if text[-2:] in _MULTIPLES and text[-3:-2].isdigit():
        value = parse_number(text[:-2], mark)
        return None if value is None else value * _MULTIPLES[text[-2:]]
    if _INFINITE.fullmatch(text):
        return float(text)
    if _HEXADECIMAL.fullmatch(text):
        return float(int(text, 16))
    return _TRUTH.get(text.casefold())


def category_text(text: str) -> str | None:
    """A category in one spelling: the code 6 is the same as `6.0` or `6,00`."""
    text = one_spelling(text).strip(_PADDING)
    if text.casefold() in _NO_CATEGORY:
        return None
    if _DECIMAL_CODE.fullmatch(text):
        return repr(float(text.replace(",", "."))).removesuffix(".0")
    return text


def _protocol_text(text: str) -> str | None:
    return category_text(text.lower().rstrip(". "))


def category_spelling(name: str) -> Callable[[str], str | None]:
    """Case is kept, since flags such as Zeek's `ShAD` depend on it, but `TCP` is `tcp`."""
    return _protocol_text if _PROTOCOL.fullmatch(name_key(name)) else category_text


def read_categories(name: str, column: pl.Series, tally: Tally) -> pl.Series:
    values = map_distinct(column, category_spelling(name))
    tally.add("repaired", "missing categories", values.null_count())
    return values


class NumberReader:
    """Reads the number columns of one file, whose decimal mark it decides once."""

    def __init__(self, table: Table, positions: Mapping[str, int], tally: Tally):
        self._table = table
        self._positions = positions
        self._tally = tally
        self._mark: str | None = None
        self._warned: set[str] = set()

    def read(self, block: Block) -> list[pl.Series]:
        """Float64 columns, with null for what is missing or infinite."""
        if not self._positions:
            return []
        cells = pl.DataFrame({name: block.column(at) for name, at in self._positions.items()})
        self._mark = self._mark or self._decide_mark(cells, block)
        plain = cells
        if self._mark == ",":
            text = pl.col(pl.String)
            pointless = pl.when(~text.str.contains(".", literal=True))
            plain = cells.with_columns(pointless.then(text.str.replace(",", ".", literal=True)))
        columns, numbers = [], plain.cast(pl.Float64, strict=False)
        self._refuse_header(cells, numbers, block)
        for raw, values in zip(cells, numbers, strict=True):
            if values.null_count() > raw.null_count():
                values = self._read_the_rest(raw, values, block)
            if not values.abs().sum() < _LARGEST:
                values = values.set(~(values.abs() < _LARGEST).fill_null(True), None)
            self._tally.add("repaired", "missing or infinite numbers", values.null_count())
            columns.append(values)
        return columns

    def _refuse_header(self, cells: pl.DataFrame, numbers: pl.DataFrame, block: Block) -> None:
        """Names among the rows, as after shuffling or joining files, would be learnt as a row."""
        if cells.width < 2 or not all(column.has_nulls() for column in numbers):
            return
        unread = numbers.select(pl.all_horizontal(pl.all().is_null())).to_series()
        filled = cells.select(pl.all_horizontal(pl.all().is_not_null())).to_series()
        for row in (unread & filled).arg_true().head(_MOST_SUSPECTS):
            texts = [str(cell) for cell in cells.row(row)]
            worded = not any(is_missing(text) or is_number(text) for text in texts)
            if worded and len(set(texts)) > len(texts) / 2:
                raise InputError(
                    f"{self._table.place(block.lines[row])} holds column names among the rows "
                    f"({listing(texts, 3)}): make it the first line, or remove it"
                )

    def _decide_mark(self, cells: pl.DataFrame, block: Block) -> str | None:
        texts = [column for column in cells if column.dtype == pl.String]
        marked = pl.concat([pl.Series(dtype=pl.String), *texts])
        marked = marked.filter(marked.str.contains_any([".", ","]))
        if marked.is_empty():
            return None
        values = marked.unique().str.replace_all(f"[{_PADDING}\u2009\u2019\u2212()]|-$", "")
        point, comma = (values.str.contains(_GRAMMAR[mark]) for mark in ".,")
        for_point, for_comma = (point & ~comma).sum(), (comma & ~point).sum()
        if for_point or for_comma:
            return "." if for_point >= for_comma else ","
        # Semicolons are what a spreadsheet writes where the point groups thousands.
        doubtful = "[.,]" if self._table.delimiter == ";" else ","
        for column in texts:
            both = column.str.strip_chars(_PADDING).str.contains(
                rf"^[-+]?[1-9]\d*{doubtful}\d{{3}}$"
            )
            if both.any():
                row = both.arg_true()[0]
                whole, decimal = (re.sub("[.,]", mark, column[row].strip()) for mark in ("", "."))
                raise InputError(
                    f"{self._cell(column, row, block)}, which may mean {whole} or {decimal}: save "
                    "the file with commas between fields, decimal points and ungrouped digits"
                )
        return "." if point.any() else None

    def _read_the_rest(self, raw: pl.Series, values: pl.Series, block: Block) -> pl.Series:
        """Parse what a plain cast could not. Stray text is missing, with a warning."""
        mark = self._mark or "."
        if mark == ".":
            values = raw.str.strip_chars().cast(pl.Float64, strict=False)
        texts = raw.filter(values.is_null()).drop_nulls().unique(maintain_order=True)
        parsed = {text: parse_number(text, mark) for text in texts if not is_missing(text)}
        strays = [text for text, value in parsed.items() if value is None]
        if strays:
            self._report(raw, strays, block)
        if len(strays) == len(parsed):
            return values
        return values.fill_null(raw.replace_strict(parsed, default=None, return_dtype=pl.Float64))

    def _report(self, raw: pl.Series, strays: list[str], block: Block) -> None:
        if mixed := next(filter(is_number, strays), None):
            mark = "comma" if self._mark == "," else "point"
            raise InputError(
                f"{self._cell(raw, (raw == mixed).arg_true()[0], block)}, but the file's decimal "
                f"mark is a {mark}: write all its numbers in one way"
            )
        rows = raw.is_in(strays).arg_true()
        problem = f"{self._cell(raw, rows[0], block)}, which is not a number"
        if len(rows) > len(raw) / 2:
            raise InputError(problem)
        self._tally.add("repaired", "cells of text in number columns", len(rows))
        if raw.name not in self._warned:
            self._warned.add(raw.name)
            self._tally.warn(f"{problem}; such cells count as missing")

    def _cell(self, column: pl.Series, row: int, block: Block) -> str:
        return f"{self._table.place(block.lines[row])}: {column.name!r} holds {column[row][:40]!r}"
