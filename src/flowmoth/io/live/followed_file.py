"""Reading a file as it grows, across rotation and truncation."""

import os
import threading
from collections import deque
from itertools import islice
from pathlib import Path
from typing import BinaryIO, Self

from flowmoth.core.tally import Tally
from flowmoth.errors import InputError
from flowmoth.io.logs.lines import LineCutter
from flowmoth.io.sources import CHUNK_BYTES

WATCH_SECONDS = 0.05
_MAX_WAITING_FILES = 200
_TAIL_BYTES = 256


class FollowedFile:
    """The lines written under one path, from the start of the file that is there now.

    A thread opens each file that takes the name, so that none is missed while the reader is busy.
    """

    def __init__(self, path: Path, tally: Tally):
        self.name = str(path)
        self._path = path
        self._tally = tally
        try:
            self._files = deque([_open(path)])
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}") from None
        self._newest = os.fstat(self._files[0].fileno())
        self._position = 0
        self._tail = b""
        """The bytes before `_position`. If the file no longer has them, it was written anew."""
        self._lines = LineCutter(self.name, tally)
        self._at_start = True
        self.is_behind = True
        """Whether more could be read at once."""
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Self:
        self._watcher.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._closed.set()
        self._watcher.join()
        for file in self._files:
            file.close()
        self._lines.abandon()

    def read(self) -> tuple[bytes, bool]:
        """At most one chunk of whole lines, and whether they are the first of a file."""
        self._look()
        try:
            superseded, data = self._is_superseded(), self._next_bytes()
        except OSError as error:
            raise InputError(f"{self.name} cannot be read: {error.strerror}") from None
        truncated, first = data is None, self._at_start
        self.is_behind = truncated or superseded or len(data or b"") == CHUNK_BYTES
        if data or not self.is_behind:
            lines = self._lines.cut(data or b"")
            self._at_start = first and not lines.strip()
            return lines, first
        if not truncated:
            self._files.popleft().close()
        self._position, self._tail, self._at_start = 0, b"", True
        return self._lines.finish(), first

    def _is_superseded(self) -> bool:
        """A writer keeps to its old file until it is told of the new one, which then fills."""
        with self._lock:
            return any(os.fstat(file.fileno()).st_size for file in islice(self._files, 1, None))

    def _next_bytes(self) -> bytes | None:
        """None if the file was truncated."""
        file = self._files[0]
        file.seek(self._position - len(self._tail))
        data = file.read(len(self._tail) + CHUNK_BYTES)
        if not data.startswith(self._tail):
            return None
        new, self._tail = data[len(self._tail) :], data[-_TAIL_BYTES:]
        self._position += len(new)
        return new

    def _watch(self) -> None:
        while not self._closed.wait(WATCH_SECONDS):
            self._look()

    def _look(self) -> None:
        """Open the file that has the name now, if it is a new one."""
        with self._lock:
            try:
                if os.path.samestat(self._path.stat(), self._newest):
                    return
                if len(self._files) >= _MAX_WAITING_FILES:
                    self._tally.warn(f"{self.name} is rotated faster than it can be read")
                    return
                self._files.append(_open(self._path))
                self._newest = os.fstat(self._files[-1].fileno())
            except FileNotFoundError:
                return  # between the old file and the new
            except OSError as error:
                self._tally.warn(f"the new {self.name} cannot be read: {error.strerror}")


def _open(path: Path) -> BinaryIO:
    return path.open("rb", buffering=0)
