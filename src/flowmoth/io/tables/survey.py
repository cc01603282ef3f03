"""A first pass over tables that come without a model, to decide what their features are."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import polars as pl

from flowmoth.core.schema import NO_TIME, Feature, FeatureSpec, ReadOptions
from flowmoth.core.tally import Tally
from flowmoth.errors import InputError
from flowmoth.io.labels import is_normal, is_unlabelled, label_key, listing, map_distinct
from flowmoth.io.tables import leaks
from flowmoth.io.tables.cells import category_text, is_missing, is_number, parse_number
from flowmoth.io.tables.columns import Columns, label_name
from flowmoth.io.tables.published import COPY, SECOND_LABEL, TIME
from flowmoth.io.tables.table import BLOCK_CELLS
from flowmoth.io.tables.ties import TieColumns

MAX_LABELS = 1_000

_RUN_ROWS = 20_000
_ROWS_PER_LABEL = 200
_ROWS_PER_BLOCK = 200
_WITH_UNIT = r"^(-?\d[\d.,]*\s?[\p{L}\p{Sc}/]{1,8}|-?\p{Sc}\s?\d[\d.,]*)$"
_MOST_STEPS_WITH_UNIT = 12  # a few, such as 10Mbps and 1Gbps, do make categories
_CODES = re.compile(r"(ip )?proto(col)?( (type|number|num|id))?|icmp (type|code)|l7 proto")


@dataclass
class Sample:
    """A bounded sample: a run from the start, rows of each label, and rows from all over."""

    label: str | None
    parts: list[pl.DataFrame] = field(default_factory=list)
    labels: set[str] = field(default_factory=set)
    """Every label in the input, as written."""
    _filled: set[str] = field(default_factory=set)
    _cells: int = 0

    def add(self, cells: pl.DataFrame) -> None:
        cells = cells.rechunk()
        run = 0 if self.parts else min(_RUN_ROWS, BLOCK_CELLS // cells.width)
        wanted = pl.Series(range(min(run, cells.height)), dtype=pl.UInt32)
        picks = [wanted]
        if self._cells < 4 * BLOCK_CELLS:
            step = max(1, cells.height // _ROWS_PER_BLOCK)
            picks.append(pl.Series(range(0, cells.height, step), dtype=pl.UInt32))
        if self.label is not None:
            picks += self._rows_of_new_labels(cells.to_series(cells.columns.index(self.label)))
        for column in cells:
            if column.name not in self._filled and column.count():
                self._filled.add(column.name)
                picks.append(column.is_not_null().arg_true().head(_ROWS_PER_LABEL))
        rows = pl.concat(picks).unique().sort()
        # Gathered strings share their block's buffers, which would keep the whole file in memory.
        part = cells[rows].cast(pl.String).select(pl.all() + "")
        self.parts += [part.head(run), part.slice(run)] if run else [part]
        self._cells += part.height * part.width

    def _rows_of_new_labels(self, column: pl.Series) -> list[pl.Series]:
        column = column.cast(pl.String)
        new = set(column.unique().drop_nulls().head(2 * MAX_LABELS)) - self.labels
        self.labels |= new
        if len(self.labels) > MAX_LABELS:
            return []
        return [(column == label).arg_true().head(_ROWS_PER_LABEL) for label in new]


def choose_features(
    columns: Columns, sample: Sample, options: ReadOptions, tally: Tally
) -> tuple[FeatureSpec, TieColumns]:
    """The features, and the columns to split by. The tally says why others are left out."""
    if len(sample.labels) > MAX_LABELS:
        raise InputError(
            f"the label column {sample.label!r} has more than {MAX_LABELS:,} different values, "
            "so it holds no classes: name another with --label"
        )
    rows = pl.concat(sample.parts, how="diagonal")
    given = [("--group", options.group), ("--time", options.time != NO_TIME and options.time)]
    given += [("--drop", name) for name in options.drop]
    dropped = {columns.require(name, flag): f"given to {flag}" for flag, name in given if name}
    features: dict[str, Feature] = {}
    guessed: dict[str, pl.Series] = {}
    left_out = defaultdict(list)
    for position, name in enumerate(columns.names):
        if name == sample.label:
            continue
        known = columns.published and columns.published.feature(name)
        why = dropped.get(position) or _why_by_name(columns, name, bool(known))
        if not why and known:
            features[name] = known
            continue
        if not why:
            values = _typed(rows[name], position in columns.table.categories)
            why = _why_by_values(values, columns, sample.parts[0].height, guessed)
        if why:
            left_out[why].append(name)
        else:
            guessed[name] = values
            features[name] = Feature(name, "category" if values.dtype == pl.String else "number")
    if sample.label is not None and guessed:
        for name in _restating(guessed, rows[sample.label], options):
            left_out[SECOND_LABEL].append(features.pop(name).name)
    _report(left_out, [f for f in features.values() if f.name in guessed], tally)
    if not features:
        reasons = "; ".join(f"{listing(names)} ({why})" for why, names in left_out.items())
        raise InputError(f"{columns.table.name} has no column that can be a feature: {reasons}")
    ties = TieColumns.choose(columns, rows, left_out[TIME], options, tally)
    return FeatureSpec(tuple(features.values())), ties


def _why_by_name(columns: Columns, name: str, known: bool) -> str | None:
    why = columns.published.why_left_out(name) if columns.published else None
    return why or (None if known else leaks.by_name(name))


def _typed(texts: pl.Series, declared_category: bool) -> pl.Series:
    """Float64 if most of what the column holds is numbers, else String.

    The numbers only serve to spot leaks, so either decimal mark will do.
    """
    if not declared_category and not _CODES.fullmatch(label_name(texts.name)):
        numbers = texts.str.strip_chars().str.replace(",", ".").cast(pl.Float64, strict=False)
        rest = texts.filter(numbers.is_null()).drop_nulls()
        others = [text for text in rest.unique() if not is_missing(text)]
        parsed = {text: _either_way(text) for text in others if is_number(text)}
        words = rest.is_in([text for text in others if text not in parsed]).sum()
        if parsed:
            numbers = numbers.fill_null(
                texts.replace_strict(parsed, default=None, return_dtype=pl.Float64)
            )
        if words <= numbers.count() / 2:
            return numbers.fill_nan(None)
    return map_distinct(texts, category_text)


def _either_way(text: str) -> float | None:
    value = parse_number(text, ".")
    return parse_number(text, ",") if value is None else value


def _why_by_values(
    values: pl.Series, columns: Columns, run: int, earlier: dict[str, pl.Series]
) -> str | None:
    if not values.count():
        return "empty"
    original = earlier.get(re.sub(r"\.\d+$", "", values.name))
    if original is not None and original.equals(values):
        return COPY
    if values.dtype == pl.String:
        _refuse_units(values.drop_nulls(), columns.name)
        return leaks.by_text(values)
    return leaks.by_numbers(values.head(run), columns.table.has_header)


def _refuse_units(texts: pl.Series, source: str) -> None:
    """Measurements with their unit would otherwise pass for categories or identifiers."""
    with_unit = texts.filter(texts.str.contains(_WITH_UNIT))
    if len(with_unit) > 0.8 * len(texts) and with_unit.n_unique() > _MOST_STEPS_WITH_UNIT:
        raise InputError(
            f"{source}: {texts.name!r} holds numbers with a unit, such as {with_unit[0]!r}: "
            "remove the units, or leave the column out with --drop"
        )


def _restating(guessed: dict[str, pl.Series], texts: pl.Series, options: ReadOptions) -> list[str]:
    def key(text: str) -> str | None:
        return None if is_unlabelled(text, options.normal_labels) else label_key(text)

    labels = map_distinct(texts, key)
    normal = [
        label for label in labels.unique().drop_nulls() if is_normal(label, options.normal_labels)
    ]
    known = labels.is_not_null()
    labels = labels.filter(known)
    return leaks.restating(pl.DataFrame(guessed).filter(known), labels, labels.is_in(normal))


def _report(left_out: dict[str, list[str]], guessed: Iterable[Feature], tally: Tally) -> None:
    for why, names in left_out.items():
        tally.note(f"left out of the features: {listing(names, 40)} ({why})")
    if categories := [feature.name for feature in guessed if feature.kind == "category"]:
        tally.note(f"read as categories: {listing(categories, 40)}")
