"""Alerts in, incidents out: one implementation for files and for live input."""

import heapq
from collections.abc import Callable, Hashable, Sequence
from itertools import count
from typing import Any

import polars as pl

from flowmoth.core.finding import Reason
from flowmoth.core.tally import Tally
from flowmoth.incidents import incident
from flowmoth.incidents.alerts import CONNECTION_FIELDS
from flowmoth.incidents.incident import Incident
from flowmoth.incidents.summary import summarise
from flowmoth.incidents.track import ALERT_FIELDS, FIRST_SAMPLES, MAX_MERGED, Alert, Track

Explain = Callable[[dict[str, Any]], Sequence[Reason]]
"""Why one alert, given as a row of the alerts, was raised."""

MAX_OPEN_INCIDENTS = 10_000
MAX_ENTRIES = 1_000_000
"""The most addresses and ports that all open incidents hold together."""

IDLE_SECONDS = 3600.0
"""An incident closes when it has had no alert for this long."""
_IDLE_SECONDS_OF = {
    incident.FLOOD: 600.0,
    # These go on for days, and dip below their rules' reach now and then.
    incident.BEACON: 4 * IDLE_SECONDS,
    incident.BACKGROUND_SCAN: 4 * IDLE_SECONDS,
}


class IncidentGrouper:
    """Groups the alerts of each family by source or by target.

    An incident starts with one source and one target. The first alert that shares only one of the
    two settles which of them it is about, so unrelated incidents never chain into one.

    Every method returns the incidents that it closed. With `announce`, each is also given as open,
    by the call that starts it. Closed incidents do not depend on how the alerts are cut up.
    """

    def __init__(
        self,
        tally: Tally,
        explain: Explain = lambda alert: (),
        *,
        announce: bool = False,
        max_open: int = MAX_OPEN_INCIDENTS,
        max_entries: int = MAX_ENTRIES,
    ) -> None:
        self._tally, self._explain, self._announce = tally, explain, announce
        self._max_open, self._max_entries = max_open, max_entries
        self._by_source: dict[Hashable, Track] = {}
        self._by_target: dict[Hashable, Track] = {}
        self._deadlines: list[tuple[float, int, Track]] = []
        self._serials = count()
        self._entries = 0
        self._alerts = pl.DataFrame()
        self._telling_rows: dict[Track, int] = {}
        self._results: list[Incident] = []
        self.assigned: list[str] = []
        """The id of the incident that each alert of the last `push` joined."""

    def push(self, alerts: pl.DataFrame) -> list[Incident]:
        """Take the next alerts (`ALERT_SCHEMA`)."""
        self._alerts, self.assigned = alerts, []
        columns = (column.to_list() for column in alerts.select(ALERT_FIELDS))
        for row, alert in enumerate(map(Alert._make, zip(*columns, strict=True))):
            self._take(row, alert)
        for track in list(self._telling_rows):
            self._bring_up_to_date(track)
        return self._hand_over()

    def advance(self, now: float) -> list[Incident]:
        """Move the clock, on a quiet link too."""
        self._expire(now)
        return self._hand_over()

    def flush(self) -> list[Incident]:
        """Close all that is open."""
        return self.advance(float("inf"))

    def _take(self, row: int, alert: Alert) -> None:
        if self._deadlines and self._deadlines[0][0] <= alert.time:
            self._expire(alert.time)
        track = self._track_for(alert)
        self.assigned.append(track.id)
        self._entries += track.add(alert)
        if track.connections <= FIRST_SAMPLES:
            track.samples.append(self._alerts[row].select(CONNECTION_FIELDS).row(0, named=True))
        if alert.was_unusual:
            self._withdraw_unusual(alert, track)
        # Among equals the latest tells most, as its windows are the fullest.
        elif alert.confidence is not None and alert.confidence >= track.confidence:
            track.confidence = alert.confidence
            self._telling_rows[track] = row
        while self._entries > self._max_entries or len(self._deadlines) > self._max_open:
            self._evict()

    def _track_for(self, alert: Alert) -> Track:
        source_key, target_key = _keys(alert)
        if track := self._by_source.get(source_key):
            if track.target_key is not None and track.target_key != target_key:
                del self._by_target[track.target_key]
                track.target_key = None
        elif track := self._by_target.get(target_key):
            if track.source_key is not None:
                del self._by_source[track.source_key]
                track.source_key = None
        else:
            track = Track.begin(alert, source_key, target_key)
            track.last_alert = alert.time
            for index, key in ((self._by_source, source_key), (self._by_target, target_key)):
                if key is not None:
                    index[key] = track
            heapq.heappush(self._deadlines, (_deadline(track), next(self._serials), track))
        return track

    def _withdraw_unusual(self, alert: Alert, named: Track) -> None:
        """An unusual incident that proves to be all lead-in becomes part of the named one."""
        source_key, target_key = _keys(alert._replace(family=incident.UNUSUAL))
        unusual = self._by_source.get(source_key) or self._by_target.get(target_key)
        if unusual is None:
            return
        unusual.withdrawn += 1
        if unusual.withdrawn == unusual.connections:
            self._telling_rows.pop(unusual, None)
            self._release(unusual)
            if len(named.merged) < MAX_MERGED:
                named.merged.append(unusual.id)

    def _expire(self, now: float) -> None:
        while self._deadlines and self._deadlines[0][0] <= now:
            self._close_first_if_due()

    def _evict(self) -> None:
        closed = self._close_first_if_due()
        self._tally.add("evicted", "incidents closed early for lack of room", closed)

    def _close_first_if_due(self) -> bool:
        """A deadline in the heap may be out of date. If the first is, it is set again instead."""
        deadline, serial, track = heapq.heappop(self._deadlines)
        if track.ended:
            return False
        if _deadline(track) > deadline:
            heapq.heappush(self._deadlines, (_deadline(track), serial, track))
            return False
        self._bring_up_to_date(track)
        self._release(track)
        # The ignore list can leave a lead-in without its alert.
        if track.telling:
            self._results.append(summarise(track, "closed", self._explain(track.telling)))
        return True

    def _bring_up_to_date(self, track: Track) -> None:
        if track not in self._telling_rows:
            return
        track.telling = self._alerts.row(self._telling_rows.pop(track), named=True)
        if self._announce and not track.announced:
            track.announced = True
            self._results.append(summarise(track, "open", self._explain(track.telling)))

    def _release(self, track: Track) -> None:
        self._by_source.pop(track.source_key, None)
        self._by_target.pop(track.target_key, None)
        self._entries -= track.entries
        track.ended = True

    def _hand_over(self) -> list[Incident]:
        results, self._results = self._results, []
        return results


def _deadline(track: Track) -> float:
    return track.last_alert + _IDLE_SECONDS_OF.get(track.family, IDLE_SECONDS)


def _keys(alert: Alert) -> tuple[Hashable, Hashable]:
    """What an alert must share with an incident to join it by source, and by target."""
    family = alert.family
    if family == incident.HOST_SWEEP:
        return (family, alert.source), None
    if family == incident.BACKGROUND_SCAN:
        return None, (family, alert.target.rstrip("0123456789abcdef"))
    if family in (incident.BEACON, incident.PASSWORD_GUESSING):
        return (family, alert.source), (family, alert.target, alert.port)
    return (family, alert.source), (family, alert.target)
