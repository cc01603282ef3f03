"""Incidents set against the labels of the traffic that they came from."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import polars as pl

from flowmoth.core.schema import NORMAL
from flowmoth.incidents.coverage import DAY, Coverage
from flowmoth.incidents.incident import Incident


class Scoreboard:
    def __init__(self) -> None:
        self._coverage = Coverage()
        self._attackers, self._found = _Addresses(), _Addresses()
        self._labels: defaultdict[str, Counter[bool | None]] = defaultdict(Counter)
        """For each open incident, its connections that are attacks, normal and unlabelled."""
        self._closed: Counter[bool | None] = Counter()

    def see(self, connections: pl.DataFrame, alerts: pl.DataFrame, ids: Sequence[str]) -> None:
        """`ids` names the incident that each alert joined."""
        self._coverage.see(connections)
        self._attackers.add(connections.filter(pl.col("family") != NORMAL)["id.orig_h"])
        judged = alerts.select(
            "id.orig_h", attack=pl.col("true_family") != NORMAL, id=pl.Series(ids, dtype=pl.String)
        )
        self._found.add(judged.filter("attack")["id.orig_h"])
        for name, attack, count in judged.group_by("id", "attack").len().iter_rows():
            self._labels[name][attack] += count

    def close(self, incidents: Iterable[Incident]) -> None:
        for found in incidents:
            labels = self._labels.pop(found.id)
            if labels[True]:
                self._closed[True] += 1
            else:
                self._closed[False if labels[False] >= labels[None] else None] += 1

    def figures(self) -> dict[str, Any]:
        """An attacker is the source of a connection labelled as an attack. It is found if such a
        connection is in an incident. An incident is false if it holds no attack and is mostly
        labelled normal.
        """
        days = self._coverage.seconds / DAY
        return {
            "attackers": self._attackers.count(),
            "attackers_found": self._found.count(),
            "incidents": self._closed.total(),
            "false_incidents": self._closed[False],
            "unlabelled_incidents": self._closed[None],
            "days": days,
            "false_incidents_per_day": self._closed[False] / days if days else None,
        }


class _Addresses:
    """A set at eight bytes a member: a flood can forge millions of sources."""

    def __init__(self) -> None:
        self._hashes = pl.Series(dtype=pl.UInt64)
        self._distinct = 0

    def add(self, addresses: pl.Series) -> None:
        self._hashes.extend(addresses.unique().hash())
        if len(self._hashes) > 2 * self._distinct:
            self.count()

    def count(self) -> int:
        self._hashes = self._hashes.unique()
        self._distinct = len(self._hashes)
        return self._distinct
