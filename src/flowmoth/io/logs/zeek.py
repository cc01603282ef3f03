"""Zeek's conn.log as TSV or JSON, and tables that use its field names."""

import re
from types import MappingProxyType

import polars as pl

from flowmoth.core.schema import CONNECTION_SCHEMA
from flowmoth.io.logs.cells import Cells, field_key
from flowmoth.io.logs.delimited import DelimitedParser
from flowmoth.io.logs.flows import MAX_PORT, transport
from flowmoth.io.logs.jsonlines import JsonParser
from flowmoth.io.logs.parser import Fields

_NAMES = tuple(name for name in CONNECTION_SCHEMA if name not in ("label", "family"))
_COUNTS = ("orig_bytes", "resp_bytes", "orig_pkts", "resp_pkts")
# Most of Zeek's logs have a time and two addresses. These fields are conn.log's own.
_TELLING = ("conn_state", *_COUNTS)
# Packages write these while a connection is open. conn.log has it again when it ends.
_INTERIM_LOGS = ["conn_long", "open_conn"]
_OTHER_RECORDS = "records of other Zeek logs"
_KNOWN_BY_FIELD = {
    "query": "dns",
    "uri": "http",
    "cipher": "ssl",
    "fuid": "files",
    "note": "notice",
    "auth_attempts": "ssh",
    "notice": "weird",
}
_FIRST_MILLISECONDS = 1e11  # 1973 in milliseconds; the year 5138 in seconds


def zeek_fields(cells: Cells) -> Fields:
    return {
        "ts": cells.time("ts"),
        **{name: cells.text(field_key(name)) for name in ("uid", "id.orig_h", "id.resp_h")},
        **{
            name: cells.count(field_key(name), most=MAX_PORT) for name in ("id.orig_p", "id.resp_p")
        },
        "proto": transport(cells.text("proto")),
        "service": cells.text("service"),
        "duration": cells.seconds("duration"),
        "conn_state": cells.text("conn_state"),
        **{name: cells.count(name) for name in _COUNTS},
    }


class ZeekTsvParser(DelimitedParser):
    fields = frozenset(map(field_key, _NAMES))
    number_fields = MappingProxyType(
        dict.fromkeys(("ts", "duration"), pl.Float64)
        | dict.fromkeys(("id_orig_p", "id_resp_p", *_COUNTS), pl.Int64)
    )
    source_fields = ("id_orig_h",)
    _path: str | None = None

    def comment(self, line: bytes) -> None:
        if path := re.match(rb'"?#path\W+([\w-]{1,60})', line):
            self._path = path[1].decode()

    def lists_connections(self, names: tuple[str, ...]) -> bool:
        path, self._path = self._path, None
        if path == "conn" or (path not in _INTERIM_LOGS and set(_TELLING) & set(names)):
            return True
        self.other_kind = _describe(path, names)
        return False

    def convert(self, cells: Cells) -> pl.DataFrame:
        return self.records(cells, zeek_fields(cells))


class ZeekJsonParser(JsonParser):
    pattern = rf'"({"|".join(_TELLING)})"\s*:|"(_path|@stream)"\s*:\s*"conn"'
    keys = (*_NAMES, "id_orig_h", "id_orig_p", "id_resp_h", "id_resp_p", "_path", "@stream")
    nested_keys = MappingProxyType({"id": ("orig_h", "orig_p", "resp_h", "resp_p")})
    other_records = _OTHER_RECORDS

    def see_other(self, line: str) -> None:
        path = re.search(r'"(?:_path|@stream)"\s*:\s*"([\w-]{1,60})"', line)
        self.is_mixed = path is not None
        keys = tuple(re.findall(r'"([\w.]{1,60})"\s*:', line))
        self.other_kind = _describe(path[1] if path else None, keys)

    def convert(self, cells: Cells) -> pl.DataFrame:
        cells = cells.without(cells.raw("_path", "@stream").is_in(_INTERIM_LOGS), _OTHER_RECORDS)
        fields = zeek_fields(cells)
        # LogAscii::json_timestamps may ask for whole milliseconds.
        ts = fields["ts"]
        in_milliseconds = (ts >= _FIRST_MILLISECONDS) & ~cells.raw("ts").str.contains(r"\D")
        ts = pl.Series(ts.to_numpy() / 1000).zip_with(in_milliseconds.fill_null(False), ts)
        return self.records(cells, {**fields, "ts": ts})


def _describe(path: str | None, names: tuple[str, ...]) -> str:
    path = path or next((log for name, log in _KNOWN_BY_FIELD.items() if name in names), None)
    what = (
        f"Zeek's {path}.log" if path else f"a Zeek log without {', '.join(_TELLING[:2])} or packets"
    )
    return f"{what}, which lists no connections: give conn.log"
