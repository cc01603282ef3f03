"""What is kept of an incident while it is open."""

import hashlib
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import polars as pl

from flowmoth.core.events import END_TIME
from flowmoth.features.connection import SERVICE_PORT
from flowmoth.incidents.census import Census

FIRST_SAMPLES = 4
MAX_MERGED = 100


class Alert(NamedTuple):
    """The fields of an alert that grouping reads."""

    time: float
    family: str
    confidence: float | None
    was_unusual: bool
    source: str
    target: str
    port: int | None
    proto: str
    start: float
    end: float
    unanswered: bool
    refused: bool
    sent: int
    received: int
    packets: int


_REFUSED = pl.col("conn_state").is_in(["REJ", "RSTR", "RSTRH"]).fill_null(False)
ALERT_FIELDS = (
    pl.col("time", "family", "confidence", "was_unusual", "id.orig_h", "id.resp_h"),
    SERVICE_PORT.alias("port"),
    pl.col("proto").fill_null("unknown_transport"),
    pl.col("ts"),
    END_TIME.alias("end"),
    (pl.col("failed") & ~_REFUSED).alias("unanswered"),
    (pl.col("failed") & _REFUSED).alias("refused"),
    pl.col("orig_bytes", "resp_bytes", "orig_pkts").fill_null(0),
)
"""The columns of `Alert`, from those of `ALERT_SCHEMA`."""


@dataclass(slots=True, eq=False)
class Track:
    id: str
    family: str
    source_key: Hashable
    """Alerts with this source join, unless it is None. Likewise `target_key`."""
    target_key: Hashable
    start: float
    end: float
    last_alert: float = 0.0
    sources: Census[str] = field(default_factory=Census)
    targets: Census[str] = field(default_factory=Census)
    ports: Census[int] = field(default_factory=Census)
    protocols: dict[str, int] = field(default_factory=dict)
    connections: int = 0
    unanswered: int = 0
    refused: int = 0
    sent: int = 0
    received: int = 0
    packets: int = 0
    longest: float = 0.0
    """The duration of its longest connection."""
    confidence: float = 0.0
    """That of the most telling alert; 0 while there are only lead-ins."""
    telling: dict[str, Any] = field(default_factory=dict)
    samples: list[dict[str, Any]] = field(default_factory=list)
    withdrawn: int = 0
    """How many of its connections another incident has since claimed."""
    merged: list[str] = field(default_factory=list)
    announced: bool = False
    ended: bool = False

    @staticmethod
    def begin(alert: Alert, source_key: Hashable, target_key: Hashable) -> "Track":
        origin = (alert.family, alert.source, alert.target, alert.port, f"{alert.start:.6f}")
        digest = hashlib.blake2b(repr(origin).encode(), digest_size=6).hexdigest()
        return Track(digest, alert.family, source_key, target_key, alert.start, alert.end)

    @property
    def entries(self) -> int:
        return len(self.sources.counts) + len(self.targets.counts) + len(self.ports.counts)

    @property
    def protocol(self) -> str:
        return max(self.protocols, key=self.protocols.__getitem__)

    def add(self, alert: Alert) -> int:
        """Count one connection. Returns by how much `entries` grew."""
        self.last_alert = alert.time
        if alert.start < self.start:
            self.start = alert.start
        if alert.end > self.end:
            self.end = alert.end
        if alert.end - alert.start > self.longest:
            self.longest = alert.end - alert.start
        self.connections += 1
        self.unanswered += alert.unanswered
        self.refused += alert.refused
        self.sent += alert.sent
        self.received += alert.received
        self.packets += alert.packets
        self.protocols[alert.proto] = self.protocols.get(alert.proto, 0) + 1
        grown = self.sources.add(alert.source) + self.targets.add(alert.target)
        if alert.port is not None and alert.proto in ("tcp", "udp"):
            grown += self.ports.add(alert.port)
        return grown
