"""A file that a log left behind, which may be renamed, compressed or removed at any moment."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from flowmoth.errors import InputError
from flowmoth.io.live.bookmarks import HEAD_BYTES
from flowmoth.io.live.unread import is_being_written, stamp_of
from flowmoth.io.sources import Source


@dataclass(frozen=True)
class RotatedFile:
    """A rotated file that waits to be read, as it was when it was found."""

    path: Path
    stamp: str
    head: bytes
    start: float
    """The time of its first records. Names give no order, since their numbers count up or down."""

    def has_moved(self) -> bool:
        """Return whether its path is gone, or leads to another file now."""
        with suppress(InputError):
            return not Source(self.path).peek(HEAD_BYTES).startswith(self.head)
        return True

    def is_final(self) -> bool:
        """Return whether nothing has written to it lately, so that an error in it is damage."""
        source = Source(self.path)
        with suppress(InputError):
            return not is_being_written(source) and stamp_of(source) == self.stamp
        return False


def identifying_bytes(source: Source) -> bytes:
    """Return the first bytes, by which bookmarks know a file.

    An archive that is still being written raises InputError until it has them all. With fewer, it
    would pass for a file that was never read.
    """
    head = b""
    try:
        for chunk in source.chunks(HEAD_BYTES):
            if len(head := head + chunk) >= HEAD_BYTES:
                break
    except InputError:
        if not head or is_being_written(source):
            raise
    return head[:HEAD_BYTES]
