"""A table of subjects, such as channels, and the means to declare one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import polars as pl

from flowmoth.core.finding import DIRECTIONS
from flowmoth.core.groups import Groups, hash_of, order_within
from flowmoth.features.connection import PORT_ROLES

if TYPE_CHECKING:
    from flowmoth.features.subjects.part import Part

SUBJECT = pl.col("subject")


class Measure(NamedTuple):
    """A column that rules can test and wording can quote."""

    name: str
    description: str
    unit: str = ""
    """`share`, `s`, `bytes`, a plural noun, or `text` for what can only be quoted."""
    most: float = 1.0
    """The top of its usual range. Above 1 the scale is logarithmic."""
    categories: tuple[str, ...] = ()


class Subjects(NamedTuple):
    measures: pl.DataFrame
    """A row for each `subject`."""
    evidence: pl.DataFrame
    """The rows of rollups that each `subject` rests on, or only each one's place (`flow`) in
    the part's flows.
    """


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    description: str
    """What a row is, and what it takes to be listed."""
    measures: tuple[Measure, ...]
    build: Callable[["Part"], Subjects | None]
    """None when there are no subjects."""
    by_hour: bool = False
    """Whether it needs all the sources of one hour, and not all the hours of one source."""


def count(name: str, description: str, unit: str) -> Measure:
    return Measure(name, description, unit, 1e6)


def share(name: str, description: str) -> Measure:
    return Measure(name, description, "share")


def size(name: str, description: str) -> Measure:
    return Measure(name, description, "bytes", 1e12)


def seconds(name: str, description: str) -> Measure:
    return Measure(name, description, "s", 1e7)


def category(name: str, description: str, *categories: str) -> Measure:
    return Measure(name, description, categories=categories)


def text(name: str, description: str) -> Measure:
    return Measure(name, description, "text")


DIRECTION = category("direction", "the direction", *DIRECTIONS)
ROLE = category("role", "the port's use", *PORT_ROLES)
PROTO = category("proto", "the transport", "tcp", "udp", "icmp", "unknown_transport")
PORT = Measure("port", "the port", "port", 65535)


def either(condition: pl.Expr, then: str, otherwise: str) -> pl.Expr:
    return pl.when(condition).then(pl.lit(then)).otherwise(pl.lit(otherwise))


def subject_of(*key: str | pl.Expr) -> pl.Expr:
    return hash_of(*key).alias("subject")


def episodes(rows: pl.DataFrame, key: Sequence[str], pause: float) -> pl.DataFrame:
    """The rows by key and start, with a `subject` for each run that has no longer pause."""
    ordered = _by_subject_and_start(rows.with_columns(subject_of(*key)))
    begins = SUBJECT.ne_missing(SUBJECT.shift()) | (pl.col("start").diff() > pause)
    return ordered.with_columns(subject_of(SUBJECT, pl.when(begins).then("start").forward_fill()))


def _by_subject_and_start(rows: pl.DataFrame) -> pl.DataFrame:
    """Subjects come in no particular order."""
    return rows[order_within(Groups(rows["subject"].hash()).of_row, rows["start"].to_numpy())]


def in_groups_with(rows: pl.DataFrame, key: Sequence[str], fewest: int, of: str) -> pl.DataFrame:
    """The rows of those groups that have at least so many distinct values of a column."""
    keyed = rows.with_columns(subject_of(*key))
    groups = Groups(keyed["subject"])
    distinct = Groups(keyed.select(hash_of(SUBJECT, of)).to_series()).firsts
    return keyed.filter((np.bincount(groups.of_row[distinct]) >= fewest)[groups.of_row])


def in_groups_of(rows: pl.DataFrame, key: Sequence[str], test: pl.Expr) -> pl.DataFrame:
    """The rows of those groups that pass a test of the whole group."""
    keyed = rows.with_columns(subject_of(*key))
    passed = keyed.group_by("subject").agg(passed=test).filter("passed")["subject"]
    return keyed.filter(SUBJECT.is_in(passed.implode()))


def peak(firsts: pl.DataFrame, window: float, name: str) -> pl.DataFrame:
    """For each `subject`, the most rows whose `start` lies within one window."""
    ordered = _by_subject_and_start(firsts.select("subject", "start"))
    # With gaps cut down to two windows, and as much between subjects, one search serves all.
    gap = pl.when(SUBJECT.shift() == SUBJECT).then(pl.col("start").diff()).fill_null(2 * window)
    line = ordered.select((gap.clip(0, 2 * window) * 1000).cast(pl.Int64).cum_sum()).to_series()
    within = line.search_sorted(line + int(window * 1000)) - pl.int_range(len(line), eager=True)
    return ordered.with_columns(within.alias(name)).group_by("subject").agg(pl.col(name).max())


def with_measures(subjects: pl.DataFrame, *others: pl.DataFrame) -> pl.DataFrame:
    for other in others:
        subjects = subjects.join(other, "subject", "left")
    return subjects
