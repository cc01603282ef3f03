"""From batches of traffic to incidents."""

import os
from collections.abc import Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import polars as pl

from flowmoth.core.parallel import map_beside, thread_count
from flowmoth.core.schema import Batch
from flowmoth.core.tally import Tally
from flowmoth.incidents.grouper import IncidentGrouper
from flowmoth.incidents.ignore import IgnoreList
from flowmoth.incidents.incident import Incident
from flowmoth.incidents.scoreboard import Scoreboard
from flowmoth.pipeline.alerts import AlertFinder, explain_alert, possible_families

if TYPE_CHECKING:
    from flowmoth.models.detector import Detector

MAX_RANKED_INCIDENTS = 20_000

TimedAlerts = tuple[pl.DataFrame | None, float | None]
"""A batch's alerts, if it has rows, and its clock."""


def find_incidents(
    batches: Iterable[Batch],
    detector: "Detector | None" = None,
    *,
    ignore: str | os.PathLike[str] | None = None,
    tally: Tally,
    live: bool = False,
    n_jobs: int | None = None,
) -> Iterator[Incident]:
    """Closed incidents, ranked; or if `live`, each as it opens and again as it closes.

    Batches must have all the traffic features, whichever the model uses.
    """
    threaded = not live and thread_count(n_jobs) > 1
    alerts = find_alerts(batches, detector, tally=tally, n_jobs=n_jobs, threaded=threaded)
    return group_alerts(alerts, detector, ignore=ignore, tally=tally, live=live)


def find_alerts(
    batches: Iterable[Batch],
    detector: "Detector | None",
    *,
    tally: Tally,
    n_jobs: int | None = None,
    threaded: bool = False,
) -> Iterator[TimedAlerts]:
    """The step that can be split by time: see `alerts.OVERLAP_SECONDS`.

    If `threaded`, a thread judges each batch while the next is read, so results lag by a batch.
    """
    finder = AlertFinder(detector, tally, n_jobs)

    def judge(batch: Batch) -> TimedAlerts:
        return finder.push(batch), batch.clock

    yield from map_beside(judge, batches, threads=1) if threaded else map(judge, batches)
    finder.finish()


def group_alerts(
    alerts: Iterable[TimedAlerts],
    detector: "Detector | None",
    *,
    ignore: str | os.PathLike[str] | None = None,
    tally: Tally,
    live: bool = False,
) -> Iterator[Incident]:
    """The step that must see all the alerts in order. A bad ignore list is refused at once."""
    ignored = None if ignore is None else IgnoreList(ignore, possible_families(detector), tally)
    grouper = IncidentGrouper(tally, partial(explain_alert, detector), announce=live)

    def as_they_come() -> Iterator[Incident]:
        for frame, clock in alerts:
            if frame is not None:
                yield from grouper.push(frame if ignored is None else ignored.apply(frame))
            if clock is not None:
                yield from grouper.advance(clock)
        yield from grouper.flush()

    return as_they_come() if live else _ranked(as_they_come(), tally)


def _ranked(incidents: Iterable[Incident], tally: Tally) -> Iterator[Incident]:
    kept: list[Incident] = []

    def keep_the_best() -> None:
        kept.sort(key=lambda found: (-found.score, found.start, found.id))
        surplus = max(len(kept) - MAX_RANKED_INCIDENTS, 0)
        tally.add("evicted", "incidents of the lowest rank, for lack of room", surplus)
        del kept[MAX_RANKED_INCIDENTS:]

    for found in incidents:
        kept.append(found)
        if len(kept) > MAX_RANKED_INCIDENTS * 1.25:
            keep_the_best()
    keep_the_best()
    yield from kept


def incident_metrics(
    batches: Iterable[Batch], detector: "Detector | None", n_jobs: int | None = None
) -> dict[str, Any]:
    """Attackers found and false incidents, by the batches' labels. See `Scoreboard.figures`."""
    tally = Tally()
    finder, grouper = AlertFinder(detector, tally, n_jobs), IncidentGrouper(tally)
    scoreboard = Scoreboard()
    for batch in batches:
        alerts = finder.push(batch)
        if alerts is not None and batch.context is not None:
            closed = grouper.push(alerts)
            scoreboard.see(batch.context, alerts, grouper.assigned)
            scoreboard.close(closed)
    scoreboard.close(grouper.flush())
    return scoreboard.figures()
