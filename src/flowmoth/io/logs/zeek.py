"""Zeek's conn, dns, ssl, http and ssh logs as TSV or JSON, and tables that use their names."""

import re
from collections.abc import Collection
from pathlib import PurePath
from types import MappingProxyType
from typing import TYPE_CHECKING, cast

import numpy as np
import polars as pl

from flowmoth.core.events import RECORD_NAMES, Log
from flowmoth.io.logs.cells import Cells, field_key
from flowmoth.io.logs.delimited import UNSET, DelimitedParser
from flowmoth.io.logs.field_map import SENT_TEXT, field_names, joined_answers, mapped_fields
from flowmoth.io.logs.jsonlines import JsonParser, Shape
from flowmoth.io.logs.parser import LogParser
from flowmoth.io.logs.zeek_escapes import unescape, unescaped
from flowmoth.io.text import without_formula_guards

if TYPE_CHECKING:
    from flowmoth.io.logs.json_scanner import Scanned

_LOG_OF_PATH: dict[str, Log] = {
    **{log: cast("Log", log) for log in ("conn", "dns", "ssl", "http", "ssh")},
    # Packages write these while a connection is open. conn.log has it again when it ends.
    **dict.fromkeys(("open_conn", "conn_long"), "open_conn"),
}
_COUNTS = ("orig_bytes", "resp_bytes", "orig_pkts", "resp_pkts")
# Most of Zeek's logs have a time and two addresses. Where no path is given, the first log that
# has one of a record's fields is its own. Those that are not read come before their look-alikes.
_TELLING = {
    "conn": ("conn_state", *_COUNTS),
    "dns": ("query", "qtype_name", "rcode_name", "trans_id"),
    "ssl": ("server_name", "established", "ssl_history"),
    "sip": ("request_path", "call_id"),
    "http": ("uri", "request_body_len"),
    "ssh": ("auth_attempts", "auth_success", "cipher_alg"),
    "notice": ("note",),
    "files": ("fuid",),
    "weird": ("notice",),
}
_PATH = r'"(?:_path|@stream)"\s*:\s*"([\w-]{1,60})"'
_ENDS = ("orig_h", "orig_p", "resp_h", "resp_p")
_OTHER_SPELLINGS = tuple(f"id{joint}{end}" for joint in "_/" for end in _ENDS)


class ZeekTsvParser(DelimitedParser):
    number_fields = MappingProxyType(
        dict.fromkeys(("ts", "duration"), pl.Float64)
        | dict.fromkeys(("id_orig_p", "id_resp_p", "auth_attempts", *_COUNTS), pl.Int64)
    )
    source_fields = ("id_orig_h",)
    _path: str | None = None
    _set_separator = ","
    _escapes = False
    """Whether Zeek wrote the lines, and not a program that writes tables."""

    def comment(self, line: bytes) -> None:
        text = line.decode().rstrip()
        if path := re.match(r'"?#path\W+([\w-]{1,60})', text):
            self._path = path[1]
        elif text.startswith("#separator"):
            self.unset, self._set_separator = UNSET, ","
        elif setting := re.fullmatch(r"#(unset_field|empty_field|set_separator)\W(.{0,60})", text):
            if setting[1] != "set_separator":
                self.unset = self.unset | {unescape(setting[2])}
            elif setting[2]:
                self._set_separator = unescape(setting[2])

    def is_wanted(self, names: tuple[str, ...]) -> bool:
        stated, self._path = self._path, None
        self.has_short_addresses = self._escapes = (
            self.header is not None and self.header.marker == b"#"
        )
        # Filters and packages write the usual logs under paths of their own.
        path = stated if stated in _LOG_OF_PATH else _path_by_fields(names)
        log = _log_of(path, self.account.name)
        if log is None or not self.options.wants(log):
            self.other_kind = _describe(stated or path, self)
            return False
        self.log, self.fields = log, frozenset(map(field_key, field_names(log)))
        return True

    def convert(self, cells: Cells) -> pl.DataFrame:
        fields = _zeek_fields(cells, self.log)
        for name in fields.keys() & {"service", *SENT_TEXT}:
            if self._escapes:
                fields[name] = unescaped(name, fields[name], self._set_separator)
            elif self.header is not None and name in SENT_TEXT:
                fields[name] = without_formula_guards(fields[name])
        return self.records(cells, fields)


