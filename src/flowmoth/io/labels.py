"""Label text: its clean form, and whether it means normal, an attack or nothing."""

import re
from collections.abc import Callable, Collection, Iterable

import polars as pl

from flowmoth.core.schema import NORMAL
from flowmoth.errors import InputError
from flowmoth.io.text import one_spelling

NORMAL_LABELS = frozenset({"normal", "benign", "0", "false", "normal traffic", "benigntraffic"})
UNLABELLED = frozenset(
    {"", "-", "?", "(empty)", "n/a", "#n/a", "na", "nan", "null"}
    | {"background", "unknown", "unlabeled", "unlabelled"}
)

# CIC-IDS2017 has an en dash in Windows-1252, which its copies have mangled in each of these ways.
_DASHES = re.compile("\u00ef\u00bf\u00bd|\u00e2\u20ac\u201c|\u00c2?[\x96\u2010-\u2015\ufffd]")
_WHOLE_NUMBER = re.compile(r"(-?\d+)[.,]0+")
_FORMULA_GUARD = re.compile("^'(?=[-=+@])")  # as in the CSV files that we write
_LISTED = 12


def clean_label(text: str) -> str:
    """A label without the marks of how it was saved. Its letters keep their case.

    >>> clean_label(" smurf. "), clean_label("1.0")
    ('smurf', '1')
    """
    text = " ".join(_DASHES.sub("-", one_spelling(text)).split()).removesuffix(".")
    text = _FORMULA_GUARD.sub("", text)
    whole = _WHOLE_NUMBER.fullmatch(text)
    return whole[1] if whole else text


def label_key(text: str) -> str:
    """The form in which labels are compared."""
    return clean_label(text).casefold()


def is_normal(text: str, normal_labels: Collection[str] = ()) -> bool:
    """Whether a label means normal. The user's `normal_labels` replace the usual ones."""
    return label_key(text) in ({label_key(label) for label in normal_labels} or NORMAL_LABELS)


def is_unlabelled(text: str, normal_labels: Collection[str] = ()) -> bool:
    """Whether a label says nothing of the row, as `Background` and an empty cell do."""
    return label_key(text) in UNLABELLED and not is_normal(text, normal_labels)


def family_of(text: str, normal_labels: Collection[str] = ()) -> str | None:
    """NORMAL, None for no label, or else the clean label as the name of its own family."""
    if is_normal(text, normal_labels):
        return NORMAL
    if is_unlabelled(text):
        return None
    label = clean_label(text)
    # Where the user has named other labels as normal, this one must not pass for that family.
    return f"labelled {label}" if label == NORMAL else label


def map_distinct(values: pl.Series, convert: Callable[[str], str | None]) -> pl.Series:
    """Apply `convert` once to each distinct string. Nulls stay null."""
    values = values.cast(pl.String)
    mapping = {value: convert(value) for value in values.unique(maintain_order=True).drop_nulls()}
    if all(old == new for old, new in mapping.items()):
        return values
    return values.replace_strict(mapping, default=None, return_dtype=pl.String)


def check_normal_labels(labels: Iterable[str], normal_labels: Iterable[str]) -> None:
    """Raise InputError if one of the user's normal labels is not among the distinct `labels`."""
    present = {label_key(label): clean_label(label) for label in labels}
    for wanted in normal_labels:
        if label_key(wanted) not in present:
            raise InputError(
                f"--normal-label {wanted!r} matches no label; "
                f"the labels are {listing(sorted(present.values()))}"
            )


def listing(items: Iterable[str], most: int = _LISTED) -> str:
    """The items for a one-line message, with a count in place of those past `most`."""
    names = list(items)
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(name[:60] for name in names[:most]) + more
