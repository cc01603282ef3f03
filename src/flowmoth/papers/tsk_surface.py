"""TSK+ on sin(x / pi) sin(y / pi): from sparse rows, as in the paper, and from dense rows."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from flowmoth.fuzzy.genetic import GeneticSettings
from flowmoth.fuzzy.observations import classical
from flowmoth.fuzzy.regressor import TSKRegressor
from flowmoth.fuzzy.rulebase import RuleBase
from flowmoth.papers.experiment import (
    Cell,
    Chart,
    Experiment,
    Figure,
    Result,
    Series,
    Settings,
    Spread,
    Surface,
    Table,
)
from flowmoth.papers.tsk_published import RECONSTRUCTED, printed_rules

_AXIS = np.linspace(10, 30, 101)
GRID = np.stack(np.meshgrid(_AXIS, _AXIS), axis=-1).reshape(-1, 2)
_UNTUNED = RECONSTRUCTED | {"tuner": None}
_CLASSICAL, _BEFORE, _GENETIC, _DEFAULT = "Classical TSK", "TSK+", "TSK+, genetic tuning", "Default"


class _Answer(NamedTuple):
    n_rules: int
    heights: np.ndarray
    """On the grid; NaN where no rule fires."""


def surface(points: np.ndarray) -> np.ndarray:
    return np.sin(points / np.pi).prod(axis=1)


def sparse_points(seed: int, size: int = 300) -> np.ndarray:
    """As the printed rules suggest: no x from 17 to 19, or from 22 to 24."""
    x, y = np.random.default_rng(seed).uniform(10, (26, 30), (size, 2)).T
    return np.column_stack([x + 2 * (x > 17) + 2 * (x > 20), y])


def grid_error(heights: np.ndarray) -> float:
    """The RMSE where there is an answer."""
    return float(np.sqrt(np.nanmean((heights - surface(GRID)) ** 2)))


def _fit(points: np.ndarray, seed: int, noise: float = 0, /, **parameters: Any) -> TSKRegressor:
    targets = surface(points) + np.random.default_rng([seed, 1]).normal(0, noise, len(points))
    return TSKRegressor(random_state=seed, n_jobs=1, **parameters).fit(points, targets)


def _interpolated(base: RuleBase) -> _Answer:
    return _Answer(len(base.rules), base.outputs(GRID, 1))


def _both_ways(base: RuleBase) -> dict[str, _Answer]:
    firing_only = _Answer(len(base.rules), classical(base, GRID, strict=False))
    return {_CLASSICAL: firing_only, _BEFORE: _interpolated(base)}


def _sparse_run(seed: int, iterations: int, steps: int) -> tuple[dict[str, _Answer], np.ndarray]:
    points, genetic = sparse_points(seed), {"tuner": GeneticSettings(iterations=iterations)}
    models = {
        _GENETIC: _fit(points, seed, **RECONSTRUCTED | genetic),
        "TSK+, ridge and L-BFGS": _fit(
            points, seed, n_steps=steps, **RECONSTRUCTED | {"tuner": "lbfgs"}
        ),
        _DEFAULT: _fit(points, seed, n_steps=steps),
        "TSK+, genetic tuning, noise 0.1": _fit(points, seed, 0.1, **RECONSTRUCTED | genetic),
        "Default, noise 0.1": _fit(points, seed, 0.1, n_steps=steps),
    }
    tuned = {name: _interpolated(model.rule_base_) for name, model in models.items()}
    untuned = _both_ways(_fit(points, seed, **_UNTUNED).rule_base_)
    return untuned | tuned, models[_GENETIC].loss_curve_


def _summary(errors: Sequence[float]) -> Cell:
    return Spread.of(errors) if len(errors) > 1 else float(errors[0])


def _row(name: str, answers: Sequence[_Answer]) -> list[Cell]:
    errors = [grid_error(answer.heights) for answer in answers]
    return [
        name,
        int(np.median([answer.n_rules for answer in answers])),
        float(np.mean([np.isnan(answer.heights) for answer in answers])),
        _summary(errors),
    ]


def _run_sparse(settings: Settings) -> Result:
    n_runs, iterations, steps = settings.pick((5, 10_000, 200), (1, 3000, 200), (1, 10, 2))
    work = partial(_sparse_run, iterations=iterations, steps=steps)
    runs, curves = zip(*settings.map(work, settings.seeds(n_runs), "tuning rules"), strict=True)
    rows = [_row(f"Printed rules, {name}", [a]) for name, a in _both_ways(printed_rules()).items()]
    rows += [_row(name, [run[name] for run in runs]) for name in runs[0]]
    note = (
        f"Runs: {n_runs}, each on 300 points with two gaps in x. Genetic tuning has {iterations:,} "
        "iterations. RMSE is on a 101 by 101 grid, where there is an answer. The default also "
        "takes the product for the minimum, and scales from the least value."
    )
    columns = ["Method", "Rules", "Unanswered", "RMSE"]
    table = Table("The surface from sparse rows", columns, rows, note, ".3f", {"Unanswered": ".0%"})
    shown = {"The surface": surface(GRID)}
    shown |= {name: runs[0][name].heights for name in (_CLASSICAL, _BEFORE, _GENETIC, _DEFAULT)}
    panels: list[Chart | Surface] = [
        Surface(name, _AXIS, _AXIS, heights.reshape(len(_AXIS), -1).clip(-1, 1))
        for name, heights in shown.items()
    ]
    progress = Series("best", np.arange(len(curves[0])), curves[0])
    panels.append(Chart("Genetic tuning", "Iteration", "Training RMSE", [progress]))
    return Result([table], [Figure("tsk-surface", f"{table.title}, first run", panels, 3)])


def _dense_run(task: tuple[int, int], size: int, steps: int) -> dict[str, _Answer]:
    n_rules, seed = task
    points = np.random.default_rng(seed).uniform(10, 30, (size, 2))
    default = _interpolated(_fit(points, seed, n_rules=n_rules, n_steps=steps).rule_base_)
    untuned = _fit(points, seed, n_rules=n_rules, **_UNTUNED)
    return _both_ways(untuned.rule_base_) | {_DEFAULT: default}


def _run_dense(settings: Settings) -> Result:
    counts = settings.pick((2, 4, 8, 16, 32), (2, 4, 8, 16), (2, 4))
    n_runs, size, steps = settings.pick((3, 1000, 200), (1, 1000, 100), (1, 100, 2))
    tasks = [(count, seed) for count in counts for seed in settings.seeds(n_runs)]
    runs = settings.map(partial(_dense_run, size=size, steps=steps), tasks, "tuning rules")
    errors = np.array([[grid_error(answer.heights) for answer in run.values()] for run in runs])
    errors = errors.reshape(len(counts), n_runs, -1)
    gaps = np.reshape([np.isnan(run[_CLASSICAL].heights).mean() for run in runs], errors.shape[:2])
    rows: list[list[Cell]] = [
        [count, float(gap.mean()), *map(_summary, error.T)]
        for count, gap, error in zip(counts, gaps, errors, strict=True)
    ]
    note = (
        f"Runs: {n_runs}, each on {size:,} points spread evenly. Classical TSK and TSK+ share the "
        "same untuned rules. Unanswered is the share of the grid on which classical TSK has no "
        "answer, and its RMSE leaves that out. This experiment is ours, not the paper's."
    )
    title, columns = "RMSE against rules, from dense rows", ["Rules", "Unanswered", *runs[0]]
    means = zip(runs[0], errors.mean(axis=1).T, strict=True)
    series = [Series(name, np.array(counts), mean) for name, mean in means]
    return Result(
        [Table(title, columns, rows, note, column_formats={"Unanswered": ".0%"})],
        [Figure("tsk-dense", title, [Chart("", "Rules", "RMSE", series, log_y=True)], 1)],
    )


SPARSE = Experiment("tsk-surface", "TSK+: a surface from sparse rows", _run_sparse)
DENSE = Experiment("tsk-dense", "TSK+: error against the number of rules", _run_dense)
