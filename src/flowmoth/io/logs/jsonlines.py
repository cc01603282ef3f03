"""Logs of JSON objects."""

import json
import re
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl

from flowmoth.core.schema import ReadOptions
from flowmoth.io.logs.account import Account
from flowmoth.io.logs.cells import Cells, field_key
from flowmoth.io.logs.layout import Layout
from flowmoth.io.logs.parser import LogParser, no_connections

MAX_DEPTH = 64

_LABEL_KEYS = ("label", "detailedlabel", "detailed-label", "detailed_label", "family")
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?')
_NOT_AN_OBJECT = "is not one whole JSON object"


class JsonParser(LogParser):
    """Only lines that match `pattern` are decoded, and of those only the `keys`."""

    pattern: str
    keys: tuple[str, ...]
    nested_keys: Mapping[str, tuple[str, ...]]
    other_records: str
    """The tally's name for the records that describe no connection."""

    def __init__(self, account: Account, options: ReadOptions):
        super().__init__(account, options)
        self._layout = Layout(account)
        own_label = options.label is not None and options.label not in _LABEL_KEYS
        labels = {str(options.label): "label"} if own_label else {key: key for key in _LABEL_KEYS}
        self._names = {key: key for key in self.keys} | labels
        self._schema: dict[str, Any] = dict.fromkeys(self._names, pl.String)
        for outer, inner in self.nested_keys.items():
            self._schema[outer] = pl.Struct(dict.fromkeys(inner, pl.String))

    @abstractmethod
    def convert(self, cells: Cells) -> pl.DataFrame:
        """The connections among these records."""

    @abstractmethod
    def see_other(self, line: str) -> None:
        """Set `other_kind` from the first record that describes no connection."""

    def feed(self, block: bytes) -> pl.DataFrame:
        lines = self._layout.records(block, self.next_line)
        self.next_line += block.count(b"\n")
        self.account.read(lines.height)
        whole = lines["text"].str.starts_with("{") & lines["text"].str.ends_with("}")
        lines = self._sound(lines, whole, _NOT_AN_OBJECT)
        wanted = lines["text"].str.contains(self.pattern)
        if not wanted.all():
            self.account.passed_over(self.other_records, int((~wanted).sum()))
            if self.other_kind is None:
                self.see_other(lines["text"].filter(~wanted)[0])
        frames = list(self._decoded(self._shallow(lines.filter(wanted))))
        if not frames:
            return no_connections()
        return self.convert(Cells(self._flattened(pl.concat(frames).rechunk()), self.account))

    def end(self) -> None:
        self._layout.end(self.next_line)

    def _sound(self, lines: pl.DataFrame, sound: pl.Series, fault: str) -> pl.DataFrame:
        if sound.all():
            return lines
        self.account.damaged(lines["line"].filter(~sound).to_list(), fault)
        return lines.filter(sound)

    def _shallow(self, lines: pl.DataFrame) -> pl.DataFrame:
        """Deep nesting would overflow the decoder's stack."""
        text = lines["text"]
        sound = text.str.count_matches(r"[\[{]") <= MAX_DEPTH
        for place in (~sound).arg_true():
            sound[place] = _depth(text[place]) <= MAX_DEPTH
        return self._sound(lines, sound, f"is nested deeper than the limit of {MAX_DEPTH} levels")

    def _decoded(self, lines: pl.DataFrame, checked: bool = False) -> Iterator[pl.DataFrame]:
        if lines.is_empty():
            return
        text = lines["text"].str.join("\n").item().encode()
        try:
            frame = pl.read_ndjson(text, schema=self._schema, ignore_errors=True)
        except pl.exceptions.PolarsError:
            # Polars does not say which line it refused, and refuses a few that Python accepts.
            if not checked:
                sound = pl.Series([_is_json(line) for line in lines["text"]])
                yield from self._decoded(self._sound(lines, sound, _NOT_AN_OBJECT), checked=True)
            elif lines.height == 1:
                self.account.damaged(lines["line"].to_list(), _NOT_AN_OBJECT)
            else:
                for half in lines.iter_slices((lines.height + 1) // 2):
                    yield from self._decoded(half, checked=True)
        else:
            yield frame.with_columns(lines["line"])

    def _flattened(self, frame: pl.DataFrame) -> pl.DataFrame:
        spellings: dict[str, list[pl.Expr]] = {}
        for key, name in self._names.items():
            spellings.setdefault(field_key(name), []).append(pl.col(key))
        for outer, keys in self.nested_keys.items():
            for key in keys:
                spellings.setdefault(f"{outer}_{key}", []).append(pl.col(outer).struct.field(key))
        return frame.select("line", **{name: pl.coalesce(each) for name, each in spellings.items()})


def _depth(line: str) -> int:
    data = np.frombuffer(_STRING.sub(b"", line.encode()), np.uint8)
    steps = np.isin(data, list(b"[{")).view(np.int8) - np.isin(data, list(b"]}")).view(np.int8)
    return int(steps.cumsum(dtype=np.int32).max(initial=0))


def _is_json(line: str) -> bool:
    try:
        json.loads(line, parse_constant=int)  # int refuses NaN and Infinity, as JSON does
    except ValueError:
        return False
    return True
