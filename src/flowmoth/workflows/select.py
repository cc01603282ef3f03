"""Selecting features on any labelled table, with scores from rows that no search has seen."""

import hashlib
import math
import os
import platform
import threading
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from importlib.metadata import version
from itertools import count
from time import time as now
from typing import Any

from flowmoth import __version__
from flowmoth.core.atomic import check_output
from flowmoth.core.parallel import map_runs
from flowmoth.core.schema import ReadOptions
from flowmoth.core.splits import with_ties
from flowmoth.core.tally import Progress, Tally, no_progress
from flowmoth.errors import FlowmothError
from flowmoth.pipeline.inputs import Data, input_paths, open_inputs
from flowmoth.pipeline.study_rows import CLASS_KINDS, study_rows
from flowmoth.selection.study.checkpoint import Checkpoint
from flowmoth.selection.study.combining import combine_fold
from flowmoth.selection.study.outside import checked_selectors, library_versions, warning_once
from flowmoth.selection.study.result import Selection
from flowmoth.selection.study.rows import Dataset
from flowmoth.selection.study.run import Deadline, Run, do_run
from flowmoth.selection.study.settings import Settings
from flowmoth.selection.study.summary import check_names, summarise

_LIBRARIES = ("numpy", "numba", "polars", "scipy", "scikit-learn")
_SHARE_OF_SEARCHING = 0.95


def select(
    inputs: Data,
    *,
    label: str | None = None,
    normal_labels: Sequence[str] = (),
    drop: Sequence[str] = (),
    group: str | None = None,
    time: str | None = None,
    classes: str = "label",
    optimizer: str | Sequence[str] = "pmfo",
    keep: str | Sequence[str] = (),
    together: Sequence[str | Sequence[str]] = (),
    rivals: Mapping[str, Any] | Sequence[Any] = (),
    subsets: Mapping[str, Sequence[str]] | None = None,
    time_budget: float | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    stop: threading.Event | None = None,
    n_jobs: int | None = None,
    tally: Tally | None = None,
    progress: Progress = no_progress,
    **settings: Any,
) -> Selection:
    """Run a study and return what `flowmoth select --format json` prints.

    `classes` is "label", "family" or "binary". Of several optimisers, the first selects and the
    others are compared with it. `settings` are `classifier`, `runs`, `folds`, `population_size`,
    `n_generations`, `max_rows`, `search_rows`, `n_neighbors`, `size_penalty`, `max_features`,
    `balanced`, `scaling` and `seed`. `group` and `time` name the columns to split by.

    `classifier` is "knn", "svm", "bayes" or a scikit-learn classifier. Searched subsets have the
    features in `keep`, and all or none of each group in `together`. `rivals` are scikit-learn
    selectors and `subsets` are lists of features, by name, to be scored on the same folds.

    After `time_budget` seconds, or once `stop` is set, the result is that of the runs finished so
    far. Runs are saved to `checkpoint` as they finish, and those found there are not repeated.
    """
    tally = Tally() if tally is None else tally
    optimizers = (optimizer,) if isinstance(optimizer, str) else tuple(optimizer)
    chosen = Settings.of(optimizers=optimizers, rivals=tuple(checked_selectors(rivals)), **settings)
    if classes not in CLASS_KINDS:
        raise FlowmothError(f"classes must be one of {', '.join(CLASS_KINDS)}, not {classes!r}")
    if time_budget is not None and not time_budget > 0:
        raise FlowmothError(f"the time budget must be above 0 seconds, not {time_budget}")
    if checkpoint is not None:
        check_output(checkpoint, input_paths(inputs))
    deadline = Deadline(now() + (time_budget or math.inf), stop)

    options = ReadOptions(label, normal_labels, drop, group=group, time=time)
    batches = (with_ties(batch, options) for batch in open_inputs(inputs, options, tally).batches())
    data, facts = study_rows(batches, classes, chosen, tally)
    chosen = chosen.with_features(data.spec.names, keep, together, subsets or {})
    check_names(chosen)
    described = chosen.described(data.spec.names)
    if chosen.search_rows < facts["rows"] * (1 - 1 / chosen.folds):
        tally.note(
            f"each run searches its own sample of {chosen.search_rows:,} rows: "
            "raise --search-rows for more"
        )
    # A run does not depend on how many there are, so a checkpoint can be extended.
    study = described | {"runs": None, "data": facts["data_sha256"], "version": __version__}
    study["split"] = hashlib.sha256(data.folds.tobytes()).hexdigest()
    saved = None if checkpoint is None else Checkpoint(checkpoint, study)
    with warning_once(tally) if chosen.estimators else nullcontext():
        runs = _do_runs(data, chosen, deadline, saved, n_jobs, tally, progress)
        progress("scoring the consensus", _SHARE_OF_SEARCHING)
        scored = range(min(chosen.folds, len(runs)))
        folds = list(map_runs(partial(combine_fold, data, chosen, runs), scored, n_jobs))
        summary = summarise(data, chosen, runs, folds)
    given = {"classes": classes, "group": options.group, "time": options.time}
    return Selection(
        runs=len(runs),
        folds=len(folds),
        complete=len(runs) == chosen.runs,
        seed=chosen.seed,
        **facts,
        versions=_versions() | library_versions(chosen.estimators),
        settings=described | given,
        **summary,
    )


def _do_runs(
    data: Dataset,
    settings: Settings,
    deadline: Deadline,
    checkpoint: Checkpoint | None,
    n_jobs: int | None,
    tally: Tally,
    progress: Progress,
) -> list[Run]:
    """The runs from the first on that are finished, so a short study equals one of fewer runs."""
    done = {} if checkpoint is None else checkpoint.load()
    pending = [number for number in range(settings.runs) if number not in done]
    tally.add("read", "runs from the checkpoint", settings.runs - len(pending))
    if checkpoint is not None and pending:
        checkpoint.save(done)  # A file that cannot be written is found out before the work.
    progress("searching", 0.0)
    results = map_runs(partial(do_run, data, settings, deadline), pending, n_jobs)
    for place, (number, run) in enumerate(zip(pending, results, strict=True), 1):
        if run is not None:
            done[number] = run
            if checkpoint is not None:
                checkpoint.save(done)
            stage = f"searching: {number + 1} of {settings.runs} runs done"
            progress(stage, _SHARE_OF_SEARCHING * place / len(pending))
    finished = min(next(number for number in count() if number not in done), settings.runs)
    if not finished:
        raise FlowmothError("stopped before the first run had finished")
    if finished < settings.runs:
        advice = "the same command goes on from there" if checkpoint else "see --checkpoint"
        tally.warn(f"stopped early, with {finished} of {settings.runs} runs finished; {advice}")
    return [done[number] for number in range(finished)]


def _versions() -> dict[str, str]:
    own = {"flowmoth": __version__, "python": platform.python_version()}
    return own | {name: version(name) for name in _LIBRARIES}
