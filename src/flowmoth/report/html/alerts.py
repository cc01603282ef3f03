"""The page of `detect` for a table."""

import os
from collections.abc import Callable
from typing import Any

from flowmoth.core.finding import Reason
from flowmoth.core.tally import Tally
from flowmoth.report.html.charts import Chart, Line, linear_axis
from flowmoth.report.html.evidence import reason_data, texts
from flowmoth.report.html.page import MOST_LISTED, About, write_page
from flowmoth.report.outline import Section
from flowmoth.report.ranks import MOST_RANKED
from flowmoth.report.verdicts import KEPT_OF_A_FAMILY, VerdictSummary, distinct_reasons
from flowmoth.report.wording import number, rate

NormalRange = Callable[[str], tuple[float, float]]

# Each column's title, and whether a first click on it puts the largest first.
_COLUMNS = {"#": False, "Family": False, "Row": False, "p-value": False, "Score": True}


def write_verdicts(
    path: str | os.PathLike[str],
    summary: VerdictSummary,
    normal_range: NormalRange,
    *,
    about: About,
    tally: Tally,
) -> None:
    listed = summary.strongest.head(MOST_LISTED).to_dicts()
    ranks = summary.ranks.of([alert["row"] for alert in listed])
    items = [_item(ranks.get(alert["row"]), alert, normal_range) for alert in listed]
    note = (
        "# is the rank by score among all alerts. "
        "The p-value is the chance that a normal row scores as high."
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


def _item(rank: int | None, alert: dict[str, Any], normal_range: NormalRange) -> dict[str, Any]:
    def reason(found: dict[str, Any]) -> list[Any]:
        if found["observed"] is None:
            return reason_data(Reason(found["text"]))
        low, high = normal_range(found["feature"])
        gauged = Reason(found["text"], found["feature"], found["observed"], low, high)
        return reason_data(gauged, found["normal"])

    family, row, p_value, score = (alert[name] for name in ("family", "row", "p_value", "score"))
    place = rank or f">{MOST_RANKED}"
    return {
        "cells": texts(place, family, f"Row {row}", f"{p_value:.2g}", number(score)),
        "keys": [rank or MOST_RANKED + 1, None, row, p_value, score],
        "find": {"row": row},
        "reasons": [reason(found) for found in distinct_reasons(alert)],
    }
