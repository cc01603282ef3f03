"""Incidents set against the labels of the traffic that they came from."""

from typing import Any

import polars as pl

from flowmoth.core.schema import NORMAL
from flowmoth.triage.coverage import DAY, Coverage
from flowmoth.triage.evidence import Evidence


class Scoreboard:
    def __init__(self) -> None:
        self._coverage = Coverage()
        # Hashes, at eight bytes a member: a flood can forge millions of sources.
        self._attackers = pl.Series(dtype=pl.UInt64)
        self._distinct = 0

    def see(self, connections: pl.DataFrame) -> None:
        self._coverage.see(connections)
        self._attackers.extend(
            connections.filter(pl.col("family") != NORMAL)["id.orig_h"].unique().hash()
        )
        if len(self._attackers) > 2 * self._distinct:
            self._attackers = self._attackers.unique()
            self._distinct = len(self._attackers)

    def figures(self, evidence: Evidence) -> dict[str, Any]:
        """From the evidence of all the incidents.

        An attacker is the source of a connection labelled as an attack. It is found if such a
        connection is in an incident. An incident is false if it holds no attack and is mostly
        labelled normal.
        """
        rows = evidence.select("id", "source", "attacks", "normals", "connections")
        incidents = rows.group_by("id").agg(pl.col("attacks", "normals", "connections").sum())
        harmless = incidents.filter(attacks=0)
        false = harmless.filter(2 * pl.col("normals") >= pl.col("connections")).height
        days = self._coverage.seconds / DAY
        return {
            "attackers": self._attackers.n_unique(),
            "attackers_found": rows.filter(pl.col("attacks") > 0)["source"].n_unique(),
            "incidents": incidents.height,
            "false_incidents": false,
            "unlabelled_incidents": harmless.height - false,
            "days": days,
            "false_incidents_per_day": false / days if days else None,
        }
