"""Naming each connection of a stream, as `extract` writes them."""

import polars as pl

from flowmoth.core.addresses import is_address
from flowmoth.core.events import Events
from flowmoth.core.memory import detached
from flowmoth.core.tally import Tally
from flowmoth.features.names.answers import answers_in, first_names, resolved_names
from flowmoth.features.names.claims import ClaimMatcher
from flowmoth.logkinds.dns import ADDRESSES

MAX_ANSWERS = 1_000_000
"""The most DNS answers that are remembered."""


class ConnectionNamer:
    def __init__(self, tally: Tally) -> None:
        self._claims = ClaimMatcher(tally)
        self._answers = _answers(Events().dns)

    def name(self, events: Events) -> pl.DataFrame:
        """The step's connections with `claimed`, `proxied` and `name`."""
        connections = self._claims.named(events).conn
        if events.dns.height:
            self._answers = pl.concat([self._answers, detached(_answers(events.dns))])[
                -MAX_ANSWERS:
            ]
        ends = connections.select(source="id.orig_h", target="id.resp_h", start="ts")
        answers = self._answers.filter(pl.col("target").is_in(ends["target"].unique().implode()))
        claimed = pl.col("claimed")
        name = pl.when(claimed.is_null()).then(resolved_names(ends, answers, first_names(answers)))
        return connections.with_columns(name=name.when(~is_address(claimed)).then(claimed))


def _answers(dns: pl.DataFrame) -> pl.DataFrame:
    lookups = dns.select(source="id.orig_h", start="ts", name="query", addresses=ADDRESSES)
    return answers_in(lookups, "source")
