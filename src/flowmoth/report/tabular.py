"""A table as Markdown, LaTeX or CSV. Users' text stays text in each."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from flowmoth.report import latex
from flowmoth.report.outline import Bar, Section
from flowmoth.report.wording import printable

# A spreadsheet may split at a semicolon too, and would then run what follows it.
_FORMULA = re.compile(r"""(?:^|(?<=;))(?=[\s"]*[-=+@\uff1d\uff0b\uff0d\uff20])""")
# Besides markup: what makes a link of a bare address, and an underscore that can open emphasis.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=(?i:www))\.")


def csv_table(columns: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    """Numbers keep every digit, None is empty, and no text can be taken for a formula."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_csv_cell, row) for row in (columns, *rows))
    return text.getvalue()


def _csv_cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    return csv_text(value) if isinstance(value, str) else value


def csv_text(text: str) -> str:
    return _FORMULA.sub("'", printable(text))


def markdown_tables(sections: Iterable[Section]) -> str:
    """Each section as a heading, its facts, a pipe table and its note."""
    blocks = []
    for section in sections:
        blocks.append(f"## {_markdown(section.title)}")
        facts = (f"- {_markdown(name)}: {_markdown(value)}" for name, value in section.facts)
        blocks.append("\n".join(facts))
        if section.rows:
            numeric, (header, *rows) = _grid(section)
            lines = [map(_markdown, header), ("--:" if right else ":--" for right in numeric)]
            lines += [map(_markdown, row) for row in rows]
            blocks.append("\n".join(f"| {' | '.join(cells)} |" for cells in lines))
        blocks.append(_markdown(section.note))
    return "\n\n".join(filter(None, blocks)) + "\n"


def latex_tables(sections: Iterable[Section]) -> str:
    """Each section that has rows as one table or more, labelled `tab:` and its title."""
    return latex.tables(latex.Table(s.title, s.note, *_grid(s)) for s in sections if s.rows)


def _grid(section: Section) -> tuple[list[bool], list[list[str]]]:
    """Which columns hold numbers, and the header and rows. Bars only repeat a number."""
    columns = [
        column
        for column in zip(section.columns, *section.rows, strict=True)
        if not any(isinstance(cell, Bar) for cell in column)
    ]
    header, *rows = ([str(cell) for cell in row] for row in zip(*columns, strict=True))
    return [t.startswith(">") for t in header], [[t.removeprefix(">") for t in header], *rows]


def _markdown(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", printable(text))
