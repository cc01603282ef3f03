"""The escapes in Zeek's TSV logs, decoded to the text that its JSON logs have."""

import re

import polars as pl

# Other control characters stay escaped, as they do in JSON.
_ESCAPE = re.compile(rb"\\(?:\\|x((?!7f)[2-9a-f][\da-f]|0[89acd]))", re.IGNORECASE)


def unescape(text: str) -> str:
    r"""Bytes that are no UTF-8 stay as escapes.

    >>> unescape(r"a\x2cb caf\xc3\xa9 \\x41 \xff")
    'a,b café \\x41 \\xff'
    """
    data = _ESCAPE.sub(lambda it: bytes([int(it[1], 16)]) if it[1] else b"\\", text.encode())
    return data.decode(errors="backslashreplace")


def unescaped(cells: pl.Series, set_separator: str | None) -> pl.Series:
    """The values of a field. With a separator they are sets, and are then joined by commas."""

    def members(text: str) -> str:
        return ",".join(unescape(one).replace(",", r"\x2c") for one in text.split(set_separator))

    decode = members if set_separator else unescape
    if set_separator not in (None, ","):
        escaped = cells.is_not_null()
    else:
        escaped = cells.str.contains("\\", literal=True)
    if not escaped.any():
        return cells
    values = pl.Series([decode(text) for text in cells.filter(escaped)], dtype=pl.String)
    return cells.clone().scatter(escaped.arg_true(), values)
