"""The TSK+ paper's worked example and its choices of k, from its own printed numbers."""

import numpy as np

from flowmoth.fuzzy.generation import elbow
from flowmoth.fuzzy.sets import crisp, similarity
from flowmoth.papers import tsk_published as published
from flowmoth.papers.experiment import (
    Cell,
    Chart,
    Experiment,
    Figure,
    Result,
    Series,
    Settings,
    Table,
)

AGREEMENT = 0.003


def example_similarities() -> np.ndarray:
    """(printed rows, 2): our similarity of the example point to each row's two sets."""
    vertices = published.printed_rules().packing.terms.vertices.reshape(-1, 2, 3)
    rules = [rule - 1 for rule, *_ in published.EXAMPLE.values()]
    return similarity(vertices[rules], crisp(published.EXAMPLE_POINT) / 30)


def chosen_k(costs: tuple[float, ...]) -> int:
    return elbow(lambda k: costs[k - 1], len(costs))


def _example_table() -> Table:
    base, ours = published.printed_rules(), example_similarities()
    printed = np.array([row[1:] for row in published.EXAMPLE.values()])
    rows: list[list[Cell]] = [
        [row, rule, x, float(our_x), y, float(our_y)]
        for (row, (rule, x, y)), (our_x, our_y) in zip(published.EXAMPLE.items(), ours, strict=True)
    ]
    point = np.array([published.EXAMPLE_POINT])
    note = (
        f"{(abs(ours - printed) <= AGREEMENT).sum()} of {ours.size} agree within {AGREEMENT}, but "
        "our formula was fitted to this table. Rows 19 to 21 match no printed rule. The printed "
        f"rules answer {base.outputs(point)[0]:.3f}, and the table's own columns give "
        f"{np.divide(*published.EXAMPLE_SUMS):.2f}. The surface is "
        f"{np.sin(point / np.pi).prod():.3f} there."
    )
    columns = ["Row", "Rule", "Published x", "Ours x", "Published y", "Ours y"]
    return Table(f"Similarities at {published.EXAMPLE_POINT}", columns, rows, note, ".3f")


def _run(settings: Settings) -> Result:
    rows: list[list[Cell]] = []
    curves, marks = [], []
    for name, (costs, printed_k) in published.ELBOWS.items():
        k, shares = chosen_k(costs), np.array(costs) / costs[0]
        rows.append([name, printed_k, k])
        curves.append(Series(name, np.arange(1, len(costs) + 1), shares))
        marks.append(shares[k - 1])
    elbows = Table(
        "The elbow rule on the printed k-means costs",
        ["Rows", "Published k", "Our k"],
        rows,
        "Our rule was fitted to these choices, so they are no independent test of it.",
    )
    chosen = Series("chosen k", np.array([row[2] for row in rows]), marks, "points")
    chart = Chart("", "Clusters k", "Cost, as a share of that at k = 1", [*curves, chosen])
    return Result([_example_table(), elbows], [Figure("tsk-elbows", elbows.title, [chart], 1)])


EXPERIMENT = Experiment("tsk-example", "TSK+: the worked example and the elbow rule", _run)
