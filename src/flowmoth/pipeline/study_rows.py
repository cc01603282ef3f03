"""From the user's input to the rows of a study, in bounded memory."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from flowmoth.core.memory import detached
from flowmoth.core.schema import NORMAL, Batch
from flowmoth.core.splits import duplicate_groups, row_fingerprints
from flowmoth.core.tally import Tally
from flowmoth.errors import InputError
from flowmoth.io.labels import listing
from flowmoth.selection.study.rows import (
    RARE_CLASS_ROWS,
    Dataset,
    deal_folds,
    lowest_lots,
    place_in_class,
)
from flowmoth.selection.study.settings import Settings

CLASS_KINDS = ("label", "family", "binary")

_TIME_BLOCKS_PER_FOLD = 4
_MOST_HINTED = 30
_UNLABELLED_ADVICE = "; `Background` or `Unknown` is a class only if given to --normal-label"


def study_rows(
    batches: Iterable[Batch], classes: str, settings: Settings, tally: Tally
) -> tuple[Dataset, dict[str, Any]]:
    """The rows of the study, and the facts about them that its result states."""
    rng = np.random.default_rng([settings.seed, 0])
    batch, rows_read, digest = _sample(_classed(batches, classes, tally), settings.max_rows, rng)
    names, codes, counts = _class_numbers(batch)
    if len(batch) < rows_read:
        tally.note(
            f"a random sample of {len(batch):,} of the {rows_read:,} rows is used: "
            "raise --max-rows for more"
        )
    groups = _groups(batch, settings, tally)
    _check(names, counts, len(np.unique(groups)), settings, tally)
    folds = deal_folds(groups, codes, settings.folds, rng)
    facts = {
        "rows_read": rows_read,
        "rows": len(batch),
        "classes": dict(zip(names.tolist(), counts.tolist(), strict=True)),
        "data_sha256": digest,
    }
    return Dataset(batch.spec, batch.features, codes, groups, folds), facts


def _classed(batches: Iterable[Batch], classes: str, tally: Tally) -> Iterator[Batch]:
    """The labelled rows, with the classes that are to be told apart as their labels."""
    last = None
    labelled = False
    for last in batches:
        labels = last.labels if classes == "label" else last.families
        if labels is None and last.labels is not None:
            raise InputError(
                f"--classes {classes} needs to know which label is normal; the labels include "
                f"{listing(last.labels.drop_nulls().unique().sort())}. Name it with --normal-label"
            )
        known = np.zeros(len(last), bool) if labels is None else labels.is_not_null().to_numpy()
        tally.add("skipped", "unlabelled rows", int((~known).sum()))
        if labels is not None and known.any():
            if classes == "binary":
                labels = labels.replace_strict({NORMAL: NORMAL}, default="attack")
            labelled = True
            times = None if last.context is None else last.context.select("ts")
            yield Batch(last.spec, last.features, labels, context=times).take(known)
    if not labelled:
        raise InputError(f"the input has no labels{_advice(last)}")


def _advice(batch: Batch | None) -> str:
    if batch is None or batch.spec.kind == "traffic":
        return ""
    sizes = sorted((column.n_unique(), column.name) for column in batch.features)
    few = [f"{name} has {size} values" for size, name in sizes if 1 < size <= _MOST_HINTED]
    hint = f" ({', '.join(few[:3])})" if few else ""
    return f": give their column's name or number to --label{hint}"


def _sample(
    batches: Iterable[Batch], max_rows: int, rng: np.random.Generator
) -> tuple[Batch, int, str]:
    """A sample, the number of all rows and their hash. None depends on how the rows were saved."""
    digest = hashlib.sha256()
    held: list[Batch] = []
    lots = np.zeros(0)
    rows_read = 0
    for batch in batches:
        labels = pl.DataFrame({"label": batch.labels})
        digest.update(
            np.stack([row_fingerprints(batch.features), row_fingerprints(labels)], 1).tobytes()
        )
        rows_read += len(batch)
        held.append(batch)
        lots = np.append(lots, rng.random(len(batch)))
        if len(lots) > 4 * max_rows:
            joined = Batch.concat(held)
            kept = place_in_class(lots, _class_numbers(joined)[1]) < RARE_CLASS_ROWS
            kept[np.argsort(lots)[:max_rows]] = True
            held, lots = [_detached_rows(joined.take(kept))], lots[kept]
    joined = Batch.concat(held)
    digest.update(json.dumps(joined.spec.names).encode())
    sample = joined.take(lowest_lots(lots, _class_numbers(joined)[1], max_rows))
    return sample, rows_read, digest.hexdigest()


def _detached_rows(batch: Batch) -> Batch:
    labels = detached(pl.DataFrame({"label": batch.labels})).to_series()
    return replace(batch, features=detached(batch.features), labels=labels)


def _class_numbers(batch: Batch) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The names of the classes in order, each row's place among them, and their sizes."""
    labels = pl.Series(batch.labels)
    codes = labels.rank("dense").to_numpy().astype(int) - 1
    return labels.unique().sort().to_numpy(), codes, np.bincount(codes)


def _groups(batch: Batch, settings: Settings, tally: Tally) -> np.ndarray:
    if batch.context is not None:
        tally.note("connections close in time share their windows, so folds are blocks of time")
        places = batch.context["ts"].rank("ordinal").to_numpy().astype(int) - 1
        return places * (_TIME_BLOCKS_PER_FOLD * settings.folds) // len(batch)
    groups = duplicate_groups(batch.features)
    if copies := len(batch) - (groups.max() + 1):
        tally.note(f"copies of a row stay on one side of every split ({copies:,} are repeats)")
    return groups


def _check(
    names: np.ndarray, counts: np.ndarray, n_groups: int, settings: Settings, tally: Tally
) -> None:
    if len(names) < 2:
        advice = _UNLABELLED_ADVICE if tally.counts["skipped"]["unlabelled rows"] else ""
        raise InputError(
            f"every row has the class {names[0]!r}: selection needs two or more{advice}"
        )
    if len(names) > counts.sum() / 2:
        raise InputError(
            f"{counts.sum():,} rows have {len(names):,} different labels, which is too few rows "
            "for each: is --label the column of classes?"
        )
    if n_groups < 2 * settings.folds:
        raise InputError(
            f"{settings.folds} folds need at least {2 * settings.folds} different rows, "
            f"and the input has {n_groups}"
        )
    if len(rare := names[counts < settings.folds]):
        tally.note(f"classes with fewer rows than there are folds: {listing(rare)}")
