"""Tables 6 and 8: PMFO against MFO on eight test functions, as printed and shifted."""

from collections.abc import Sequence
from functools import partial
from itertools import product

import numpy as np

from flowmoth.optimize.loop import minimize
from flowmoth.papers import published
from flowmoth.papers.experiment import (
    Cell,
    Chart,
    Experiment,
    Figure,
    Result,
    Series,
    Settings,
    Spread,
    Table,
)
from flowmoth.papers.functions import FUNCTIONS, N_DIMS, BenchmarkFunction
from flowmoth.papers.presets import Method, printed_parameters
from flowmoth.papers.significance import paired_p

_PMFO, _MFO = Method("pmfo"), Method("mfo")
_PRINTED_PMFO, _PRINTED_MFO = Method("pmfo", printed=True), Method("mfo", printed=True)
_UNDIVIDED = _PRINTED_PMFO.but(distance_divisor=1)
_COMPARED = (_PRINTED_PMFO, _PRINTED_MFO, _PMFO, _MFO)
_CURVE_POINTS = 50

Histories = dict[tuple[str, Method], np.ndarray]
"""For a function's name and a method: the best value so far, shape (runs, generations)."""


def _put_back(*names: str) -> Method:
    printed = printed_parameters("pmfo", N_DIMS)
    return _PMFO.but(**{name: printed[name] for name in names})


_DEPARTURES = {
    "Nothing": _PMFO,
    "Removing moths (step 3)": _put_back("shrink"),
    "Division (Eq. 13)": _put_back("distance_divisor"),
    "Inertia 1": _put_back("inertia"),
    "Speed limit 1": _put_back("speed_limit"),
    "Spiral on the flame": _put_back("follow"),
    "b = 1, c2 = 2": _put_back("spiral", "social"),
    "Clipping": _put_back("boundary"),
}


def search(
    case: tuple[BenchmarkFunction, Method], seeds: Sequence[int], generations: int, shifted: bool
) -> np.ndarray:
    """The best value so far in one run for each seed, shape (runs, generations)."""
    function, method = case
    bounds = (-function.reach, function.reach)
    create = partial(method.create, N_DIMS, bounds=bounds, n_generations=generations)
    runs = (minimize(function.objective(seed, shifted), create(seed=seed)) for seed in seeds)
    return np.array([run.history for run in runs])


def _run(settings: Settings) -> Result:
    runs, generations = settings.pick((20, 500), (3, 500), (2, 15))
    method_note = f"{N_DIMS} dimensions, 30 moths, {generations} generations, {runs} runs."

    def histories(methods: Sequence[Method], shifted: bool, span: tuple[float, float]) -> Histories:
        cases = list(product(FUNCTIONS, dict.fromkeys(methods)))
        work = partial(search, seeds=settings.seeds(runs), generations=generations, shifted=shifted)
        found = settings.map(work, cases, "searching the test functions", span)
        return {(f.name, method): each for (f, method), each in zip(cases, found, strict=True)}

    centred = histories([*_COMPARED, _UNDIVIDED], False, (0, 0.33))
    shifted = histories([*_COMPARED, *_DEPARTURES.values()], True, (0.33, 1))
    tables = [
        _published_table("Table 6: unimodal functions", FUNCTIONS[:4], centred, method_note),
        _published_table("Table 8: multimodal functions", FUNCTIONS[4:], centred, method_note),
        _shifted_table(shifted),
        _departures_table(shifted),
    ]
    return Result(tables, [_curves(shifted)])


def _published_table(
    title: str, functions: Sequence[BenchmarkFunction], histories: Histories, method_note: str
) -> Table:
    def final(name: str, method: Method | None) -> Spread | None:
        return Spread.of(histories[name, method][:, -1]) if method else None

    rows: list[list[Cell]] = [
        [
            f.name,
            default.name,
            published.FUNCTION_VALUES[f.name][default.optimizer],
            *(final(f.name, method) for method in (printed, undivided, default)),
        ]
        for f in functions
        for printed, undivided, default in (
            (_PRINTED_PMFO, _UNDIVIDED, _PMFO),
            (_PRINTED_MFO, None, _MFO),
        )
    ]
    columns = ["Function", "Method", "Published", "As printed", "Without Eq. 13", "Our defaults"]
    note = f"The least value found; 0 is the best. {method_note}"
    return Table(title, columns, rows, note, ".1e")


def _shifted_table(histories: Histories) -> Table:
    rows: list[list[Cell]] = []
    for function in FUNCTIONS:
        finals = [histories[function.name, method][:, -1] for method in _COMPARED]
        rows.append([function.name, *map(Spread.of, finals), paired_p(*finals[2:])])
    return Table(
        "The eight functions with their minimum shifted",
        ["Function", *(method.label for method in _COMPARED), "p"],
        rows,
        "Each run moves the minimum to a random point. p compares the last two columns, by "
        "Wilcoxon's signed-rank test.",
        ".1e",
        {"p": ".2g"},
    )


def _departures_table(histories: Histories) -> Table:
    return Table(
        "Default PMFO with one printed choice put back",
        ["Put back", *(function.name for function in FUNCTIONS)],
        [
            [name, *(float(histories[f.name, method][:, -1].mean()) for f in FUNCTIONS)]
            for name, method in _DEPARTURES.items()
        ],
        "The mean least value on the shifted functions.",
        ".1e",
    )


def _curves(histories: Histories) -> Figure:
    def curve(name: str, method: Method) -> Series:
        medians = np.median(histories[name, method], axis=0)
        shown = np.unique(np.linspace(0, len(medians) - 1, _CURVE_POINTS).astype(int))
        return Series(
            method.label, shown + 1, medians[shown], "dashed" if method.printed else "line"
        )

    panels = [
        Chart(f.name, "Generation", "", [curve(f.name, m) for m in _COMPARED], log_y=True)
        for f in FUNCTIONS
    ]
    return Figure("functions", "Shifted functions: the median run's least value so far", panels, 4)


EXPERIMENT = Experiment("functions", "PMFO against MFO on eight test functions", _run)
