"""The parts of which terminal views are made. Every string that enters one is made printable."""

import logging
import math
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import IO

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from flowmoth.core.tally import Tally
from flowmoth.report.outline import Bar, Section, tally_lines
from flowmoth.report.wording import printable

Cell = str | Text | Bar

_WIDEST = 100
NARROWEST = 80
"""The width for which views are laid out, and that of a pipe."""
_BAR, _BAR_CELLS = "■", 10


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Rich would exit. That nobody reads the messages is no reason to give up the job."""
        discard(self.file)


def discard(stream: IO[str]) -> None:
    """Send the rest nowhere. Python flushes on exit, and would report again that it cannot."""
    with suppress(OSError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def console(stream: IO[str]) -> Console:
    made = _Console(file=stream, markup=False, emoji=False, highlight=False)
    made.width = min(made.width, _WIDEST) if made.is_terminal else NARROWEST
    return made


def render(target: Console, view: RenderableType) -> str:
    """The view as that console would print it, less the spaces that pad its lines."""
    with target.capture() as capture:
        target.print(view, crop=False)
    lines = "".join(f"{line.rstrip()}\n" for line in capture.get().splitlines())
    return lines.replace(_BAR, "#") if target.options.ascii_only else lines


def text(content: object, style: str = "") -> Text:
    if isinstance(content, Bar):
        return Text(_BAR * math.ceil(content.share * _BAR_CELLS - 0.05), "cyan", no_wrap=True)
    return content if isinstance(content, Text) else Text.assemble((printable(content), style))


def unbroken(content: str, style: str = "") -> Text:
    """Text that is never wrapped, so that it can be copied in one piece."""
    return Text(printable(content), style, overflow="ignore", no_wrap=True)


def heading(content: str) -> Text:
    return text(content, "bold")


def indented(view: RenderableType, spaces: int = 2) -> RenderableType:
    return Padding(view, (0, 0, 0, spaces), expand=False)


def section(title: str, *parts: RenderableType) -> RenderableType:
    return Group(heading(title), *map(indented, parts))


def spaced(parts: Iterable[RenderableType | None]) -> RenderableType:
    """The parts that are not None, with an empty line between them."""
    return Group(*[line for part in parts if part is not None for line in ("", part)][1:])


def bullets(items: Iterable[str]) -> RenderableType:
    grid = Table.grid(padding=(0, 1))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for item in items:
        grid.add_row(text("-", "dim"), text(item))
    return grid


def facts(pairs: Iterable[tuple[str, Cell]]) -> RenderableType:
    """Names on the left, and their values wrapped on the right."""
    grid = Table.grid(padding=(0, 2))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for name, value in pairs:
        grid.add_row(text(name, "dim"), text(value))
    return grid


def table(columns: Sequence[str], rows: Iterable[Sequence[Cell]]) -> RenderableType:
    """Columns under their titles. A title that starts with `>` holds numbers, set to the right."""
    columns, rows = _bars_if_they_fit(columns, list(rows))
    titled = any(title.removeprefix(">") for title in columns)
    made = Table(box=None, pad_edge=False, header_style="", show_header=titled)
    for title in columns:
        made.add_column(
            text(title.removeprefix(">"), "dim"),
            justify="right" if title.startswith(">") else "left",
            no_wrap=title.startswith(">"),
            overflow="fold",
        )
    for row in rows:
        made.add_row(*map(text, row))
    return made


def _bars_if_they_fit(
    columns: Sequence[str], rows: list[Sequence[Cell]]
) -> tuple[Sequence[str], list[Sequence[Cell]]]:
    """A bar only repeats a number, so it gives way before a name is broken."""
    by_column = list(zip(columns, *rows, strict=True))
    width = sum(max(text(cell).cell_len for cell in column) + 2 for column in by_column)
    if width <= NARROWEST:
        return columns, rows
    kept = [column for column in by_column if not any(isinstance(cell, Bar) for cell in column)]
    titles, *cells = zip(*kept, strict=True)
    return titles, list(cells)


def outlined(part: Section) -> RenderableType:
    body = [text(part.note, "dim")] if part.note else []
    listed = [facts(part.facts)] if part.facts else []
    return section(
        part.title, *body, *listed, *([table(part.columns, part.rows)] if part.rows else [])
    )


def message(content: str, level: int) -> Text:
    if level >= logging.ERROR:
        return Text.assemble(("error: ", "bold red"), printable(content))
    if level >= logging.WARNING:
        return Text.assemble(("warning: ", "bold yellow"), printable(content))
    return text(content, "dim")


def tally_view(tally: Tally) -> RenderableType:
    lines = tally_lines(tally)
    return Group("", facts(lines)) if lines else Group()
