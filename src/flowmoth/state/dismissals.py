"""Dismissals: one behaviour of one host toward one peer, which is no longer to be reported."""

import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import polars as pl

from flowmoth.core.finding import HOST, OTHER_END
from flowmoth.triage.evidence import Evidence
from flowmoth.triage.incident import Incident

_LISTED_PEERS = 1000  # past this, only an incident's addresses name them all


@dataclass(frozen=True)
class Dismissal:
    id: str
    """That of the incident that was dismissed."""
    family: str
    host: str
    peers: tuple[str, ...]
    """Registered domains or addresses: all that the incident had."""
    note: str = ""
    time: float = 0.0
    """When it was made, in seconds since 1970."""

    @staticmethod
    def of(incident: Incident, note: str) -> "Dismissal":
        peers = incident.detail.peers
        if len(peers) >= _LISTED_PEERS:
            others = (one for one in incident.detail.addresses if one != incident.host)
            peers = tuple(dict.fromkeys((*peers, *others)))
        return Dismissal(incident.id, incident.family, incident.host, peers, note, time.time())

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"peers": list(self.peers)}


class Dismissals:
    def __init__(self, dismissals: Iterable[Dismissal] = ()) -> None:
        self.all = list(dismissals)
        self._peers: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
        for one in self.all:
            self._peers[one.family, one.host].update(one.peers)

    def covers(self, incident: Incident) -> bool:
        """Whether all that it holds is dismissed."""
        inbound = incident.direction == "inbound"
        hosts = incident.targets if inbound else incident.sources
        return len(hosts) == (incident.target_count if inbound else incident.source_count) and all(
            self._peers.get((incident.family, host), set()).issuperset(incident.detail.peers)
            for host in hosts
        )

    def applied(self, evidence: Evidence) -> Evidence:
        """Incidents that hold something else too lose their dismissed evidence."""
        if not self.all:
            return evidence
        keys = [
            f"{family}|{host}|{peer}"
            for (family, host), peers in self._peers.items()
            for peer in peers
        ]
        key = pl.concat_str("family", HOST, pl.coalesce(OTHER_END, "target"), separator="|")
        dismissed = key.is_in(keys)
        others = pl.concat(evidence.map(lambda rows: rows.filter(~dismissed)["id"].unique()))
        return evidence.changed(
            lambda rows: rows.filter(~dismissed | ~pl.col("id").is_in(others.implode()))
        )
