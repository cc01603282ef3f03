"""The page of `detect` for a table."""

import math
import os
from collections import defaultdict
from typing import Any

from flowmoth.core.finding import Reason
from flowmoth.core.tally import Tally
from flowmoth.report.html.charts import Chart, Line, linear_axis
from flowmoth.report.html.evidence import reason_data, texts
from flowmoth.report.html.page import MOST_LISTED, About, write_page
from flowmoth.report.html.search_index import runs
from flowmoth.report.outline import Section
from flowmoth.report.ranks import MOST_RANKED
from flowmoth.report.verdicts import KEPT_OF_A_FAMILY, VerdictSummary
from flowmoth.report.wording import number, rate

# Each column's title, and whether a first click on it puts the largest first.
_COLUMNS = {"#": False, "Family": False, "Row": False, "p-value": False, "Score": True}
_GAUGED = ("observed", "normal_low", "normal_high")

Spans = dict[str, tuple[float, float]]


def write_verdicts(
    path: str | os.PathLike[str],
    summary: VerdictSummary,
    *,
    about: About,
    tally: Tally,
) -> None:
    listed = summary.strongest.head(MOST_LISTED).to_dicts()
    ranks = summary.ranks.of([alert["row"] for alert in listed])
    spans = _spans(listed)
    items = [_item(ranks.get(alert["row"]), alert, spans) for alert in listed]
    note = (
        "# is the rank by score among all alerts. "
        "The p-value is the chance that a normal row scores as high. "
        "All gauges of a feature have one scale."
    )
    if len(items) < summary.alerts:
        note += f" Listed: up to {KEPT_OF_A_FAMILY} of each family, the strongest."
    write_page(
        path,
        "alerts.html",
        title=summary.title,
        about=about,
        tally=tally,
        nothing=[] if items else [summary.context],
        families=Section(
            "By family", summary.context, (), ["family", ">alerts", ""], summary.family_rows()
        ),
        along=_alerts_along(summary),
        note=note,
        columns=_COLUMNS,
        data={
            "items": items,
            "hosts": [],
            "leads": [],
            "families": list(dict.fromkeys(item["cells"][1] for item in items)),
            "table": {
                "rows": summary.rows,
                "alerts": summary.alerts,
                "alertRows": runs(summary.ranks.rows()),
                "complete": summary.alerts <= MOST_RANKED,
            },
        },
    )


def _alerts_along(summary: VerdictSummary) -> Chart:
    steps = [(row, share) for *ends, share in summary.along_the_input() for row in ends]
    return Chart(
        linear_axis("Row", [0, summary.rows], least_step=1),
        linear_axis("Share of rows with an alert", [0, *(share for _, share in steps)], rate),
        [Line(steps)],
        filled=True,
    )


def _spans(alerts: list[dict[str, Any]]) -> Spans:
    """The least and the greatest value of each feature that any reason shows."""
    shown: dict[str, list[float]] = defaultdict(list)
    for found in (reason for alert in alerts for reason in alert["reasons"]):
        values = (found[name] for name in _GAUGED)
        shown[found["feature"]] += [v for v in values if v is not None and math.isfinite(v)]
    return {feature: (min(values), max(values)) for feature, values in shown.items() if values}


def _reason(found: dict[str, Any], spans: Spans) -> list[Any]:
    reason = Reason(**{name: found[name] for name in ("text", "feature", *_GAUGED)})
    return reason_data(reason, "similar normal rows", spans.get(found["feature"], ()))


def _item(rank: int | None, alert: dict[str, Any], spans: Spans) -> dict[str, Any]:
    family, row, p_value, score = (alert[name] for name in ("family", "row", "p_value", "score"))
    place = rank or f">{MOST_RANKED}"
    chance = "-" if p_value is None else f"{p_value:.2g}"
    return {
        "cells": texts(place, family, f"Row {row}", chance, number(score)),
        "keys": [rank or MOST_RANKED + 1, None, row, p_value or 0, score],
        "find": {"row": row},
        "reasons": [_reason(found, spans) for found in alert["reasons"]],
    }
