"""Finding attacks: a verdict for each row of a table, or the incidents in traffic."""

import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import polars as pl

from flowmoth.cluster import cluster_in_use
from flowmoth.core.parallel import map_stream
from flowmoth.core.schema import Batch, InputKind, ReadOptions
from flowmoth.core.tally import Progress, Tally, no_progress
from flowmoth.errors import InputError
from flowmoth.incidents.overview import Overview
from flowmoth.pipeline.inputs import Data, Inputs, open_inputs

if TYPE_CHECKING:
    from flowmoth.incidents.incident import Incident
    from flowmoth.models.detector import Detector

FilePath = str | os.PathLike[str]


@dataclass(frozen=True)
class Detections:
    """Results as they come: frames of verdicts for a table, incidents for traffic."""

    kind: InputKind
    live: bool
    results: Iterator[Any]
    _closed: "list[Incident]" = field(default_factory=list)

    def __iter__(self) -> Iterator[Any]:
        for result in self.results:
            if self.kind == "traffic" and result.status == "closed":
                self._closed.append(result)
            yield result

    def overview(self) -> Overview:
        """The whole result for traffic, once iteration has ended."""
        return Overview(tuple(sorted(self._closed, key=lambda incident: -incident.score)))


def detect(
    inputs: Data,
    model: "Detector | FilePath | None" = None,
    *,
    ignore: FilePath | None = None,
    n_jobs: int | None = None,
    tally: Tally | None = None,
) -> "pl.DataFrame | list[Incident]":
    """Run a model, or with none the built-in rules, over files, folders or a data frame.

    A table gives a frame with `row`, `alert`, `family`, `score`, `p_value` and `reasons`.
    Traffic gives its incidents, ranked. `ignore` is the path of an ignore list.
    """
    found = stream_detections(inputs, model, ignore=ignore, n_jobs=n_jobs, tally=tally)
    if found.kind == "table":
        return pl.concat(found)
    return [incident for incident in found if incident.status == "closed"]


def stream_detections(
    inputs: Data,
    model: "Detector | FilePath | None" = None,
    *,
    ignore: FilePath | None = None,
    follow: bool = False,
    stop: threading.Event | None = None,
    live_pipe: bool = False,
    n_jobs: int | None = None,
    tally: Tally | None = None,
    progress: Progress = no_progress,
) -> Detections:
    """As `detect`, in bounded memory. Setting `stop` ends live input and flushes what is open."""
    tally = Tally() if tally is None else tally
    detector = None
    if model is not None:
        from flowmoth.models.detector import as_detector

        detector = as_detector(model)
    options = ReadOptions(spec=None if detector is None else detector.spec)
    source = open_inputs(inputs, options, tally, follow=follow, stop=stop, live_pipe=live_pipe)
    if source.files and (cluster := cluster_in_use()):
        from flowmoth.pipeline.archive import spread_alerts
        from flowmoth.pipeline.traffic import group_alerts

        alerts = spread_alerts(cluster, source.files, detector, tally, progress)
        incidents = group_alerts(alerts, detector, ignore=ignore, tally=tally)
        return Detections("traffic", False, incidents)
    if source.kind == "traffic":
        from flowmoth.pipeline.traffic import find_incidents

        incidents = find_incidents(
            source.batches(), detector, ignore=ignore, tally=tally, live=source.live, n_jobs=n_jobs
        )
        return Detections("traffic", source.live, incidents)
    if detector is None:
        raise InputError(
            "the input is a table, and the built-in rules need a capture or a connection log; "
            "give a --model from `flowmoth train`"
        )
    if ignore is not None:
        raise InputError("--ignore applies to captures and connection logs, not to a table")
    return Detections("table", source.live, _verdicts(source, detector, n_jobs, tally))


def _verdicts(
    source: Inputs, detector: "Detector", n_jobs: int | None, tally: Tally
) -> Iterator[pl.DataFrame]:
    from flowmoth.models.drift import DriftWatch
    from flowmoth.pipeline.labels import count_unseen

    drift = DriftWatch(detector, tally)
    next_row = 1

    def judge(batch: Batch) -> tuple[Batch, pl.DataFrame]:
        return batch, detector.verdicts(batch.features, n_jobs, reasons=True)

    # A pipe's verdicts must not wait for rows that have yet to come.
    for batch, verdicts in map_stream(judge, source.batches(), 1 if source.live else n_jobs):
        count_unseen(batch, detector, tally)
        drift.see(verdicts["p_value"], batch.features)
        yield verdicts.with_row_index("row", next_row)
        next_row += len(batch)
    if next_row == 1:
        raise InputError("the input has no rows")
    drift.finish()
