"""The escapes in Zeek's TSV logs, decoded to the text that its JSON logs have."""

import re

import polars as pl

# Other control characters stay escaped, as they do in JSON.
_ESCAPE = re.compile(rb"\\(?:\\|x((?!7f)[2-9a-f][\da-f]|0[89acd]))", re.IGNORECASE)
_SETS = ("service", "answers")


def unescape(text: str) -> str:
    r"""Bytes that are no UTF-8 stay as escapes.

    >>> unescape(r"a\x2cb caf\xc3\xa9 \\x41 \xff")
    'a,b café \\x41 \\xff'
    """
    data = _ESCAPE.sub(lambda it: bytes([int(it[1], 16)]) if it[1] else b"\\", text.encode())
    return data.decode(errors="backslashreplace")


def unescaped(name: str, cells: pl.Series, set_separator: str) -> pl.Series:
    """The values of a field. Those of a set are joined by commas, and keep their own escaped."""

    def members(text: str) -> str:
        return ",".join(unescape(one).replace(",", r"\x2c") for one in text.split(set_separator))

    decode = members if name in _SETS else unescape
    if name in _SETS and set_separator != ",":
        escaped = cells.is_not_null()
    else:
        escaped = cells.str.contains("\\", literal=True)
    if not escaped.any():
        return cells
    values = pl.Series([decode(text) for text in cells.filter(escaped)], dtype=pl.String)
    values = values.str.to_lowercase() if name == "query" else values
    return cells.clone().scatter(escaped.arg_true(), values)