class ZeekJsonParser(JsonParser):
    shapes = MappingProxyType(
        {
            log: Shape(
                keys=(*(key for key in field_names(log) if key != "answers"), *_OTHER_SPELLINGS),
                lists={"answers": pl.List(pl.String)} if log == "dns" else {},
            )
            for log in _LOG_OF_PATH.values()
        }
    )
    record_key = "ts"
    number_keys = MappingProxyType(
        dict.fromkeys(("ts", "duration"), pl.Float64)
        | dict.fromkeys(("id.orig_p", "id.resp_p", *_COUNTS), pl.Int64)
    )
    path_keys = ("_path", "@stream")
    telling_keys = tuple(key for keys in _TELLING.values() for key in keys)
    other_records = "records of other Zeek logs"

    def by_log(self, lines: pl.DataFrame) -> list[tuple[Log | None, pl.DataFrame]]:
        parts: list[tuple[str | None, pl.DataFrame]] = []
        if lines["text"].str.contains(_PATH).any():
            lines = lines.with_columns(path=pl.col("text").str.extract(_PATH))
        if "path" in lines.columns:
            self.is_mixed = True
            stated = lines["path"].is_in(list(_LOG_OF_PATH)).fill_null(False)
            by_path = lines.filter(stated).partition_by("path", as_dict=True)
            parts += [(str(path), part) for (path,), part in by_path.items()]
            lines = lines.filter(~stated)
        for path, keys in _TELLING.items():
            if lines.is_empty():
                break
            found = lines["text"].str.contains(rf'"(?:{"|".join(keys)})"\s*:')
            parts.append((path, lines.filter(found)))
            lines = lines.filter(~found)
        return [(_log_of(path, self.account.name), part) for path, part in [*parts, (None, lines)]]

    def by_keys(self, scanned: "Scanned") -> dict[Log | None, np.ndarray]:
        stated = scanned.text_of([(key,) for key in self.path_keys])
        self.is_mixed |= stated.count() > 0
        tests = [
            (path, (stated == path).fill_null(False).to_numpy())
            for path in _LOG_OF_PATH
            if stated.count()
        ]
        tests += [
            (path, scanned.has_any([(key,) for key in keys])) for path, keys in _TELLING.items()
        ]
        found: dict[Log | None, np.ndarray] = {}
        left = scanned.is_plain
        for path, matches in tests:
            log = _log_of(path, self.account.name)
            found[log], left = found.get(log, False) | (matches & left), left & ~matches
        return found | {None: found[None] | left}

    def see_other(self, line: str) -> None:
        stated = re.search(_PATH, line)
        keys = re.findall(r'"([\w.]{1,60})"\s*:', line)
        self.other_kind = _describe(stated[1] if stated else _path_by_fields(keys), self)

    def convert(self, cells: Cells) -> pl.DataFrame:
        if cells.frame.schema.get("answers") == pl.List:
            answers = joined_answers(pl.col("answers"))
            cells = Cells(cells.frame.with_columns(answers), self.account)
        return self.records(cells, _zeek_fields(cells, self.log))


def _zeek_fields(cells: Cells, log: Log) -> dict[str, pl.Series]:
    fields = mapped_fields(cells, log)
    if log in ("http", "ssh"):
        fields["proto"] = fields["proto"].fill_null("tcp")
    return fields


def _path_by_fields(names: Collection[str]) -> str | None:
    return next((path for path, keys in _TELLING.items() if not set(keys).isdisjoint(names)), None)


def _log_of(path: str | None, file_name: str) -> Log | None:
    """Reports on open connections have conn.log's fields. In JSON only the file's name differs."""
    if path == "conn" and re.match(r"(.*:)?(open_conn|conn_long)[._]", PurePath(file_name).name):
        return "open_conn"
    return _LOG_OF_PATH.get(path or "")


def _describe(path: str | None, parser: LogParser) -> str:
    what = f"Zeek's {path}.log" if path else "a Zeek log without conn_state, bytes or packets"
    return f"{what}, which lists no {RECORD_NAMES[parser.sought]}: give {parser.sought}.log"
