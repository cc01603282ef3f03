"""The first calls of each hour, kept so that a rhythm can be measured later.

A call is one Int64: its millisecond in the hour, and then the bytes sent, the bytes received and
the duration, each as twelve bits on a logarithmic scale. Calls therefore sort by time.
"""

import polars as pl

MOST_CALLS = 32
"""Kept for each row of a rollup. Unlike a histogram of gaps, they merge exactly."""
SLOT_MS = 500
"""Of the starts in one slot only the first is kept, so that a burst does not use up the room."""

_FIELD = 1 << 12
_UNKNOWN = _FIELD - 1
_STEPS = 128  # for each factor of e
_MILLISECOND = _FIELD**3


def packed_call(
    millisecond: pl.Expr, sent: pl.Expr, received: pl.Expr, seconds: pl.Expr
) -> pl.Expr:
    call = millisecond
    for amount in (sent, received, seconds * 1000):
        code = (amount.cast(pl.Float32).log1p() * _STEPS + 0.5).clip(0, _UNKNOWN - 1).cast(pl.Int64)
        call = call * _FIELD + code.fill_null(_UNKNOWN)
    return call


def call_millisecond(call: pl.Expr) -> pl.Expr:
    return call // _MILLISECOND


def call_sent(call: pl.Expr) -> pl.Expr:
    return _amount(call // _FIELD**2)


def call_received(call: pl.Expr) -> pl.Expr:
    return _amount(call // _FIELD)


def call_duration(call: pl.Expr) -> pl.Expr:
    return _amount(call) / 1000


def _amount(shifted: pl.Expr) -> pl.Expr:
    code = shifted % _FIELD
    return pl.when(code != _UNKNOWN).then((code / _STEPS).exp() - 1)


def first_calls(calls: pl.Series) -> pl.Series:
    """Each list cut down to the first call of each of its first `MOST_CALLS` slots."""
    row, call = pl.col("index"), pl.col("call")
    slot = call_millisecond(call) // SLOT_MS
    return (
        calls.list.sort()
        .to_frame("call")
        .with_row_index()
        .explode("call", empty_as_null=False)
        .filter(row.ne_missing(row.shift()) | slot.ne_missing(slot.shift()))
        .group_by(row, maintain_order=True)
        .agg(call.head(MOST_CALLS))["call"]
        .alias(calls.name)
    )
