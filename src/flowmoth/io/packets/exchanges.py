"""Joining what a server answered to the client's hello or request, which makes one record."""

import numpy as np
import polars as pl

from flowmoth.core.events import Log
from flowmoth.core.memory import detached
from flowmoth.core.tally import Tally
from flowmoth.io.packets.lookups import MAX_WAITING, PATIENCE_SECONDS
from flowmoth.logkinds.catalog import KINDS

_MARK = np.dtype([("uid", "i8"), ("key", "i8"), ("clock", "f8"), ("turn", "i8")])


def marks_of(messages: np.ndarray) -> np.ndarray:
    """What is needed of each MESSAGE to pair it. A client's shares its `key` with the answer."""
    marks, packets = np.empty(len(messages), _MARK), messages["packet"]
    marks["uid"], marks["key"] = packets["uid"], packets["uid"] ^ messages["exchange"]
    marks["clock"], marks["turn"] = packets["clock"], messages["turn"]
    return marks


class Exchanges:
    """Holds the records of one log for PATIENCE_SECONDS, or until their connections end."""

    def __init__(self, log: Log, tally: Tally):
        self._none, self._tally = KINDS[log].empty, tally
        self._rows, self._marks = self._none, np.empty(0, _MARK)

    def ask(self, rows: pl.DataFrame, marks: np.ndarray) -> None:
        """Add records with the client's fields."""
        self._rows = pl.concat([self._rows, rows], how="diagonal", rechunk=True)
        self._marks = np.concatenate([self._marks, marks])

    def answer(self, fields: pl.DataFrame, marks: np.ndarray) -> None:
        """Set these fields in the records that they answer."""
        if not len(marks) or not len(self._marks):
            return
        order = np.argsort(self._marks["key"], kind="stable")
        places = np.searchsorted(self._marks["key"][order], marks["key"]).clip(max=len(order) - 1)
        places = order[places]
        asked = self._marks[places]
        fits = (asked["key"] == marks["key"]) & (asked["turn"] < marks["turn"])
        fits &= np.abs(marks["clock"] - asked["clock"]) < PATIENCE_SECONDS
        replies = np.full(len(order), -1)
        replies[places[fits]] = np.flatnonzero(fits)
        answered, given = pl.Series(replies >= 0), fields[replies.clip(0)]
        self._rows = self._rows.with_columns(
            column.zip_with(answered, self._rows[column.name]) for column in given
        )

    def take(self, now: float, ended: np.ndarray) -> pl.DataFrame:
        """The records that have waited enough by `now`, or whose uid is in the sorted `ended`."""
        waits = np.abs(now - self._marks["clock"]) < PATIENCE_SECONDS
        if waits.any() and len(ended):
            uids = self._marks["uid"][waits]
            waits[waits] = ended[np.searchsorted(ended, uids).clip(max=len(ended) - 1)] != uids
        impatient = np.flatnonzero(waits)[:-MAX_WAITING]
        waits[impatient] = False
        self._tally.add("evicted", "TLS and HTTP records that could not wait", len(impatient))
        if waits.all():
            return self._none
        rows, self._marks = self._rows, self._marks[waits]
        self._rows = detached(rows.filter(waits)) if waits.any() else self._none
        return rows.filter(~waits)
