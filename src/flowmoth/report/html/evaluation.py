"""The page of `evaluate`."""

import math
import os
from collections.abc import Sequence

from flowmoth.core.metrics import Evaluation
from flowmoth.core.tally import Tally
from flowmoth.report import evaluation as words
from flowmoth.report.html.charts import Axis, Chart, Line, linear_axis
from flowmoth.report.html.page import write_page
from flowmoth.report.wording import percent, rate


def write_evaluation(
    path: str | os.PathLike[str],
    result: Evaluation,
    *,
    about: Sequence[tuple[str, str]],
    tally: Tally,
) -> None:
    verdicts, counts = words.confusion_grid(result)
    write_page(
        path,
        "evaluation.html",
        title=words.title(result),
        about=about,
        tally=tally,
        headline=words.headline(result),
        caveats=words.caveats(result),
        incidents=words.as_incidents(result),
        curve=_trade_off(result),
        precision=words.precision_by_attack_rate(result),
        all_figures=words.all_figures(result),
        families=words.by_family(result),
        unseen=words.unseen_types(result),
        verdicts=verdicts,
        counts=counts,
    )


def _trade_off(result: Evaluation) -> Chart | None:
    """False alarms on a log axis, down to about one in all the normal rows."""
    false_alarms, detected = result.false_alarm_rate, result.detection_rate
    if not result.curve or false_alarms is None or detected is None:
        return None
    decades = min(max(math.ceil(math.log10(result.normal_rows)), 2), 5)
    marks = [(10.0**-power, rate(10.0**-power)) for power in range(decades, -1, -1)]
    here = f"this threshold: {percent(detected)} detected at {percent(false_alarms)} false alarms"
    points = sorted([*result.curve, (false_alarms, detected)])
    left_of_axis = sum(x <= marks[0][0] for x, _ in points)
    return Chart(
        Axis("False alarms", marks[0][0], 1, marks, log=True),
        linear_axis("Attack rows detected", [0, 1], rate),
        [Line(points[left_of_axis - 1 :])],
        marker=(false_alarms, detected, here),
        filled=True,
    )
