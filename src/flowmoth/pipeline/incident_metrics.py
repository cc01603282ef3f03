"""Attackers found and false incidents, by the labels of the traffic."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import polars as pl

from flowmoth.core.events import Events
from flowmoth.core.schema import Batch
from flowmoth.core.tally import Tally
from flowmoth.features.rollups.store import RollupStore
from flowmoth.pipeline.analyzer import Analyzer
from flowmoth.pipeline.setup import Setup
from flowmoth.triage.scoreboard import Scoreboard

if TYPE_CHECKING:
    from flowmoth.models.detector import Detector


def incident_metrics(
    steps: Iterable[tuple[Events, Batch]],
    detector: "Detector | None" = None,
    on_scored: Callable[[Batch, pl.DataFrame], None] = lambda batch, verdicts: None,
    n_jobs: int | None = None,
) -> dict[str, Any]:
    """`Scoreboard.figures` of the incidents that `detect` would give.

    The model scores each row once, and `on_scored` gets its verdicts too.
    """
    scoreboard = Scoreboard()
    with RollupStore() as store:
        analyzer = Analyzer(Setup(detector=detector), Tally(), store)
        for events, batch in steps:
            verdicts = None
            if detector is not None and len(batch):
                verdicts = detector.verdicts(batch.features, n_jobs)
                on_scored(batch, verdicts)
            scoreboard.see(events.conn)
            analyzer.take(events, (batch.features, verdicts))
        return scoreboard.figures(analyzer.judge().evidence)
