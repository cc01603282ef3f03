"""TSK+ on NSL-KDD with the paper's four features: recall in each class."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.tree import DecisionTreeClassifier

from flowmoth.core.sampling import fair_sample
from flowmoth.core.splits import split_rows
from flowmoth.errors import InputError
from flowmoth.fuzzy.classifier import TSKClassifier
from flowmoth.fuzzy.genetic import GeneticSettings
from flowmoth.papers import datasets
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
from flowmoth.papers.tsk_published import (
    NSL_CLASSES,
    NSL_FEATURES,
    NSL_RECALL,
    NSL_RULES,
    RECONSTRUCTED_CLASSIFIER,
)

Rows = tuple[np.ndarray, np.ndarray]
"""Values (rows, 4), and each row's class as a place in `NSL_CLASSES`."""

_FOLDS = 5
_GENETIC_ROWS = 1000
_BALANCE = 0.85
"""The paper is judged by recall in each class, so rare classes get more weight than by default."""
_PAPERS, _TUNED, _TREE = "Reconstructed", "Our tuning", f"{NSL_RULES}-leaf tree"


def _read(settings: Settings, file: datasets.DataFile) -> Rows:
    batch, path = settings.data.read(file), settings.data.find(file)
    families = [] if batch.families is None else batch.families.to_list()
    if not set(NSL_FEATURES) <= set(batch.spec.names) or set(families) != set(NSL_CLASSES):
        raise InputError(f"{path} lacks the features or the five classes of NSL-KDD")
    classes = np.array(list(map(list(NSL_CLASSES).index, families)))
    kept = fair_sample(
        classes, settings.pick(len(batch), len(batch), 300), np.random.default_rng(0)
    )
    return batch.features.select(NSL_FEATURES).to_numpy()[kept], classes[kept]


def _models(settings: Settings) -> dict[str, Any]:
    iterations = settings.pick(10_000, 1000, 5)
    sizes: Any = settings.pick({}, {"n_steps": 100, "max_samples": 4000}, {"n_steps": 2})
    tsk: Any = partial(
        TSKClassifier,
        NSL_RULES,
        generation="cluster",
        balance=_BALANCE,
        random_state=settings.seed,
        n_jobs=1,
        **sizes,
    )
    genetic = {"tuner": GeneticSettings(iterations=iterations), "max_samples": _GENETIC_ROWS}
    departures = {
        "Our tuning, no log scales": tsk(scaling="max"),
        "Our tuning, one numeric output": tsk(output="number"),
        "Our tuning, no class balancing": tsk(balance=0.0),
    }
    return {
        "Reconstructed, before tuning": tsk(**RECONSTRUCTED_CLASSIFIER | {"tuner": None}),
        "The same, on log scales": tsk(
            **RECONSTRUCTED_CLASSIFIER | {"tuner": None, "scaling": "auto"}
        ),
        _PAPERS: tsk(**RECONSTRUCTED_CLASSIFIER | genetic),
        _TUNED: tsk(),
        **(departures if settings.scale == "full" else {}),
        "Short rules": tsk(generation="grow"),
        _TREE: DecisionTreeClassifier(max_leaf_nodes=NSL_RULES, random_state=settings.seed),
    }


def _count_hits(task: tuple[Any, np.ndarray], train: Rows, test: Rows) -> np.ndarray:
    """(2, 2, classes): for the held-out fold and for the test file, right answers and rows."""
    model, held = clone(task[0]), task[1]
    rows, classes = (np.delete(part, held, axis=0) for part in train)
    if isinstance(model, DecisionTreeClassifier):
        model.fit(rows, classes, np.bincount(classes)[classes] ** -_BALANCE)
    else:
        model.fit(rows, classes)
    count = partial(np.bincount, minlength=len(NSL_CLASSES))
    return np.array(
        [
            [count(truth[model.predict(values) == truth]), count(truth)]
            for values, truth in ((train[0][held], train[1][held]), test)
        ]
    )


def _run(settings: Settings) -> Result:
    train, test = _read(settings, datasets.NSL_TRAIN), _read(settings, datasets.NSL_TEST)
    folds = split_rows(train[1], [1] * _FOLDS, settings.seed)
    folds, models = folds[: settings.pick(_FOLDS, 1, 1)], _models(settings)
    tasks = [(model, fold) for model in models.values() for fold in folds]
    hits = settings.map(partial(_count_hits, train=train, test=test), tasks, "fitting rules")
    pooled = np.reshape(hits, (len(models), len(folds), 2, 2, -1)).sum(axis=1)
    recall = 100 * pooled[:, :, 0] / np.maximum(pooled[:, :, 1], 1)
    held_out = NSL_RECALL | dict(zip(models, recall[:, 0].tolist(), strict=True))
    tested = dict(zip(models, recall[:, 1].tolist(), strict=True))
    note = (
        f"{len(folds)} of {_FOLDS} random folds, pooled, with {NSL_RULES} rules. The folds hold "
        f"{pooled[0, 0, 1, 2]} U2R rows. Genetic tuning sees a sample of about {_GENETIC_ROWS:,} "
        f"rows. Our tuning, the short rules and the tree weigh classes by balance={_BALANCE}."
    )
    same = "The mean over the same models. Many attack types here are not in the training file."
    tables = [_table("KDDTrain+, held out", held_out, note), _table("KDDTest+", tested, same)]
    panels = [_chart("KDDTrain+, held out", held_out), _chart("KDDTest+", tested)]
    return Result(tables, [Figure("tsk-nsl-kdd", "Recall on NSL-KDD with four features", panels)])


def _table(rows_used: str, recall: dict[str, Any], note: str) -> Table:
    rows: list[list[Cell]] = [[name, *values] for name, values in recall.items()]
    return Table(f"Recall (%) on {rows_used}", ["Method", *NSL_CLASSES.values()], rows, note, ".2f")


def _chart(title: str, recall: dict[str, Any]) -> Chart:
    shown = [name for name in ("Published", _PAPERS, _TUNED, _TREE) if name in recall]
    bars = [Series(name, list(NSL_CLASSES.values()), recall[name], "bars") for name in shown]
    return Chart(title, "", "Recall (%)", bars)


EXPERIMENT = Experiment(
    "tsk-nsl-kdd", "TSK+: five classes of NSL-KDD", _run, (datasets.NSL_TRAIN, datasets.NSL_TEST)
)
