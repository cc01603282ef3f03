"""Judging input that may never end."""

import math
import time
from collections.abc import Iterable, Iterator

from flowmoth.core.events import Events
from flowmoth.core.tally import Tally
from flowmoth.features.rollups.store import RollupStore
from flowmoth.incidents.incident import Incident
from flowmoth.incidents.ledger import Ledger
from flowmoth.incidents.overview import Overview
from flowmoth.pipeline.setup import Setup
from flowmoth.pipeline.watch import Watch

SHORTEST_PAUSE, LONGEST_PAUSE = 1.0, 300.0
"""Between judgements, in seconds. Within that, judging takes a tenth of the time."""


class LiveWatch:
    """Gives each incident as it opens and as it closes."""

    def __init__(
        self, stream: Iterable[Events], setup: Setup, tally: Tally, n_jobs: int | None = None
    ) -> None:
        self._stream, self._setup, self._tally, self._n_jobs = stream, setup, tally, n_jobs
        self._overview = Overview()

    def __iter__(self) -> Iterator[Incident]:
        ledger, due, unjudged, clock = Ledger(), 0.0, False, -math.inf
        with RollupStore() as store:
            watch = Watch(self._setup, self._tally, store, self._n_jobs)
            for events in self._stream:
                watch.take(events)
                unjudged |= bool(len(events))
                clock = max(clock, events.clock or clock)
                if unjudged and (began := time.monotonic()) >= due:
                    incidents, unjudged = watch.judge(last=False).incidents, False
                    pause = 9 * (time.monotonic() - began)
                    due = began + min(max(pause, SHORTEST_PAUSE), LONGEST_PAUSE)
                    yield from ledger.update(incidents, clock)
                elif not unjudged:
                    yield from ledger.advance(clock)
            judgement = watch.judge()
        yield from ledger.update(judgement.incidents, math.inf)
        self._overview = judgement.overview()

    def overview(self) -> Overview:
        """Once iteration has ended."""
        return self._overview
