"""Rolling up events: each record becomes a row of one, and those are merged."""

import polars as pl

from flowmoth.core.events import Events
from flowmoth.features.rollups.rollup import HOUR_OF_TS, Rollup
from flowmoth.features.rollups.tables import ROLLUP_OF_LOG, Rollups
from flowmoth.logkinds import conn

RECORD_KEY = {
    "hour": HOUR_OF_TS,
    "source": conn.ORIGINATOR,
    "target": conn.RESPONDER,
} | conn.SERVICE
"""What ties a record to its row of a rollup, and so to the findings about it."""
FLOW_KINDS = conn.FLOW_KINDS
"""The rest of a connection's key, beside the name that it claimed."""


def roll_up(events: Events) -> Rollups:
    """The rollups of one step of a stream, whose connections have `claimed` and `proxied`."""
    return {
        table.name: rows
        for log, records in events.logs()
        if (table := ROLLUP_OF_LOG.get(log)) and (rows := table.of(records)).height
    }


def roll_up_connections(table: Rollup, connections: pl.DataFrame) -> pl.DataFrame:
    """They have `claimed`, `proxied` and whatever else the table needs beyond their record."""
    return table.of(connections)
