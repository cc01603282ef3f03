"""The alerts in an archive of logs or captures, found on a cluster.

Workers first survey each file, which gives its tally and the times of its connections. Then they
judge a piece of time each. Alerts come back in order, so one grouper here makes whole incidents.
"""

import socket
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from flowmoth.cluster import Cluster, ClusterError
from flowmoth.core.events import Events, record_times
from flowmoth.core.schema import ReadOptions
from flowmoth.core.tally import Progress, Tally
from flowmoth.errors import InputError
from flowmoth.io.file_streams import Reading, capture_starts
from flowmoth.io.logs.series import flow_series
from flowmoth.io.ordering.external_sort import BATCH_ROWS, regrouped, sort_events
from flowmoth.io.sources import Source
from flowmoth.io.traffic import account_for
from flowmoth.models.detector import Detector
from flowmoth.models.drift import DriftWatch
from flowmoth.pipeline.alerts import AlertFinder
from flowmoth.pipeline.archive_plan import Piece, Timetable, cut
from flowmoth.pipeline.inputs import open_traffic
from flowmoth.pipeline.traffic import TimedAlerts

_SURVEY_SHARE = 0.25
_MOST_GROUPS_A_TASK = 16


def spread_alerts(
    cluster: Cluster,
    sources: Sequence[Source],
    detector: Detector | None,
    tally: Tally,
    progress: Progress,
) -> Iterator[TimedAlerts]:
    """What `find_alerts` gives for these files in one process, with the same tally."""
    options = ReadOptions(spec=None if detector is None else detector.spec)
    groups = [list(map(_File.of, group)) for group in reading_groups(sources)]
    timetables: list[Timetable] = []
    problems: list[InputError] = []
    for survey in _surveys(cluster, groups, options):
        _merge(survey.tally, tally)
        problems += survey.problems
        timetables.append(survey.timetable)
        progress("reading the files", _SURVEY_SHARE * len(timetables) / len(groups))
    found = sum(table.total for table in timetables)
    tally.add("made", "connections", found)
    account_for("the input", found, Reading(options, tally, None, problems))

    pieces = list(cut(timetables, cluster.threads()))
    tasks = (
        (piece, [(groups[place], timetables[place].total) for place in piece.files])
        for piece in pieces
    )
    drift = None if detector is None else DriftWatch(detector, tally)
    results = cluster.map(partial(_judge, detector, options), tasks)
    for done, (batches, piece_tally) in enumerate(results, 1):
        _merge(piece_tally, tally)
        for batch in batches:
            if drift is not None:
                drift.see(batch.p_values)
            yield None if batch.alerts is None else pl.read_ipc(batch.alerts), batch.clock
        progress("detecting", _SURVEY_SHARE + (1 - _SURVEY_SHARE) * done / len(pieces))
    if drift is not None:
        drift.finish()


@dataclass(frozen=True)
class _File:
    """A source as it travels, with enough to tell that a worker sees the same one."""

    path: Path
    member: str | None
    name: str
    size: int
    head_size: int
    head_sum: int

    @staticmethod
    def of(source: Source) -> "_File":
        assert source.path is not None
        path, head = source.path.absolute(), source.head
        size = path.stat().st_size
        return _File(path, source.member, source.name, size, len(head), zlib.crc32(head))

    def open(self) -> Source:
        """A log may have grown. Anything else is the cluster's fault, and no unreadable file."""
        worker = f"a worker on {socket.gethostname()}"
        advice = "every worker must see the same files under the same paths"
        try:
            source = Source(self.path, self.member, self.name)
            same = (
                self.path.stat().st_size >= self.size
                and not source.is_pipe
                and zlib.crc32(source.head[: self.head_size]) == self.head_sum
            )
        except (OSError, KeyError, InputError) as error:
            raise ClusterError(f"{worker} cannot read {self.path}: {advice}") from error
        if not same:
            raise ClusterError(f"{worker} sees another file at {self.path}: {advice}")
        return source


_Group = list[_File]
"""Files that must be read in turn: one log, or a series of captures."""


def _read(
    group: _Group, options: ReadOptions, tally: Tally, problems: list[InputError]
) -> Iterator[pl.DataFrame]:
    reading = Reading(replace(options, logs=("conn",)), tally, None, problems)
    streams = sorted(reading.streams([file.open() for file in group]), key=lambda one: one.start)
    return (events.conn for stream in streams for events in stream.steps)


def reading_groups(sources: Sequence[Source]) -> list[list[Source]]:
    """The sources in the order of reading, in groups that no connection can run across."""
    starts = capture_starts(sources)
    groups, previous = [series.files for series in flow_series(sources)], float("inf")
    grouped = {*starts, *(source for group in groups for source in group)}
    groups += [[source] for source in sources if source not in grouped]
    for source, start in starts.items():
        if start <= previous:
            groups.append([])
        groups[-1].append(source)
        previous = start
    return groups


