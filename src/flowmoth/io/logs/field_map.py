"""From the cells of a log to the fields of `LOG_SCHEMAS`, by a declared map of their names."""

from collections.abc import Callable, Mapping
from functools import partial
from types import MappingProxyType

import polars as pl

from flowmoth.core.events import LOG_SCHEMAS, Log
from flowmoth.io.logs.cells import Cells, field_key
from flowmoth.io.logs.flows import MAX_PORT, transport

FieldMap = Mapping[str, tuple[str, ...]]
"""For a field, the cells that may hold it: the first that a record has. Otherwise its own name."""

SENT_TEXT = ("query", "answers", "server_name", "method", "host", "uri", "user_agent")
"""Text from the wire, in which padding and words such as `null` are part of the value."""

_LABELS = ("label", "family")
_MAX_INT32, _MAX_COUNT = (1 << 31) - 1, 1 << 62
_TRUE, _FALSE = ["t", "true", "1"], ["f", "false", "0"]


def field_names(log: Log) -> list[str]:
    """The fields that a sensor supplies."""
    return [name for name in LOG_SCHEMAS[log] if name not in _LABELS]


def mapped_fields(
    cells: Cells, log: Log, names: FieldMap = MappingProxyType({})
) -> dict[str, pl.Series]:
    """Each field of the log, checked as its kind of value needs."""
    return {
        name: _READERS.get(name, Cells.text)(cells, *names.get(name, (field_key(name),)))
        for name in field_names(log)
    }


def joined_answers(answers: pl.Expr) -> pl.Expr:
    """A list of DNS answers as the text of the `answers` field."""
    escaped = answers.list.eval(pl.element().str.replace_all(",", r"\x2c", literal=True))
    return escaped.list.join(",").replace("", None)


def _sent_text(cells: Cells, *names: str) -> pl.Series:
    text = cells.raw(*names)
    if _is_padded(cells):
        text = text.str.strip_chars(" ")
    empty = text == ""
    return text.set(empty.fill_null(False), None) if empty.any() else text


def _is_padded(cells: Cells) -> bool:
    """Whether the table pads its cells. An address has no spaces of its own."""
    return len(cells) > 0 and " " in (cells.raw("id_resp_h")[0] or "")


def _domain(cells: Cells, *names: str) -> pl.Series:
    return _sent_text(cells, *names).str.strip_suffix(".").str.to_lowercase()


def _count(cells: Cells, *names: str, most: int = _MAX_COUNT) -> pl.Series:
    """Most columns have been read as numbers already, and need only a look at their range."""
    raw = cells.raw(*names)
    if raw.dtype == pl.Int64 and (raw.min() or 0) >= 0 and (raw.max() or 0) <= most:  # type: ignore[operator]
        return raw
    return cells.count(*names, most=most)


def _truth(cells: Cells, *names: str) -> pl.Series:
    words = cells.text(*names).str.to_lowercase()
    return words.is_in(_TRUE).set(~words.is_in(_TRUE + _FALSE).fill_null(False), None)


_READERS: dict[str, Callable[..., pl.Series]] = {
    "ts": Cells.time,
    "duration": Cells.seconds,
    "proto": lambda cells, *names: transport(cells.text(*names)),
    "auth_success": _truth,
    **dict.fromkeys(("id.orig_p", "id.resp_p"), partial(_count, most=MAX_PORT)),
    **dict.fromkeys(("auth_attempts", "severity"), partial(_count, most=_MAX_INT32)),
    **dict.fromkeys(("orig_bytes", "resp_bytes", "orig_pkts", "resp_pkts"), _count),
    "signature_id": _count,
    **dict.fromkeys(SENT_TEXT, _sent_text),
    "query": _domain,
}
