"""Logs and captures as one stream of connections, in order of their end."""

import math
import re
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import PurePath
from typing import Any

import polars as pl

from flowmoth.core.events import Events
from flowmoth.core.schema import ReadOptions
from flowmoth.core.tally import Tally
from flowmoth.errors import InputError
from flowmoth.io.formats import TRAFFIC_FORMATS, detect_format
from flowmoth.io.logs.cells import field_key
from flowmoth.io.logs.reader import LOG_FORMATS, OtherLogError, read_log, read_typed
from flowmoth.io.ordering.external_sort import end_times, sort_connections
from flowmoth.io.sources import Source
from flowmoth.io.tables.typed import frame_names, open_frame

_ZEEK_RECORD = re.compile(rb"\d+\.\d{6}\tC[A-Za-z\d]{12,20}\t")  # a time and a uid
# Plain text that sensors and publishers keep beside their logs. Any other may be a damaged log.
_COMPANIONS = re.compile(
    r"(?i)(conn-summary|std(err|out)|fast|stats|suricata|readme|licen[cs]e)\b.*|.*\.md"
)


def traffic_sources(sources: Sequence[Source], tally: Tally) -> list[Source]:
    """The logs and captures among the sources. If there are any, the rest is accounted for."""
    traffic, companions, refusals, headless = [], 0, [], None
    for source in sources:
        try:
            if detect_format(source) in TRAFFIC_FORMATS:
                traffic.append(source)
            elif _ZEEK_RECORD.match(source.head):
                headless = (
                    f"{source.name} is a Zeek log without its header: "
                    "give the whole file, with --follow if it is still being written"
                )
                refusals.append(headless)
            elif _COMPANIONS.fullmatch(PurePath(source.member or source.name).name):
                companions += 1
            else:
                refusals.append(f"{source.name} is neither a capture nor a connection log")
        except InputError as error:
            refusals.append(str(error))
    if traffic:
        tally.add("skipped", "files that list no connections", companions)
        tally.unreadable.extend(refusals)
    elif headless:
        raise InputError(headless)
    return traffic


def read_traffic(
    sources: Sequence[Source],
    options: ReadOptions,
    tally: Tally,
    stop: threading.Event | None = None,
    *,
    exact_order: bool = True,
) -> Iterator[Events]:
    """Read the sources to their end, and give their connections in one exact order."""
    return _in_order(_read_unordered(sources, options, tally, stop))


def lists_connections(frame: Any) -> bool:
    """Whether a Polars or pandas data frame has the columns of a connection log."""
    return {"ts", "id_orig_h", "id_resp_h"} <= set(map(field_key, frame_names(frame)))


def frame_traffic(frame: Any, options: ReadOptions, tally: Tally) -> Iterator[Events]:
    """The connections in a data frame, read by the same rules as a file."""
    table = open_frame(frame)
    frames = [part for part in read_typed(table, options, tally) if part.height]
    if not frames:
        raise nothing_found(table.name, tally)
    tally.add("made", "connections", sum(map(len, frames)))
    yield from _in_order(frames)


def _in_order(frames: Iterable[pl.DataFrame]) -> Iterator[Events]:
    for frame in sort_connections(frames):
        yield Events(conn=frame, clock=float(end_times(frame[-1:])[0]))


def _read_unordered(
    sources: Sequence[Source], options: ReadOptions, tally: Tally, stop: threading.Event | None
) -> Iterator[pl.DataFrame]:
    problems: list[InputError] = []
    found = 0
    for frame in read_sources(sources, options, tally, problems, stop):
        found += frame.height
        yield frame
    account_for(sources, found, problems, tally)


def reading_groups(sources: Sequence[Source]) -> list[list[Source]]:
    """The sources in the order of reading, in groups that no connection can run across."""
    starts = _capture_starts(sources)
    groups, previous = [[source] for source in sources if source not in starts], math.inf
    for source, start in starts.items():
        if start <= previous:
            groups.append([])
        groups[-1].append(source)
        previous = start
    return groups


def _capture_starts(sources: Sequence[Source]) -> dict[Source, float]:
    """When each capture file begins. One that does not show it is read alone, like a log.

    Each folder's come by time: tcpdump's names put dump10 before dump2, and wrap around.
    """
    starts = {}
    for source in sources:
        with suppress(InputError):
            if not source.is_pipe and detect_format(source) not in LOG_FORMATS:
                from flowmoth.io.packets.reader import start_time

                starts[source] = start_time(source)
    timed = [source for source, start in starts.items() if not math.isnan(start)]
    timed.sort(key=lambda s: (PurePath(s.name).parent, starts[s], s.name))
    return {source: starts[source] for source in timed}


def _read_series(
    starts: Mapping[Source, float],
    tally: Tally,
    problems: list[InputError],
    stop: threading.Event | None,
) -> Iterator[pl.DataFrame]:
    from flowmoth.io.packets.reader import CaptureSeries

    series = CaptureSeries(tally, stop)
    for source, start in starts.items():
        frames = (step.conn for step in series.read(source, start))
        yield from _counted(frames, source, tally, problems)
    yield from _counted((step.conn for step in series.finish()), source, tally, problems)


def read_sources(
    sources: Sequence[Source],
    options: ReadOptions,
    tally: Tally,
    problems: list[InputError],
    stop: threading.Event | None = None,
) -> Iterator[pl.DataFrame]:
    """Their connections as far as they can be read. What stands in the way joins `problems`."""
    starts = _capture_starts(sources)
    for source in sources:
        if source not in starts:
            yield from _counted(_read(source, options, tally, stop), source, tally, problems)
    if starts:
        yield from _read_series(starts, tally, problems, stop)


def _counted(
    frames: Iterable[pl.DataFrame], source: Source, tally: Tally, problems: list[InputError]
) -> Iterator[pl.DataFrame]:
    try:
        for frame in frames:
            tally.add("made", "connections", frame.height)
            yield frame
    except InputError as error:
        named = isinstance(error, OtherLogError) or source.name in str(error)
        problems.append(error if named else InputError(f"{source.name}: {error}"))


def account_for(
    sources: Sequence[Source], found: int, problems: Sequence[InputError], tally: Tally
) -> None:
    """Count logs of other kinds and name failures. It is an error if no connection was `found`."""
    others = [error for error in problems if isinstance(error, OtherLogError)]
    failures = [error for error in problems if not isinstance(error, OtherLogError)]
    if not found:
        where = sources[0].name if len(sources) == 1 else "the input"
        raise [*failures, *others, nothing_found(where, tally)][0]
    tally.add("skipped", "files that list no connections", len(others))
    tally.unreadable.extend(map(str, failures))


def nothing_found(where: str, tally: Tally) -> InputError:
    skipped: Mapping[str, int] = tally.counts.get("skipped", {})
    causes = ", ".join(f"{count:,} {reason}" for reason, count in skipped.items())
    return InputError(f"{where} holds no connections" + (f", only {causes}" if causes else ""))


def _read(
    source: Source, options: ReadOptions, tally: Tally, stop: threading.Event | None
) -> Iterator[pl.DataFrame]:
    format = detect_format(source)
    if format in LOG_FORMATS:
        yield from read_log(source, format, options, tally)
    else:
        from flowmoth.io.packets.reader import read_capture

        yield from (step.conn for step in read_capture(source, tally, stop))
