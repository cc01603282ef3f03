"""Input that may never end: logs that are being written, and pipes."""

import codecs
import os
import stat
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from flowmoth.core.events import Events
from flowmoth.core.schema import ReadOptions
from flowmoth.core.tally import Tally
from flowmoth.errors import InputError
from flowmoth.io.formats import PARQUET_MAGIC, Format, detect_format
from flowmoth.io.live.followed_file import FollowedFile
from flowmoth.io.live.pipe import arrivals
from flowmoth.io.logs.lines import LineCutter
from flowmoth.io.logs.reader import LOG_FORMATS, LogReader
from flowmoth.io.ordering.copies import Copies
from flowmoth.io.ordering.external_sort import Traffic
from flowmoth.io.ordering.interleaving import with_source
from flowmoth.io.ordering.reorder_buffer import MAX_WAIT_SECONDS, QUIET_SECONDS, ReorderBuffer
from flowmoth.io.sources import CHUNK_BYTES, Source
from flowmoth.io.traffic import count_made, nothing_found

_SAVED_FILES = (PARQUET_MAGIC, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
POLL_SECONDS = 0.2
_LAST_CHUNKS = 32
"""How much of what has been written already is still read after a stop."""

Incoming = Iterator[Events | None]
"""Records as they come, with None each time that there is nothing more to read for now."""


def may_never_end(source: Source) -> bool:
    """False for files, also for one that the shell has made standard input."""
    if not source.is_pipe or source.head.startswith(_SAVED_FILES):
        return False
    try:
        return source.path is not None or not stat.S_ISREG(os.fstat(sys.stdin.fileno()).st_mode)
    except (OSError, ValueError):
        return True


def read_pipe(
    source: Source, options: ReadOptions, tally: Tally, stop: threading.Event
) -> Iterator[Events]:
    """The records of a log or capture on a pipe, until it closes or `stop` is set."""
    format = detect_format(source)
    if format in LOG_FORMATS:
        incoming = _piped_log(source, LogReader(format, source.name, options, tally), tally, stop)
    else:
        incoming = _piped_capture(source, tally, stop)
    return _reordered(incoming, source.name, options, tally, stop)


def followable(paths: Sequence[str]) -> list[Path]:
    """The distinct files, or an InputError for one that cannot be followed."""
    return sorted({os.path.realpath(path): _followable(path) for path in paths}.values())


def follow_logs(
    files: Sequence[Path], options: ReadOptions, tally: Tally, stop: threading.Event
) -> Iterator[Events]:
    """The records of logs, from their start and then as they are written, until `stop`."""
    return _reordered(_followed(files, options, tally, stop), "the input", options, tally, stop)


def _reordered(
    incoming: Incoming, name: str, options: ReadOptions, tally: Tally, stop: threading.Event
) -> Iterator[Events]:
    """Connections wait for those that ended before them. Other records pass at once."""
    buffer, copies, found = ReorderBuffer(tally), Copies(tally), 0
    try:
        for events in incoming:
            if events is None:
                yield from _as_events(buffer.tick())
                continue
            wanted = {log: frame for log, frame in events.logs() if options.wants(log)}
            events = copies.originals(Events.of(wanted))
            found += count_made(events, tally)
            if len(events) > events.conn.height:
                yield replace(events, conn=events.conn.clear())
            yield from _as_events(buffer.push(events.conn))
    except InputError as error:
        if not found:
            raise
        tally.unreadable.append(str(error))  # what is open must still be reported
    if not found and not stop.is_set():
        raise nothing_found(name, options, tally)
    yield from _as_events(buffer.flush())


def _as_events(traffic: Traffic) -> Iterator[Events]:
    return (Events(conn=frame, clock=clock) for frame, clock in traffic)


def _piped_capture(source: Source, tally: Tally, stop: threading.Event) -> Incoming:
    from flowmoth.io.packets.reader import read_capture

    last_clock, last_seen = 0.0, time.monotonic()
    for step in read_capture(source, tally, stop):
        yield step
        clock = step.clock or 0.0
        # A capture whose time outruns ours is a backlog.
        if clock - last_clock <= time.monotonic() - last_seen + QUIET_SECONDS:
            yield None
        last_clock, last_seen = clock, time.monotonic()


def _piped_log(source: Source, reader: LogReader, tally: Tally, stop: threading.Event) -> Incoming:
    cutter, patience = LineCutter(source.name, tally), _Patience()
    for data, caught_up in _gathered(arrivals(source, stop)):
        yield reader.feed(cutter.cut(data))
        if patience.has_run_out(bool(data), caught_up):
            yield reader.flush()
        if caught_up:
            yield None
    if stop.is_set():
        cutter.abandon()
    yield reader.feed(cutter.finish())
    yield reader.flush()
    reader.check(ended=not stop.is_set())


class _Patience:
    """When to stop waiting for the other parts of the flows that a parser holds."""

    def __init__(self) -> None:
        self._heard = self._flushed = time.monotonic()

    def has_run_out(self, heard: bool, caught_up: bool) -> bool:
        now = time.monotonic()
        if heard:
            self._heard = now
        due = now - self._heard >= QUIET_SECONDS or now - self._flushed >= MAX_WAIT_SECONDS
        if due and caught_up:
            self._flushed = now
        return due and caught_up


def _gathered(pieces: Iterator[bytes]) -> Iterator[tuple[bytes, bool]]:
    """Bytes by the chunk, or by `POLL_SECONDS` and with True where the writer is the slower."""
    held, since = bytearray(), time.monotonic()
    try:
        for piece in pieces:
            held += piece
            if len(held) >= CHUNK_BYTES or time.monotonic() - since >= POLL_SECONDS:
                yield bytes(held), len(held) < CHUNK_BYTES
                held, since = bytearray(), time.monotonic()
    except InputError:
        yield bytes(held), False
        raise
    yield bytes(held), False


def _followable(name: str) -> Path:
    path = Path(name)
    if name == "-" or (path.exists() and not path.is_file()):
        raise InputError(f"--follow needs the log file itself, such as conn.log, and not {name}")
    if not path.exists():
        raise InputError(f"{path} does not exist")
    head = Source(path).head
    with path.open("rb") as file:
        compressed = not file.read(len(head)).startswith(head[:4])
    if compressed or b"\0" in head.lstrip(b"\0")[:64]:
        raise InputError(f"--follow needs a plain text log that is being written, and not {name}")
    return path


def _followed(
    paths: Sequence[Path], options: ReadOptions, tally: Tally, stop: threading.Event
) -> Incoming:
    with ExitStack() as stack:
        logs = [
            _GrowingLog(stack.enter_context(FollowedFile(p, tally)), options, tally) for p in paths
        ]
        rounds_left = _LAST_CHUNKS
        while rounds_left:
            stopped = stop.is_set()
            for place, log in enumerate(logs):
                yield from (with_source(events, place) for events in log.read())
            if not any(log.file.is_behind for log in logs):
                if stopped:
                    break
                yield None
                stop.wait(POLL_SECONDS)
            rounds_left -= stopped
        else:
            tally.warn("the logs were not read to their end before the stop")
        for place, log in enumerate(logs):
            yield from (with_source(events, place) for events in log.flush())


class _GrowingLog:
    """A followed file and its parser, which outlives a truncation that took the header away."""

    def __init__(self, file: FollowedFile, options: ReadOptions, tally: Tally):
        self.file = file
        self._options = options
        self._tally = tally
        self._reader: LogReader | None = None
        self._patience = _Patience()

    def read(self) -> Iterator[Events]:
        lines, starts_file = self.file.read()
        if starts_file and lines.strip():
            yield from self.flush()
            self._start(lines)
        if self._reader is None:
            return
        yield self._reader.feed(lines)
        if self._patience.has_run_out(bool(lines), not self.file.is_behind):
            yield self._reader.flush()
        if not self.file.is_behind:
            self._reader.check(ended=False)

    def flush(self) -> Iterator[Events]:
        if self._reader is not None:
            yield self._reader.flush()

    def _start(self, lines: bytes) -> None:
        """A new file may have another format. One that has none goes on in the old."""
        name, format = self.file.name, _format_of(lines)
        if format in LOG_FORMATS and (self._reader is None or format != self._reader.format):
            self._reader = LogReader(format, name, self._options, self._tally)
        if self._reader is None:
            raise InputError(f"--follow needs a connection log, and {name} does not start like one")
        self._reader.parser.next_line = 1


def _format_of(lines: bytes) -> Format:
    try:
        return detect_format(Source.starting_with(lines))
    except InputError:
        return "csv"
