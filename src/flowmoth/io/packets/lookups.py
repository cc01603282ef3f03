"""Joining each DNS query to its response, which makes one record as in Zeek's dns.log."""

import numpy as np
import polars as pl

from flowmoth.core.events import LOG_SCHEMAS
from flowmoth.core.memory import detached
from flowmoth.core.tally import Tally
from flowmoth.logkinds.dns import QUERY_TYPES, RESPONSE_CODES

PATIENCE_SECONDS = 20.0
MAX_WAITING = 1 << 17

_CODE_NAMES = pl.Series(RESPONSE_CODES)


def type_names(numbers: np.ndarray) -> pl.Series:
    """Zeek's `qtype_name`; null for a negative number."""
    distinct, places = np.unique(numbers, return_inverse=True)
    names = [None if n < 0 else QUERY_TYPES.get(n, f"query-{n}") for n in distinct.tolist()]
    return pl.Series(names, dtype=pl.String).gather(places)


def code_names(codes: np.ndarray) -> pl.Series:
    return _CODE_NAMES.gather(codes)


class Lookups:
    """Holds queries until they are answered, or PATIENCE_SECONDS have passed."""

    def __init__(self, tally: Tally):
        self._tally = tally
        self._waiting: pl.DataFrame | None = None

    def join(self, messages: pl.DataFrame | None, now: float) -> pl.DataFrame:
        """The records that are complete by `now`.

        Each message is a record of its own side, with `response`, `clock`, `multicast` and a `key`
        that a query shares with its response.
        """
        parts = [part for part in (self._waiting, messages) if part is not None]
        if not parts:
            return LOG_SCHEMAS["dns"].to_frame()
        rows = pl.concat(parts, rechunk=True)
        response, clock = rows["response"].to_numpy(), rows["clock"].to_numpy()
        multicast = rows["multicast"].to_numpy()
        asked, answered = _pairs(rows["key"].to_numpy(), response)
        timely = (np.abs(clock[answered] - clock[asked]) < PATIENCE_SECONDS) & ~multicast[asked]
        asked, answered = asked[timely], answered[timely]

        waits = ~response & ~multicast & (np.abs(now - clock) < PATIENCE_SECONDS)
        waits[asked] = False
        impatient = np.flatnonzero(waits)[:-MAX_WAITING]
        waits[impatient] = False
        self._tally.add("evicted", "DNS queries given up because too many waited", len(impatient))
        self._waiting = detached(rows.filter(waits)) if waits.any() else None

        given, replies = ~waits, np.arange(len(rows))
        given[answered], replies[asked] = False, answered
        outcomes = rows["rcode_name", "answers"][replies[given]]
        return rows.select(LOG_SCHEMAS["dns"].names()).filter(given).with_columns(outcomes)


def _pairs(keys: np.ndarray, response: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each response with the latest open query of its key, as brackets are matched."""
    order = np.argsort(keys, kind="stable")
    closes = response[order]
    depth = np.cumsum(np.where(closes, -1, 1)) + closes
    order = order[np.argsort(depth, kind="stable")]
    first, second = order[:-1], order[1:]
    paired = (keys[first] == keys[second]) & ~response[first] & response[second] & (first < second)
    return first[paired], second[paired]
