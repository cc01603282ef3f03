"""What readers must keep over a restart: bookmarks, the copy filter's memory, held records."""

import polars as pl

from flowmoth.core.events import LOG_SCHEMAS, Events
from flowmoth.core.tally import Tally
from flowmoth.io.live.bookmarks import Bookmark, Bookmarks
from flowmoth.io.live.follower import Follower, Places
from flowmoth.io.ordering.copies import Copies
from flowmoth.io.ordering.interleaving import SOURCE
from flowmoth.state.files import conformed
from flowmoth.state.folder import Frames, Records, State


class ReaderMemory:
    def __init__(self, state: State, tally: Tally) -> None:
        self._state = state
        self.bookmarks = Bookmarks(state.records("bookmark", Bookmark).values())
        self.places = state.records("places", Places).get("", Places())
        self.copies = Copies(tally)
        for log in LOG_SCHEMAS:
            self.copies.recall(log, state.frames[f"copies_{log}"])

    def held(self) -> Events:
        """The records that a follower's parsers held back at the last commit."""
        return Events.of(
            {
                log: conformed(rows, {**schema, SOURCE: pl.Int32})
                for log, schema in LOG_SCHEMAS.items()
                for rows in self._state.frames[f"held_{log}"]
            }
        )

    def to_commit(self, horizon: float, follower: Follower | None = None) -> tuple[Records, Frames]:
        self.copies.forget(horizon)
        self.bookmarks.expire()
        if not self._state.is_durable:
            return {}, {}
        records: dict[str, dict[str, object]] = {"bookmark": {b.key: b for b in self.bookmarks}}
        frames = {f"copies_{log}": blocks for log, blocks in self.copies.remembered().items()}
        if follower is not None:
            records["places"], held = {"": follower.places}, follower.held()
            frames |= {f"held_{log}": [getattr(held, log)] for log in LOG_SCHEMAS}
        return records, frames
