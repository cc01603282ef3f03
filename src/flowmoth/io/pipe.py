"""Waiting on a pipe without losing track of time."""

import queue
import threading
from collections.abc import Iterator
from contextlib import suppress

from flowmoth.io.sources import Source

_PATIENCE_SECONDS = 0.25
_PIECES_AHEAD = 32

_Arrival = bytes | Exception | None
"""A piece, the reason why no more will come, or None at the end."""


def arrivals(source: Source, stop: threading.Event) -> Iterator[bytes]:
    """What the pipe has delivered each time, which is empty when it is quiet, until `stop`."""
    pieces: queue.Queue[_Arrival] = queue.Queue(_PIECES_AHEAD)
    abandoned = threading.Event()
    threading.Thread(target=_pump, args=(source, pieces, abandoned), daemon=True).start()
    try:
        while True:
            stopping = stop.is_set()  # what was read before the stop is still delivered
            waiting = _take_waiting(pieces)
            if chunk := b"".join(piece for piece in waiting if isinstance(piece, bytes)):
                yield chunk
            if waiting and isinstance(waiting[-1], Exception):
                raise waiting[-1]
            if stopping or None in waiting:
                return
            if not waiting:
                yield b""
    finally:
        abandoned.set()
        with suppress(queue.Empty):
            pieces.get_nowait()  # frees a pump that waits for room


def _pump(source: Source, pieces: queue.Queue[_Arrival], abandoned: threading.Event) -> None:
    try:
        for piece in source.chunks():
            if abandoned.is_set():
                return
            pieces.put(piece)
        pieces.put(None)
    except Exception as error:
        pieces.put(error)


def _take_waiting(pieces: queue.Queue[_Arrival]) -> list[_Arrival]:
    try:
        first = pieces.get(timeout=_PATIENCE_SECONDS)
    except queue.Empty:
        return []
    return [first, *(pieces.get() for _ in range(pieces.qsize()))]
