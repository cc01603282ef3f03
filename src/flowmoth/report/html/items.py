"""Incidents, hosts and leads as the data that a page's script lists.

An item has the `cells` of its line, the `keys` by which they sort (null for the cell's text), what
the filter can `find` in it, its `span` in time, and the parts of its details.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from flowmoth.report import attack
from flowmoth.report import incidents as words
from flowmoth.report import leads as lead_words
from flowmoth.report.html.evidence import (
    gap_histogram,
    hour_counts,
    reason_data,
    sample_cells,
    texts,
)
from flowmoth.report.html.search_index import search_index
from flowmoth.report.wording import period_text, printable, since, some_of, timestamp
from flowmoth.triage.incident import Incident
from flowmoth.triage.overview import Lead, Story

Item = dict[str, Any]

_LONG_NAMES_SHOWN = 4
_ROOM_FOR_NAMES = 600

# Each column's title, and whether a first click on it puts the largest first.
INCIDENT_COLUMNS = {
    "#": False,
    "Family": False,
    "Source and target": False,
    "Start (UTC)": False,
    "Connections": True,
    "Score": True,
}


def incident_item(rank: int, incident: Incident) -> Item:
    detail = incident.detail
    parties = f"{words.parties(incident, '→')} · {words.service(incident)}"
    parties += " · noise" * detail.noise
    start, connections = timestamp(incident.start), f"{incident.connections:,}"
    copies = {"Wireshark filter": incident.filter, "Connection ids": " ".join(incident.uids)}
    item = {
        "cells": texts(rank, incident.family, parties, start, connections, f"{incident.score:.2f}"),
        "keys": [rank, None, None, incident.start, incident.connections, incident.score],
        "find": _incident_index(incident),
        "span": [incident.start, incident.end],
        "reasons": [reason_data(reason) for reason in incident.reasons],
        "gaps": gap_histogram(detail.gaps),
        "hours": hour_counts(detail.hours),
        "lookups": texts(*_a_few(detail.sample_names)),
        "samples": [sample_cells(row) for row in incident.samples],
        "copies": _pairs(copies),
        "facts": _pairs(_incident_facts(incident)),
    }
    return {name: part for name, part in item.items() if part or name == "reasons"}


def host_item(rank: int, story: Story, listed: Mapping[str, tuple[int, Incident]]) -> Item:
    """`listed` has the page's incidents by id, each after its position among the items."""
    own = [listed[id_] for id_ in story.incidents if id_ in listed]
    telling = words.most_telling([incident for _, incident in sorted(own)])
    return {
        "rank": rank,
        "host": printable(story.host),
        "score": f"{story.score:.2f}",
        "since": f"since {timestamp(story.start)[:-3]} UTC",
        "summary": printable(story.summary),
        "incidents": [place for place, _ in own],
        "telling": [listed[incident.id][0] for incident in telling],
        "links": [texts(link.host, link.text) for link in story.links],
        "find": search_index([story.host]),
    }


def lead_item(rank: int, lead: Lead) -> Item:
    parties = " · ".join(filter(None, [lead_words.parties(lead, "↔"), lead_words.service(lead)]))
    start, connections = timestamp(lead.start), f"{lead.connections:,}"
    facts = {
        "Time": since(lead.start, lead.end),
        "Names": ", ".join(lead.names),
        "Addresses": ", ".join(lead.addresses),
        "In incident": lead.incident or "",
    }
    return {
        "cells": texts(rank, lead.kind, parties, start, connections, f"{lead.score:.2f}"),
        "find": search_index(
            [lead.host, lead.peer or "", *lead.addresses],
            map(str, lead.ports),
            [*lead.names, lead.incident or ""],
        ),
        "span": [lead.start, lead.end],
        "reasons": [reason_data(reason) for reason in lead.reasons],
        "factors": [[printable(name), round(value, 2)] for name, value in lead_words.factors(lead)],
        "facts": _pairs(facts),
    }


def _incident_index(incident: Incident) -> dict[str, Any]:
    detail = incident.detail
    ends = [incident.host, incident.peer or "", *incident.sources, *incident.targets]
    index = search_index(
        [*ends, *detail.addresses, *detail.home_hosts],
        detail.services or [f"{port}/{incident.protocol}" for port in incident.ports],
        [
            *(incident.id, incident.protocol, incident.direction, *incident.uids, *incident.merged),
            *(*incident.names, *detail.names, *detail.sample_names),
            *(*incident.techniques, *incident.raised_by, "noise" * detail.noise),
        ],
    )
    if detail.sample_names and incident.peer:
        # Only a few of a tunnel's names are kept, so any name under its domain finds it.
        index["zone"] = f".{printable(incident.peer).lower()}"
    return index


def _incident_facts(incident: Incident) -> dict[str, str]:
    def listed(few: tuple[object, ...], total: int) -> str:
        return some_of(few, total, len(few))

    techniques = (
        " ".join(filter(None, [id_, attack.technique_name(id_)])) for id_ in incident.techniques
    )
    return {
        "Time": period_text(incident.start, incident.end),
        "Sources": listed(incident.sources, incident.source_count),
        "Targets": listed(incident.targets, incident.target_count),
        "Names": listed(incident.names, max(len(incident.names), len(incident.detail.names))),
        "Ports": listed(incident.ports, incident.port_count) if incident.port_count > 2 else "",
        "Direction": incident.direction,
        "ATT&CK": ", ".join(techniques),
        "Raised by": ", ".join(incident.raised_by),
        "Incident id": incident.id + ", still open" * (incident.status == "open"),
    }


def _a_few(names: Sequence[str]) -> Sequence[str]:
    return names[:_LONG_NAMES_SHOWN] if sum(map(len, names)) > _ROOM_FOR_NAMES else names


def _pairs(named: Mapping[str, str]) -> list[list[str]]:
    return [texts(name, value) for name, value in named.items() if value]
