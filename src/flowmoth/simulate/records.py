"""Building connection records whose counts a real exchange of packets could have."""

from ipaddress import IPv4Address
from typing import Any

import numpy as np
import polars as pl

from flowmoth.core.schema import CONNECTION_SCHEMA, NORMAL

SEGMENT_BYTES = 1460
ESTABLISHED = ("SF", "S1", "RSTO", "RSTR")
EPHEMERAL_PORTS = range(32768, 61000)

# Packets of an established TCP connection before and after its data, for each side.
OPENING_PACKETS = {"orig": 2, "resp": 1}
CLOSING_PACKETS = {"orig": {"SF": 2, "RSTO": 1}, "resp": {"SF": 1, "RSTR": 1}}

_KEEPALIVE_SECONDS = 45
_UID_LETTERS = np.frombuffer(
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz", np.uint8
)
_UID_LENGTH = 18
_DRAFT_DEFAULTS = {
    "orig": (pl.UInt32, None),
    "orig_port": (pl.Int32, None),
    "resp": (pl.UInt32, None),
    "port": (pl.Int32, None),
    "subject": (pl.UInt32, None),  # the address whose name is used, if not the responder's
    "proto": (pl.String, "tcp"),
    "service": (pl.String, None),
    "conn_state": (pl.String, "SF"),
    "duration": (pl.Float64, 0.0),
    "orig_bytes": (pl.Int64, 0),
    "resp_bytes": (pl.Int64, 0),
    "label": (pl.String, NORMAL),
    "family": (pl.String, NORMAL),
}


def address(text: str) -> int:
    return int(IPv4Address(text))


def draft(ts: np.ndarray, **fields: Any) -> pl.DataFrame:
    """Connections starting at `ts`. Each field is one value or an array; addresses are integers.

    `finish` fills in what is left: ids, packet counts, and originator ports where none is given.
    """
    values = {name: default for name, (_, default) in _DRAFT_DEFAULTS.items()} | fields
    return pl.DataFrame({"ts": ts}, schema={"ts": pl.Float64}).with_columns(
        (pl.Series(value) if isinstance(value, np.ndarray | pl.Series) else pl.lit(value))
        .cast(_DRAFT_DEFAULTS[name][0])
        .alias(name)
        for name, value in values.items()
    )


def choose(rng: np.random.Generator, count: int, shares: dict[str, float]) -> pl.Series:
    """Words drawn in the given proportions."""
    weights = np.array(list(shares.values()))
    return pl.Series(list(shares)).gather(rng.choice(len(shares), count, p=weights / weights.sum()))


def around(
    rng: np.random.Generator, count: int, median: float, spread: float, least: float = 0.0
) -> np.ndarray:
    """Log-normal values, as sizes and durations on real networks roughly are."""
    deviations = rng.standard_normal(count).clip(-3, 3)
    return np.maximum(median * np.exp(spread * deviations), least)


def finish(drafts: list[pl.DataFrame], rng: np.random.Generator) -> pl.DataFrame:
    """Whole records with CONNECTION_SCHEMA, in order of their end."""
    return finish_with_subjects(drafts, rng).drop("subject")


def finish_with_subjects(drafts: list[pl.DataFrame], rng: np.random.Generator) -> pl.DataFrame:
    rows = pl.concat(drafts).sort("ts", maintain_order=True)
    rows = _with_packets(_without_the_unsent(rows))
    turn = pl.int_range(pl.len()).over("orig") + pl.col("orig").cast(pl.Int64) * 7919
    next_port = EPHEMERAL_PORTS.start + (turn + int(rng.integers(1 << 16))) % len(EPHEMERAL_PORTS)
    # Zeek leaves the duration and the sizes unset for a connection of one packet.
    lasted = pl.col("orig_pkts") + pl.col("resp_pkts") > 1
    rows = rows.with_columns(
        pl.col("ts").round(6),
        pl.when(lasted).then(pl.col("duration").clip(1e-4).round(6)),
        pl.when(lasted).then(pl.col("orig_bytes", "resp_bytes")),
        _uids(rng, rows.height).alias("uid"),
        _dotted(rows["orig"]).alias("id.orig_h"),
        pl.col("orig_port").fill_null(next_port).alias("id.orig_p"),
        _dotted(rows["resp"]).alias("id.resp_h"),
        pl.col("port").alias("id.resp_p"),
    )
    fields = (pl.col(name).cast(kind) for name, kind in CONNECTION_SCHEMA.items())
    rows = rows.select(*fields, pl.coalesce("subject", "resp"))
    return rows.sort(end_time(), maintain_order=True)


def end_time() -> pl.Expr:
    return pl.col("ts") + pl.col("duration").fill_null(0)


def _without_the_unsent(rows: pl.DataFrame) -> pl.DataFrame:
    """A failed attempt carries no payload and lasts one round trip at most."""
    failed = (pl.col("proto") == "tcp") & ~pl.col("conn_state").is_in(ESTABLISHED)
    unanswered = failed | (pl.col("conn_state") == "S0")
    return rows.with_columns(
        service=pl.when(~failed).then("service"),
        duration=pl.when(failed).then(pl.col("duration") % 0.05).otherwise("duration"),
        orig_bytes=pl.when(failed).then(0).otherwise("orig_bytes"),
        resp_bytes=pl.when(unanswered).then(0).otherwise("resp_bytes"),
    )


def _with_packets(rows: pl.DataFrame) -> pl.DataFrame:
    state = pl.col("conn_state")

    def segments(side: str) -> pl.Expr:
        return (pl.col(f"{side}_bytes") + SEGMENT_BYTES - 1) // SEGMENT_BYTES

    def packets(side: str, other: str, when_failed: pl.Expr) -> pl.Expr:
        acknowledgements = segments(other) // 4
        keepalives = (pl.col("duration") // _KEEPALIVE_SECONDS).cast(pl.Int64)
        closing = state.replace_strict(CLOSING_PACKETS[side], default=0, return_dtype=pl.Int64)
        control = OPENING_PACKETS[side] + acknowledgements + keepalives + closing
        return (
            pl.when(pl.col("proto") != "tcp")
            .then(segments(side))
            .when(state.is_in(ESTABLISHED))
            .then(segments(side) + control)
            .otherwise(when_failed)
        )

    return rows.with_columns(
        orig_pkts=packets("orig", "resp", pl.lit(1)),
        resp_pkts=packets("resp", "orig", (state == "REJ").cast(pl.Int64)),
    )


def _uids(rng: np.random.Generator, count: int) -> pl.Series:
    letters = _UID_LETTERS[rng.integers(len(_UID_LETTERS), size=(count, _UID_LENGTH), dtype="u1")]
    letters[:, 0] = ord("C")
    return pl.Series(letters.view(f"S{_UID_LENGTH}").ravel(), dtype=pl.Binary).cast(pl.String)


def _dotted(addresses: pl.Series) -> pl.Series:
    distinct = addresses.unique()
    octets = [pl.first() // (1 << shift) % 256 for shift in (24, 16, 8, 0)]
    texts = distinct.to_frame().select(pl.format("{}.{}.{}.{}", *octets)).to_series()
    return addresses.replace_strict(distinct, texts, return_dtype=pl.String)
