"""What has been said of incidents so far, so that each is announced once and closed once."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from flowmoth.core.finding import Reason
from flowmoth.incidents.incident import Incident

MAX_MERGED = 100
_WITHDRAWN = Reason("withdrawn: later traffic no longer bears it out")


class Ledger:
    """Turns each new judgement of all the traffic into events: incidents that open and close."""

    def __init__(self, told: Iterable[Incident] = ()) -> None:
        self.told = {incident.id: incident for incident in told}
        """The incidents of the last judgement, each with the status that was last given."""

    def update(self, incidents: Sequence[Incident], clock: float) -> list[Incident]:
        """The events that are due, given all the incidents as they now stand."""
        standing = {incident.id for incident in incidents}
        gone = {key: one for key, one in self.told.items() if key not in standing}
        before, self.told = self.told, {}
        events = []
        for incident in sorted(incidents, key=lambda one: (one.start, one.id)):
            parts = [gone.pop(key) for key, one in list(gone.items()) if _is_part(one, incident)]
            earlier = [one for one in (before.get(incident.id), *parts) if one]
            merged = (key for one in earlier for key in (*one.merged, one.id) if key != incident.id)
            now = replace(incident, status="open", merged=tuple(dict.fromkeys(merged))[:MAX_MERGED])
            last = before.get(incident.id)
            if last is None or _has_news(now, last):
                events.append(now)
            elif last.status == "closed":
                now = replace(now, status="closed")
            self.told[now.id] = now
        withdrawn = (one for one in gone.values() if one.status == "open")
        events += (
            replace(one, status="closed", withdrawn=True, reasons=(*one.reasons, _WITHDRAWN))
            for one in withdrawn
        )
        return events + self.advance(clock)

    def advance(self, clock: float) -> list[Incident]:
        """Close what has been idle for long enough. An infinite clock closes everything."""
        due = [
            replace(one, status="closed")
            for one in self.told.values()
            if one.status == "open" and one.detail.closes_at < clock
        ]
        self.told |= {one.id: one for one in due}
        return due


def _has_news(now: Incident, last: Incident) -> bool:
    """A home host that joins is worth another page. So is a closed incident that goes on."""
    joined = not set(now.detail.home_hosts) <= set(last.detail.home_hosts)
    return joined or (last.status == "closed" and now.end > last.end)


def _is_part(old: Incident, new: Incident) -> bool:
    return (
        old.family == new.family
        and old.start <= new.end
        and new.start <= old.end
        and {old.sources[0], old.targets[0]} <= set(new.detail.addresses)
    )
