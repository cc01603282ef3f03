"""Drawing an experiment's figure."""

import math
from collections.abc import Sequence
from pathlib import Path

import matplotlib as mpl
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure as Canvas
from matplotlib.ticker import MaxNLocator

from flowmoth.core.atomic import atomic_write
from flowmoth.papers.experiment import Chart, Figure, Series, Surface

# Okabe and Ito's colours, which stay apart for colour-blind readers.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
_LINES = {"line": "-", "dashed": "--", "points": "o"}
_WIDTH_INCHES = 10
_PANEL_INCHES = 2.7


def draw(figure: Figure, path: Path) -> None:
    """Write the figure in the format that the path's ending names: SVG or PNG."""
    # Text stays text, and the same figure gives the same bytes.
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "flowmoth", "font.size": 9}):
        canvas = _lay_out(figure)
        with atomic_write(path) as file:
            canvas.savefig(file, format=path.suffix[1:], metadata={"Date": None})


def _lay_out(figure: Figure) -> Canvas:
    columns = min(figure.columns, len(figure.panels))
    rows = math.ceil(len(figure.panels) / columns)
    canvas = Canvas(figsize=(_WIDTH_INCHES, 0.8 + rows * _PANEL_INCHES), layout="constrained")
    canvas.suptitle(figure.title, fontweight="bold")
    placed = [
        (panel, canvas.add_subplot(rows, columns, place))
        for place, panel in enumerate(figure.panels, 1)
    ]
    for panel, axes in placed:
        axes.set_title(panel.title, fontsize="medium")
    _draw_charts(canvas, [(panel, axes) for panel, axes in placed if isinstance(panel, Chart)])
    _draw_surfaces(canvas, [(panel, axes) for panel, axes in placed if isinstance(panel, Surface)])
    return canvas


def _draw_charts(canvas: Canvas, charts: Sequence[tuple[Chart, Axes]]) -> None:
    labels = dict.fromkeys(series.label for chart, _ in charts for series in chart.series)
    colours = {label: _COLOURS[place % len(_COLOURS)] for place, label in enumerate(labels)}
    handles: dict[str, Artist] = {}
    for chart, axes in charts:
        _draw_chart(chart, axes, colours)
        drawn, names = axes.get_legend_handles_labels()
        handles.update(zip(names, drawn, strict=True))
    if len(handles) > 1:
        columns = len(handles) if len(handles) <= 5 else math.ceil(len(handles) / 2)
        canvas.legend(handles.values(), handles, loc="outside lower center", ncols=columns)


def _draw_chart(chart: Chart, axes: Axes, colours: dict[str, str]) -> None:
    _draw_bars([series for series in chart.series if series.style == "bars"], axes, colours)
    for series in chart.series:
        if series.style != "bars":
            line, colour = _LINES[series.style], colours[series.label]
            axes.plot(series.x, series.y, line, color=colour, label=series.label, markersize=3.5)
            if np.asarray(series.x).dtype.kind == "i":
                axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5], integer=True))
    axes.set(xlabel=chart.x_label, ylabel=chart.y_label)
    if chart.log_y:
        axes.set_yscale("log")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="0.92")
    axes.set_axisbelow(True)


def _draw_bars(bars: Sequence[Series], axes: Axes, colours: dict[str, str]) -> None:
    """Side by side, over the names of the first series."""
    for place, series in enumerate(bars):
        names, width = np.asarray(series.x), 0.8 / len(bars)
        centres = np.arange(len(names))
        offset = (place - (len(bars) - 1) / 2) * width
        axes.bar(centres + offset, series.y, width, color=colours[series.label], label=series.label)
        axes.set_xticks(centres, list(map(str, names)))


def _draw_surfaces(canvas: Canvas, surfaces: Sequence[tuple[Surface, Axes]]) -> None:
    if not surfaces:
        return
    heights = np.concatenate([np.ravel(surface.z) for surface, _ in surfaces])
    scale = Normalize(np.nanmin(heights), np.nanmax(heights))
    for surface, axes in surfaces:
        mesh = axes.pcolormesh(surface.x, surface.y, surface.z, norm=scale, rasterized=True)
        axes.set(xlabel="x", ylabel="y")
    canvas.colorbar(mesh, ax=[axes for _, axes in surfaces], shrink=0.8)
