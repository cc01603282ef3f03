"""Rolling up events: each record becomes a row of one, and those are merged."""

from flowmoth.core.events import Events
from flowmoth.features.rollups.rollup import HOUR_OF_TS
from flowmoth.features.rollups.tables import ROLLUP_OF_LOG, Rollups
from flowmoth.logkinds import conn

RECORD_KEY = {
    "hour": HOUR_OF_TS,
    "source": conn.ORIGINATOR,
    "target": conn.RESPONDER,
} | conn.SERVICE
"""What ties a record to its row of a rollup, and so to the findings about it."""


def roll_up(events: Events) -> Rollups:
    """The rollups of one step of a stream, whose connections have `claimed` and `proxied`."""
    return {
        table.name: rows
        for log, records in events.logs()
        if (table := ROLLUP_OF_LOG.get(log)) and (rows := table.of(records)).height
    }
