"""What a sensor saw: records of several logs under Zeek's names, and one clock."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import polars as pl

from flowmoth.core.schema import CONNECTION_SCHEMA

Log = Literal["conn", "open_conn", "dns", "ssl", "http", "ssh", "alert"]

END_TIME = pl.col("ts") + pl.col("duration").fill_null(0.0)
"""When a connection ended."""

_OF_A_CONNECTION = {
    name: CONNECTION_SCHEMA[name]
    for name in ("ts", "uid", "id.orig_h", "id.orig_p", "id.resp_h", "id.resp_p", "proto")
}
"""`ts` is the record's own time. `uid` is that of its connection, where that has one."""

LOG_SCHEMAS: dict[Log, pl.Schema] = {
    "conn": CONNECTION_SCHEMA,
    # Reports on connections that had not ended. Each counts from the connection's start.
    "open_conn": CONNECTION_SCHEMA,
    "dns": pl.Schema(
        _OF_A_CONNECTION
        | {
            "query": pl.String,  # in lower case, without a final dot
            "qtype_name": pl.String,  # A, AAAA, TXT and so on
            "rcode_name": pl.String,  # NOERROR, NXDOMAIN and so on; null without a response
            "answers": pl.String,  # joined by commas; a comma inside an answer is \x2c
        }
    ),
    "ssl": pl.Schema(_OF_A_CONNECTION | {"server_name": pl.String}),
    "http": pl.Schema(
        _OF_A_CONNECTION
        | {
            "method": pl.String,
            "host": pl.String,  # the Host header as it was sent, perhaps with a port
            "uri": pl.String,
            "user_agent": pl.String,
        }
    ),
    "ssh": pl.Schema(
        _OF_A_CONNECTION
        | {
            "auth_attempts": pl.Int32,
            "auth_success": pl.Boolean,  # null when the sensor could not tell
        }
    ),
    # A sensor's own alerts. Addresses and ports are those of the connection, not of the packet.
    "alert": pl.Schema(
        _OF_A_CONNECTION
        | {
            "signature": pl.String,
            "signature_id": pl.Int64,
            "category": pl.String,
            "severity": pl.Int32,  # 1 is the most severe
        }
    ),
}
"""Addresses are in their one short form, as `ipaddress` prints them."""

RECORD_NAMES: dict[Log, str] = {
    "conn": "connections",
    "open_conn": "reports on open connections",
    "dns": "DNS records",
    "ssl": "TLS records",
    "http": "HTTP records",
    "ssh": "SSH records",
    "alert": "sensor alerts",
}
"""What each log lists, in the words of messages and of the tally."""


def record_times(records: pl.DataFrame) -> np.ndarray:
    """When each record was complete: the end of a connection, and otherwise its `ts`."""
    times = records["ts"].to_numpy()
    if "duration" not in records.columns:
        return times
    return times + np.nan_to_num(records["duration"].to_numpy(), posinf=np.inf)


def _none_of(log: Log) -> Any:
    empty = pl.DataFrame(schema=LOG_SCHEMAS[log])
    return field(default_factory=lambda: empty)


@dataclass(frozen=True, eq=False)
class Events:
    """One step of a stream: a frame for each log, in its schema of `LOG_SCHEMAS`.

    In a stream, a connection's ssl and http records come with it or before it.
    """

    conn: pl.DataFrame = _none_of("conn")
    open_conn: pl.DataFrame = _none_of("open_conn")
    dns: pl.DataFrame = _none_of("dns")
    ssl: pl.DataFrame = _none_of("ssl")
    http: pl.DataFrame = _none_of("http")
    ssh: pl.DataFrame = _none_of("ssh")
    alert: pl.DataFrame = _none_of("alert")
    clock: float | None = None
    """All that ended before this time has been given, bar late records. None if unknown."""

    def __len__(self) -> int:
        return sum(frame.height for _, frame in self.logs())

    def logs(self) -> Iterator[tuple[Log, pl.DataFrame]]:
        """The logs that have records."""
        return ((log, frame) for log in LOG_SCHEMAS if (frame := getattr(self, log)).height)

    @staticmethod
    def of(frames: Mapping[Log, pl.DataFrame], clock: float | None = None) -> "Events":
        return Events(**{str(log): frame for log, frame in frames.items()}, clock=clock)

    @staticmethod
    def concat(steps: Sequence["Events"]) -> "Events":
        """The records of all the steps, with the last clock."""
        parts: dict[Log, list[pl.DataFrame]] = {}
        for step in steps:
            for log, frame in step.logs():
                parts.setdefault(log, []).append(frame)
        clock = next((step.clock for step in reversed(steps) if step.clock is not None), None)
        return Events.of({log: pl.concat(frames) for log, frames in parts.items()}, clock)
