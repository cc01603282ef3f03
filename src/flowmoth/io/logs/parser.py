"""What the parsers of all log formats share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

import polars as pl

from flowmoth.core.schema import CONNECTION_SCHEMA, ReadOptions
from flowmoth.io.logs.account import Account
from flowmoth.io.logs.cells import LAST_TIME, Cells, nulls
from flowmoth.io.logs.families import read_labels

Fields = Mapping[str, pl.Series]
"""Columns of `CONNECTION_SCHEMA` that a format supplies."""

_NO_TIME = "has no time as seconds since 1970 or as YYYY-MM-DD hh:mm:ss"


def no_connections() -> pl.DataFrame:
    return pl.DataFrame(schema=CONNECTION_SCHEMA)


class LogParser(ABC):
    """Turns the lines of one log, given in pieces of any size, into connection records."""

    def __init__(self, account: Account, options: ReadOptions):
        self.account = account
        self.options = options
        self.other_kind: str | None = None
        """What else than connections the log was seen to hold, as in "it is ..."."""
        self.is_mixed = False
        """Whether connections may yet follow records of another kind."""
        self.next_line = 1

    @abstractmethod
    def feed(self, block: bytes) -> pl.DataFrame:
        """The connections in these whole lines of UTF-8, each of which ends in a line feed."""

    def flush(self) -> pl.DataFrame:
        """The connections that were held back in wait for later lines."""
        return no_connections()

    def end(self) -> None:  # noqa: B027 (most formats hold no part of a record)
        """Account for what is unfinished when the log ends."""

    def records(self, cells: Cells, fields: Fields, keep: tuple[str, ...] = ()) -> pl.DataFrame:
        """Records with labels, less those that cannot be placed in time or between two hosts.

        `keep` names the fields that stay although `CONNECTION_SCHEMA` lacks them.
        """
        columns = {**fields, **read_labels(cells, self.options.normal_labels)}
        absent = nulls(len(cells))
        rows = pl.DataFrame(
            {name: columns.get(name, absent).cast(kind) for name, kind in CONNECTION_SCHEMA.items()}
            | {name: columns[name] for name in keep}
        )
        starts = rows["ts"].to_numpy()
        endless = starts + rows["duration"].to_numpy() > LAST_TIME
        if endless.any():
            rows = rows.with_columns(pl.when(pl.Series(~endless)).then("duration"))
        timeless = ~((starts >= 0) & (starts <= LAST_TIME))
        hostless = (
            rows["id.orig_h"].is_null() | rows["id.resp_h"].is_null()
        ).to_numpy() & ~timeless
        if not (timeless | hostless).any():
            return rows
        for faulty, fault in ((timeless, _NO_TIME), (hostless, "lacks an address")):
            self.account.damaged(cells.lines.filter(faulty).to_list(), fault)
        return rows.filter(~(timeless | hostless))
