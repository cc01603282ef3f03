"""Which column of a table is the label, and which supplies each feature."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from flowmoth.core.schema import FeatureSpec, name_key
from flowmoth.core.tally import Tally
from flowmoth.errors import InputError
from flowmoth.io.labels import label_key, listing
from flowmoth.io.tables.cells import is_missing, is_number
from flowmoth.io.tables.published import Published, recognise
from flowmoth.io.tables.table import Table, numbered
from flowmoth.io.text import one_spelling

LABEL_NAMES = (
    *("label", "labels", "class label", "attack cat", "attack category", "attack type"),
    *("attack name", "attack label", "detailed label", "attack", "is attack", "is malicious"),
)
"""Names that no measurement has, in order of preference."""
_LIKELY_LABEL_NAMES = ("class", "target", "outcome", "y")
_LISTED_COLUMNS = 100


@dataclass(frozen=True)
class Columns:
    """A table, with the published set that it belongs to."""

    table: Table
    published: Published | None
    written: Sequence[str] = ()
    """The input's own names, where the published ones have taken their place."""

    @staticmethod
    def of(table: Table) -> "Columns":
        named, published = recognise(table)
        return Columns(named, published, table.columns if named is not table else ())

    @property
    def name(self) -> str:
        return self.table.name

    @property
    def names(self) -> list[str]:
        return self.table.columns

    def key(self, name: str) -> str:
        return self.published.key(name) if self.published else name_key(name)

    def find(self, wanted: str) -> int | None:
        """The position of a column given by name or by number from 1."""
        for key in (wanted, self.key(one_spelling(wanted))):
            if key in self._places:
                return self._places[key]
        if wanted.isdecimal() and 1 <= int(wanted[:9]) <= len(self.names):
            return int(wanted[:9]) - 1
        return None

    @cached_property
    def _places(self) -> dict[str, int]:
        exact = {name: position for position, name in enumerate(self.names)}
        written = {name: position for position, name in enumerate(self.written)}
        return written | {self.key(name): exact[name] for name in reversed(self.names)} | exact

    def require(self, wanted: str, option: str) -> int:
        position = self.find(wanted)
        if position is not None:
            return position
        there = (
            f"its columns are {listing(self.names, _LISTED_COLUMNS)}"
            if self.table.has_header
            else f"it has no header, so give a number from 1 to {len(self.names)}"
        )
        raise InputError(f"{option} {wanted!r} matches no column of {self.name}; {there}")

    def label(self, wanted: str | None) -> int | None:
        """The position of the label column that was asked for, or else of an obvious one."""
        if wanted is not None:
            # pandas numbers columns from 0 and we from 1, so 41 and 42 may both be KDD's label.
            usual = self.label(None) if self.written else None
            return usual if usual is not None and wanted == str(usual + 1) else self.find(wanted)
        known = self.published.labels if self.published else ()
        keys = {label_name(name): position for position, name in enumerate(self.names)}
        for name in (*known, *LABEL_NAMES, *_LIKELY_LABEL_NAMES):
            if name in keys:
                return keys[name]
        return len(self.names) - 1 if self._ends_in_labels() else None

    def _ends_in_labels(self) -> bool:
        last = {label_key(row[-1]) for row in self.table.first_rows}
        return not self.table.has_header and not last.isdisjoint({"normal", "benign"})

    def lined_up(self, spec: FeatureSpec, label: str | None, tally: Tally) -> "Columns":
        """These columns under the names that `spec` knows them by."""
        names = self.names
        if all(name.startswith("column ") and name[7:].isdecimal() for name in spec.names):
            if not self.table.has_header or label is None or label.isdecimal():
                names = self._numbers_for(spec, label)
        elif not self.table.has_header:
            names = self._in_order_of(spec, label, tally)
        else:
            given = set(names)
            wanted = {self.key(name): name for name in spec.names if name not in given}
            exact = set(spec.names)
            names = [name if name in exact else wanted.pop(self.key(name), name) for name in names]
        return replace(self, table=replace(self.table, columns=names))

    def _numbers_for(self, spec: FeatureSpec, label: str | None) -> list[str]:
        """Names for a model that was trained without a header. Its label column may be absent."""
        width = len(self.names)
        numbers = [numbered(position) for position in range(width + 1)]
        needed = max(int(name[7:]) for name in spec.names)
        if width == len(spec.names):
            return spec.names
        if width == needed - 1 and label is not None and label.isdecimal():
            return [name for name in numbers if name != f"column {int(label)}"][:width]
        last = int(label) if label is not None and label.isdecimal() else needed + 1
        if width > max(needed, last):
            raise InputError(
                f"{self.name} has {width} columns, but the model knows its features by "
                f"their places in a table of at most {max(needed, last)}"
            )
        return numbers[:width]

    def _in_order_of(self, spec: FeatureSpec, label: str | None, tally: Tally) -> list[str]:
        """Names for a table without a header that has just the features, and perhaps a label."""
        extra = len(self.names) - len(spec.names)
        last = [row[-1] for row in self.table.first_rows]
        worded = any(not is_number(cell) and not is_missing(cell) for cell in last)
        names = spec.names
        if extra == 1 and label is not None and label.isdecimal():
            names.insert(int(label) - 1, "label")
        elif extra == 1 and (self._ends_in_labels() or (worded and not spec.categorical[-1])):
            names.append(label or "label")
        elif extra:
            raise InputError(
                f"{self.name} has no header, and its {len(self.names)} columns are not the "
                f"model's {len(names)} features ({listing(names, 8)}): add a header that names them"
            )
        tally.note(f"{self.name} has no header: its columns are taken in the model's order")
        return names

    def positions(self, spec: FeatureSpec) -> dict[str, int]:
        """Where each feature of `spec` stands."""
        try:
            matched = spec.match(self.names)
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from None
        places = {name: position for position, name in enumerate(self.names)}
        return {feature: places[column] for feature, column in matched.items()}


def label_name(name: str) -> str:
    return name_key(name.replace("-", " ")).strip("'")
