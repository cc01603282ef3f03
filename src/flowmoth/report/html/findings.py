"""The page of `detect`. Incidents and alerts go into it as data, which its script lists."""

import math
import os
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from flowmoth.core.tally import Tally
from flowmoth.incidents.incident import Incident
from flowmoth.incidents.overview import Overview
from flowmoth.report import incidents as words
from flowmoth.report.caveats import why_nothing
from flowmoth.report.html.charts import Axis, Chart, Line, linear_axis, time_axis
from flowmoth.report.html.page import write_page
from flowmoth.report.outline import Section
from flowmoth.report.verdicts import KEPT_OF_A_FAMILY, VerdictSummary, distinct_reasons
from flowmoth.report.wording import (
    counted,
    duration,
    number,
    printable,
    quantity,
    rate,
    some_of,
    timestamp,
    value_range,
)

About = Sequence[tuple[str, str]]
NormalRange = Callable[[str], tuple[float, float]]

MOST_LISTED = 20_000
_SAMPLE_COLUMNS = (
    "start (UTC)",
    "source",
    "target",
    "protocol",
    "state",
    ">seconds",
    ">bytes sent",
    ">received",
)
# Each column's title, and whether a first click on it puts the largest first.
_INCIDENT_COLUMNS = {
    "#": False,
    "Family": False,
    "Source and target": False,
    "Start (UTC)": False,
    "Connections": True,
    "Score": True,
}
_ALERT_COLUMNS = {"#": False, "Family": False, "Row": False, "p-value": False, "Score": True}


def write_incidents(
    path: str | os.PathLike[str],
    overview: Overview,
    *,
    with_model: bool,
    about: About,
    tally: Tally,
) -> None:
    incidents, total = overview.incidents, len(overview.incidents)
    listed = incidents[:MOST_LISTED]
    start = min((incident.start for incident in listed), default=0)
    end = max((incident.end for incident in listed), default=0)
    axis = time_axis(start, end)
    note = f"The first {len(listed):,} are listed. " * (len(listed) < total)
    write_page(
        path,
        "incidents.html",
        title=counted(total, "incident") if incidents else "No incidents",
        about=about,
        tally=tally,
        nothing=why_nothing(with_model, tally),
        axis=axis,
        period=f"{timestamp(start)} to {timestamp(end)} UTC",
        note=f"{note}The score orders incidents; it is no probability.",
        columns=_INCIDENT_COLUMNS,
        data=_data([_incident(rank, incident, axis) for rank, incident in enumerate(listed, 1)]),
    )


def write_verdicts(
    path: str | os.PathLike[str],
    summary: VerdictSummary,
    normal_range: NormalRange,
    *,
    about: About,
    tally: Tally,
) -> None:
    listed = summary.strongest.head(MOST_LISTED).iter_rows(named=True)
    alerts = [_alert(rank, alert, normal_range) for rank, alert in enumerate(listed, 1)]
    note = "The p-value is the chance that a normal row scores as high."
    if len(alerts) < summary.alerts:
        note += f" Listed: up to {KEPT_OF_A_FAMILY} of each family, the strongest."
    write_page(
        path,
        "alerts.html",
        title=summary.title,
        about=about,
        tally=tally,
        nothing=[summary.context],
        families=Section(
            "By family", summary.context, (), ["family", ">alerts", ""], summary.family_rows()
        ),
        along=_alerts_along(summary),
        note=note,
        columns=_ALERT_COLUMNS,
        data=_data(alerts),
    )


def _alerts_along(summary: VerdictSummary) -> Chart:
    steps = [(row, share) for *ends, share in summary.along_the_input() for row in ends]
    return Chart(
        linear_axis("Row", [0, summary.rows], least_step=1),
        linear_axis("Share of rows with an alert", [0, *(share for _, share in steps)], rate),
        [Line(steps)],
        filled=True,
    )


