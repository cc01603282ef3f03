"""An experiment's tables as plain text, Markdown and JSON."""

from dataclasses import asdict
from typing import Any

from flowmoth.papers.experiment import Cell, Spread, Table


def table_to_dict(table: Table) -> dict[str, Any]:
    """Each row is an object by column, and a spread is an object with its mean and deviation."""
    rows = [
        {
            column: asdict(cell) if isinstance(cell, Spread) else cell
            for column, cell in zip(table.columns, row, strict=True)
        }
        for row in table.rows
    ]
    return {"title": table.title, "note": table.note, "columns": list(table.columns), "rows": rows}


def table_lines(table: Table) -> list[str]:
    """The headings and rows, aligned. They are never wrapped, as a broken number misleads."""
    columns = []
    columns_of_texts = zip(table.columns, *_texts(table), strict=True)
    for column, is_words in zip(columns_of_texts, _holds_words(table), strict=True):
        align, width = str.ljust if is_words else str.rjust, max(map(len, column))
        columns.append([align(text, width) for text in column])
    return ["  ".join(line).rstrip() for line in zip(*columns, strict=True)]


def table_markdown(table: Table) -> str:
    rule = "|".join("---" if is_words else "--:" for is_words in _holds_words(table))
    titles, *rows = (f"| {' | '.join(row)} |" for row in (table.columns, *_texts(table)))
    note = [table.note] if table.note else []
    return "\n\n".join([f"**{table.title}**", *note, "\n".join([titles, f"|{rule}|", *rows])])


def _texts(table: Table) -> list[list[str]]:
    formats = [table.column_formats.get(column, table.number_format) for column in table.columns]
    return [list(map(_cell_text, row, formats)) for row in table.rows]


def _holds_words(table: Table) -> list[bool]:
    places = range(len(table.columns))
    return [all(isinstance(row[at], str | None) for row in table.rows) for at in places]


def _cell_text(cell: Cell, number_format: str) -> str:
    if isinstance(cell, Spread):
        return f"{cell.mean:{number_format}} ± {cell.deviation:{number_format}}"
    if isinstance(cell, float):
        return format(cell, number_format)
    return "-" if cell is None else str(cell)
