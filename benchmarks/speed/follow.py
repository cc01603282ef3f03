"""A followed log against the same log read as a file: memory, and equal incidents.

A thread writes a simulated Zeek log in pieces that end in mid-line, and rotates it 40 times. It
stays one file ahead of `detect --follow`. Resident memory is read from /proc (Linux) at each
rotation. Each run has a process of its own. The benchmark fails if the incidents differ.
"""

import multiprocessing
import re
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from benchmarks.harness import Measurement
from flowmoth.core.tally import Tally
from flowmoth.simulate.network import simulate_pieces
from flowmoth.simulate.zeek import write_zeek
from flowmoth.triage.incident import Incident
from flowmoth.workflows.detect import detect, stream_detections

_PIECE_BYTES = 100_003


@dataclass(frozen=True)
class Run:
    incidents: list[Incident]
    """The closed ones, by id."""
    tally: Tally
    megabytes: list[float]


def measure(connections: int = 10_000_000) -> Iterator[Measurement]:
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "whole.log")
        write_zeek(simulate_pieces(0, connections), log)
        batch, batch_seconds = _in_own_process(read_whole, log)
        followed, seconds = _in_own_process(follow, log, 40)
    if followed.incidents != batch.incidents or not batch.incidents:
        raise AssertionError("the followed log gave other incidents than the file")
    half = len(followed.megabytes) // 2
    yield Measurement(
        f"`detect` on {connections:,} connections in one file",
        f"{batch_seconds:,.0f} s, {batch.megabytes[0]:,.0f} MB at most",
    )
    yield Measurement(
        "`--follow` on the same connections across 40 rotations",
        f"{seconds:,.0f} s, {max(followed.megabytes[:half]):,.0f} MB in the first half and "
        f"{max(followed.megabytes[half:]):,.0f} MB in the second; the same "
        f"{len(batch.incidents):,} incidents, {followed.tally.total('late')} connections late",
    )


def read_whole(log: Path) -> Run:
    incidents = detect(log, tally=(tally := Tally()))
    return Run(sorted(incidents, key=lambda found: found.id), tally, [_megabytes("VmHWM")])


def follow(log: Path, rotations: int) -> Run:
    (current := log.with_name("conn.log")).touch()
    tally, stop = Tally(), threading.Event()
    found = stream_detections(
        current, follow=True, state=log.with_name("state"), stop=stop, tally=tally
    )
    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(_write, log, current, rotations, tally, stop)
        try:
            for _ in found:
                pass
        finally:
            stop.set()
    closed = [replace(one, merged=()) for one in found.overview().incidents]
    return Run(sorted(closed, key=lambda found: found.id), tally, writer.result())


def _write(
    log: Path, current: Path, rotations: int, tally: Tally, stop: threading.Event
) -> list[float]:
    def wait_for(records: int) -> None:
        while tally.total("read") < records and not stop.wait(0.01):
            pass

    megabytes, written = [], 0
    try:
        for header, pieces in _files(log, rotations + 1):
            if before := written:
                current.replace(current.with_name("conn.1.log"))
            with current.open("ab", buffering=0) as file:
                file.write(header)
                for piece in pieces:
                    file.write(piece)
                    written += piece.count(b"\n")
            wait_for(before + 1)
            megabytes.append(_megabytes("VmRSS"))
        wait_for(written)
    finally:
        stop.set()
    return megabytes


def _files(log: Path, count: int) -> Iterator[tuple[bytes, Iterator[bytes]]]:
    """The log's header with each of so many parts of its records.

    A part comes in pieces, since memory that the writer held would count as the reader's.
    """

    def part() -> Iterator[bytes]:
        for _ in range(log.stat().st_size // count // _PIECE_BYTES + 1):
            yield file.read(_PIECE_BYTES)
        yield file.readline()

    with log.open("rb") as file:
        header = b""
        while file.peek(1).startswith(b"#"):
            header += file.readline()
        while file.peek(1):
            yield header, part()


def _megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def _in_own_process(run: Callable[..., Run], *arguments: Any) -> tuple[Run, float]:
    start = time.perf_counter()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(run, *arguments).result(), time.perf_counter() - start