def _data(items: list[dict[str, Any]]) -> dict[str, Any]:
    families = Counter(item["cells"][1] for item in items)
    return {"items": items, "families": list(families.items()), "sampleColumns": _SAMPLE_COLUMNS}


def _incident(rank: int, incident: Incident, axis: Axis) -> dict[str, Any]:
    parties = f"{words.parties(incident, '→')} · {words.service(incident)}"
    start, connections = timestamp(incident.start), f"{incident.connections:,}"
    lists = {
        "Sources": (incident.sources, incident.source_count),
        "Targets": (incident.targets, incident.target_count),
        "Ports": (incident.ports, incident.port_count),
    }
    facts = {
        name: some_of(few, total, len(few)) for name, (few, total) in lists.items() if total > 1
    }
    facts["End"] = f"{timestamp(incident.end)} UTC, after {duration(incident.end - incident.start)}"
    facts["Incident id"] = incident.id
    copies = {"Wireshark filter": incident.filter, "Connection ids": " ".join(incident.uids)}
    return {
        "cells": _texts(
            rank,
            incident.family,
            parties,
            start,
            connections,
            f"{incident.score:.2f}",
        ),
        # Null sorts by the cell's text.
        "keys": [rank, None, None, incident.start, incident.connections, incident.score],
        "span": [axis.place(incident.start), axis.place(incident.end)],
        "reasons": [
            _reason(r.text, r.observed, r.normal_low, r.normal_high, r.unit)
            for r in incident.reasons
        ],
        "facts": [_texts(*fact) for fact in facts.items()],
        "copies": [_texts(*copy) for copy in copies.items() if copy[1]],
        "samples": [_sample(row) for row in incident.samples],
    }


def _alert(rank: int, alert: dict[str, Any], normal_range: NormalRange) -> dict[str, Any]:
    def reason(found: dict[str, Any]) -> list[Any]:
        if found["observed"] is None:
            return _reason(found["text"])
        return _reason(found["text"], found["observed"], *normal_range(found["feature"]))

    family, row, p_value, score = (alert[name] for name in ("family", "row", "p_value", "score"))
    return {
        "cells": _texts(rank, family, f"Row {row}", f"{p_value:.2g}", number(score)),
        "keys": [rank, None, row, p_value, score],
        "reasons": [reason(found) for found in distinct_reasons(alert)],
    }


def _reason(
    text: str,
    observed: float | None = None,
    low: float | None = None,
    high: float | None = None,
    unit: str = "",
) -> list[Any]:
    """The text and, where they are known, the places and labels of the value and normal range."""
    if observed is None or low is None or high is None or not math.isfinite(observed + low + high):
        return [printable(text)]
    labels = _texts(quantity(observed, unit), value_range(low, high, unit))
    return [printable(text), gauge_places(observed, low, high, unit), *labels]


def gauge_places(observed: float, low: float, high: float, unit: str) -> list[int]:
    """The three values from 0 to 100: shares linearly, all else on a logarithmic scale."""
    values = [observed, low, high]
    if unit != "share":
        values = [math.copysign(math.log1p(abs(value)), value) for value in values]
    left, right = min(0, *values), max(1 if unit == "share" else 0, *values)
    return [round(100 * (value - left) / (right - left or 1)) for value in values]


def _sample(row: dict[str, Any]) -> list[str]:
    def endpoint(side: str) -> str:
        host, port = row.get(f"id.{side}_h") or "", row.get(f"id.{side}_p")
        if port is None or row.get("proto") not in ("tcp", "udp"):
            return host
        return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"

    amounts = [row.get(name) for name in ("duration", "orig_bytes", "resp_bytes")]
    return _texts(
        timestamp(row["ts"]),
        endpoint("orig"),
        endpoint("resp"),
        " ".join(filter(None, [row.get("proto"), row.get("service")])),
        row.get("conn_state") or "-",
        *("-" if amount is None else number(round(amount, 3)) for amount in amounts),
    )


def _texts(*values: object) -> list[str]:
    return [printable(value) for value in values]
