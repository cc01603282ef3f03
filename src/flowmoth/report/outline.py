"""What a view says, apart from how it looks. The terminal and the HTML page draw the same parts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from flowmoth.core.tally import Heading, Tally


@dataclass(frozen=True)
class Bar:
    """A table cell that is drawn as a bar, of a length from 0 to 1."""

    share: float


@dataclass(frozen=True)
class Section:
    title: str
    note: str = ""
    facts: Sequence[tuple[str, str]] = ()
    columns: Sequence[str] = ()
    """A title that starts with `>` holds numbers, which are set to the right."""
    rows: Sequence[Sequence[str | Bar]] = ()


def tally_lines(tally: Tally) -> list[tuple[str, str]]:
    """Each heading with its counts, then the notes."""
    counts = [
        (heading, "; ".join(_count_of(reason, count) for reason, count in reasons.most_common()))
        for heading in get_args(Heading)  # in one order, whichever file was read first
        if (reasons := tally.counts.get(heading))
    ]
    return counts + [("note", note) for note in tally.notes]


def _count_of(plural: str, count: int) -> str:
    if count != 1:
        return f"{count:,} {plural}"
    return f"{plural}: 1" if " " in plural else f"1 {plural.removesuffix('s')}"
