"""The page of `select`."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from flowmoth.core.tally import Tally
from flowmoth.report import selection as words
from flowmoth.report.html.charts import Axis, Chart, Line, convergence_chart, linear_axis
from flowmoth.report.html.page import write_page
from flowmoth.report.selection import Result
from flowmoth.report.wording import rate

_LOSS = "Best validation loss so far"


def write_selection(
    path: str | os.PathLike[str],
    result: Result,
    *,
    about: Sequence[tuple[str, str]],
    tally: Tally,
) -> None:
    write_page(
        path,
        "selection.html",
        title=words.title(result),
        about=about,
        tally=tally,
        headline=_headline(result),
        summary=replace(words.summary(result), title="The study"),
        verdict=words.verdict(result),
        scores=words.scores(result),
        comparison=words.comparison(result),
        front=words.front(result),
        features=words.features(result),
        sizes=replace(words.sizes(result), rows=()),
        by_size=_by_size(result),
        convergence=_convergence(result),
        provenance=words.provenance(result),
    )


def _headline(result: Result) -> list[tuple[str, str, str]]:
    key, name = words.score_key(result), words.score_name(result)
    chosen, best, everything = words.headline_methods(result)
    return [
        (title, f"{method[key]:.1%}", f"{name} with {method['size']:,.1f} features")
        for title, method in (
            ("Consensus, mean of the folds", chosen),
            (f"Best other: {best['method']}", best),
            ("All features", everything),
        )
    ]


def _by_size(result: Result) -> Chart:
    key = words.score_key(result)
    lines = [
        Line([(math.log2(point["size"]), point[key]) for point in points], method)
        for method, points in words.size_curves(result).items()
    ]
    return Chart(
        _size_axis(len(result["features"])),
        linear_axis(words.score_name(result).capitalize(), [p[key] for p in result["sizes"]], rate),
        lines,
    )


def _size_axis(n_features: int) -> Axis:
    """Doubling sizes, since nearly all of the gain comes with the first few features."""
    doublings = max(math.ceil(math.log2(n_features)), 1)
    marks = [(float(step), f"{2**step:,}") for step in range(0, doublings + 1, doublings // 8 + 1)]
    return Axis("Features", 0, doublings, marks)


def _convergence(result: Result) -> Chart:
    """The mean curve of each optimiser."""
    names = list(dict.fromkeys([*result["settings"]["optimizers"], "random"]))
    curves = [
        np.mean([s["curve"] for s in result["searches"] if s["method"] == name], axis=0).tolist()
        for name in names
    ]
    chart = convergence_chart(curves, _LOSS)
    lines = [replace(line, label=name) for line, name in zip(chart.lines, names, strict=True)]
    return replace(chart, lines=lines)