class _SilentTally(Tally):
    """Its warnings are logged where it is merged."""

    def warn(self, text: str) -> None:
        self.warnings.append(text)

    def lose(self, text: str) -> None:
        self.losses = list(dict.fromkeys([*self.losses, text]))


def _merge(part: Tally, tally: Tally) -> None:
    for heading, reasons in part.counts.items():
        tally.counts[heading].update(reasons)
    for text in part.notes:
        tally.note(text)
    for text in part.warnings:
        tally.warn(text)
    for text in part.losses:
        tally.lose(text)
    tally.unreadable += part.unreadable
    tally.lacking = part.lacking | tally.lacking


@dataclass(frozen=True)
class _Survey:
    timetable: Timetable
    tally: Tally
    problems: list[InputError]


def _surveys(cluster: Cluster, groups: list[_Group], options: ReadOptions) -> Iterator[_Survey]:
    # Thousands of small logs would cost more to send out one by one than to read.
    size = int(np.clip(len(groups) // (8 * cluster.threads()), 1, _MOST_GROUPS_A_TASK))
    tasks = (groups[start : start + size] for start in range(0, len(groups), size))
    for surveys in cluster.map(partial(_survey, options), tasks):
        yield from surveys


def _survey(options: ReadOptions, groups: list[_Group]) -> list[_Survey]:
    surveys = []
    for group in groups:
        tally = _SilentTally()
        problems: list[InputError] = []
        frames = _read(group, options, tally, problems)
        timetable = Timetable.joined(Timetable.of(record_times(frame)) for frame in frames)
        surveys.append(_Survey(timetable, tally, problems))
    return surveys


@dataclass(frozen=True)
class _Judged:
    """What is left of a batch."""

    alerts: bytes | None
    """Compressed, so that a flood is unpacked only a batch at a time."""
    clock: float | None
    p_values: np.ndarray


class _PValues(DriftWatch):
    """Keeps them for the one watch that sees all the pieces in order."""

    def __init__(self) -> None:
        self.unsent = np.zeros(0)

    def see(self, p_values: Any, features: pl.DataFrame | None = None) -> None:
        self.unsent = np.append(self.unsent, p_values)


class _PieceFinder(AlertFinder):
    def __init__(self, detector: Detector | None, tally: Tally):
        super().__init__(detector, tally, n_jobs=1)
        self._drift = self.p_values = _PValues()


def _judge(
    detector: Detector | None, options: ReadOptions, task: tuple[Piece, list[tuple[_Group, int]]]
) -> tuple[list[_Judged], Tally]:
    piece, groups = task
    tally = _SilentTally()
    finder = _PieceFinder(detector, tally)
    steps = sort_events(Events(conn=frame) for frame in _connections(groups, piece, options))
    frames = _in_batches((events.conn for events in steps), piece)
    stream = (Events(conn=frame, clock=float(record_times(frame[-1:])[0])) for frame in frames)
    judged, rows = [], 0
    for batch in open_traffic(lambda _: stream, options, tally).batches():
        alerts = finder.push(batch)
        p_values, finder.p_values.unsent = finder.p_values.unsent, np.zeros(0)
        rows += len(batch)
        if rows <= piece.overlap:
            tally.counts.clear()
        else:
            judged.append(_Judged(_packed(alerts), batch.clock, p_values))
    return judged, tally


def _connections(
    groups: list[tuple[_Group, int]], piece: Piece, options: ReadOptions
) -> Iterator[pl.DataFrame]:
    """Those in the piece's time, among as many of each group's as its survey found."""
    (start, stop), found = piece.ending, 0
    for group, unread in groups:
        for frame in _read(group, options, _SilentTally(), []):
            surveyed = frame.head(unread)
            unread -= surveyed.height
            ends = record_times(surveyed)
            wanted = surveyed.filter((start <= ends) & (ends < stop))
            found += wanted.height
            yield wanted
        if unread:
            name = group[0].name if len(group) == 1 else f"a capture from {group[0].name} on"
            raise ClusterError(f"{name} changed while it was read, or differs between workers")
    if found != piece.read:
        raise ClusterError("the files changed while they were read, or differ between workers")


def _in_batches(frames: Iterable[pl.DataFrame], piece: Piece) -> Iterator[pl.DataFrame]:
    """The overlap, then the piece's own rows in the batches that they have in the whole."""
    remaining, overlap, own = iter(frames), piece.overlap, piece.own
    frame = next(remaining)
    while frame.height <= overlap:
        yield frame
        overlap -= frame.height
        frame = next(remaining)
    if overlap:
        yield frame[:overlap]
    for batch in regrouped(chain([frame[overlap:]], remaining), BATCH_ROWS):
        yield batch.head(own)
        if (own := own - batch.height) <= 0:
            return


def _packed(alerts: pl.DataFrame | None) -> bytes | None:
    if alerts is None or alerts.is_empty():
        return None
    # The oldest layout holds only these rows' strings, and not those of their whole batch.
    layout = pl.CompatLevel.oldest()
    return alerts.write_ipc(None, compression="zstd", compat_level=layout).getvalue()
