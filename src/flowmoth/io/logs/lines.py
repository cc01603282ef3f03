"""Whole lines from the bytes of a live log, which may stop anywhere and go on later."""

from flowmoth.core.tally import Tally
from flowmoth.io.text import MAX_LINE_BYTES


class LineCutter:
    """A sensor writes UTF-8. No line, however damaged or long, ends the watch."""

    def __init__(self, name: str, tally: Tally):
        self._name = name
        self._tally = tally
        self._unfinished = b""
        self._too_long = False

    def cut(self, data: bytes) -> bytes:
        """The lines that these bytes complete, each with its line feed."""
        # A writer that keeps its place in a truncated file leaves zeros before it.
        data = self._unfinished + data.replace(b"\0", b"")
        if self._too_long:
            end = data.find(b"\n")
            data, self._too_long = (b"", True) if end < 0 else (data[end:], False)
        end = data.rfind(b"\n") + 1
        lines, self._unfinished = data[:end], data[end:]
        if len(self._unfinished) > MAX_LINE_BYTES:
            self._too_long = True
            self._drop("damaged log records")
            limit = f"the limit of {MAX_LINE_BYTES >> 20} MiB"
            self._tally.warn(f"{self._name} has a line longer than {limit}: skipped")
        if not lines.isascii():
            lines = lines.decode("utf-8-sig", errors="replace").encode()
        return lines.replace(b"\r\n", b"\n") if b"\r" in lines else lines

    def finish(self) -> bytes:
        """The last line of a file that ended without a line feed."""
        return self.cut(b"\n") if self._unfinished or self._too_long else b""

    def abandon(self) -> None:
        """Count a line that the writer has begun, when reading stops."""
        if self._unfinished.strip():
            self._drop("lines that were still being written")

    def _drop(self, reason: str) -> None:
        self._unfinished = b""
        self._tally.add("read", "log records")
        self._tally.add("skipped", reason)
