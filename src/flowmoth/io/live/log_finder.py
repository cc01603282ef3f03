"""Finding the logs to follow, and their files that were rotated away before they were read."""

import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from flowmoth.core.schema import ReadOptions
from flowmoth.core.tally import Tally
from flowmoth.errors import InputError
from flowmoth.io.file_streams import log_start
from flowmoth.io.formats import detect_format
from flowmoth.io.live.bookmarks import HEAD_BYTES, Bookmarks, Cursor
from flowmoth.io.live.followed_file import FollowedFile
from flowmoth.io.live.followed_log import FollowedLog
from flowmoth.io.live.rotation import archive_folders, files_in, is_rotated_from, live_name
from flowmoth.io.live.unread import is_plain, stamp_of
from flowmoth.io.logs.bundles import SilentTally
from flowmoth.io.logs.reader import LOG_FORMATS, TRAFFIC_FORMATS, LogReader
from flowmoth.io.sources import Source

LOOK_SECONDS = 5.0
_DAY = 86_400.0  # the slack for clocks that are set back
_OLDEST_WANTED = 8 * _DAY


def followable(paths: Sequence[str]) -> list[Path]:
    """The distinct files and folders, or an InputError for one that cannot be followed."""
    return sorted({os.path.realpath(path): path for path in map(_followable, paths)}.values())


def _followable(name: str) -> Path:
    path = Path(name)
    if name == "-" or (path.exists() and not path.is_file() and not path.is_dir()):
        raise InputError(f"--follow needs a log, such as conn.log, or its folder, and not {name}")
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if (path / "current").is_dir():  # Zeek's whole archive was named
        path /= "current"
    if path.is_dir() and not os.access(path, os.R_OK | os.X_OK):
        raise InputError(f"{path} cannot be read: Permission denied")
    source = Source(path)
    if path.is_file() and (not is_plain(source) or b"\0" in source.head.lstrip(b"\0")[:64]):
        raise InputError(f"--follow needs a plain text log that is being written, and not {name}")
    return path


class LogFinder(ExitStack):
    """Keeps `logs` up to date. Leaving it as a context closes their files."""

    def __init__(
        self,
        paths: Sequence[Path],
        bookmarks: Bookmarks,
        new_log: Callable[[Path], FollowedLog],
        looked_at: float | None,
        tally: Tally,
    ):
        super().__init__()
        self.logs: dict[Path, FollowedLog] = {}
        self.looked_at = looked_at
        """By the machine's clock: all that was rotated before then has been read."""
        self._paths, self._bookmarks, self._new_log, self._tally = paths, bookmarks, new_log, tally
        self._whole_folders = {path for path in paths if path.is_dir()}
        self._examined: dict[Path, str] = {}
        """Each file's stamp when it was last found to be of no use."""
        self._due, self._truncations = 0.0, 0

    def look(self, *, thoroughly: bool = False) -> None:
        """For new live logs at once, and for rotated files now and then."""
        for path in self._paths:
            if path in self._whole_folders:
                self._open_live_logs(path)
            elif path not in self.logs:
                self._open(path).is_named = True
        if any(log.has_lost_track for log in self.logs.values()):
            thoroughly, self._examined = True, {}
            for log in self.logs.values():
                log.has_lost_track = False
                log.rotated.clear()
        truncations = sum(log.file.truncations for log in self.logs.values() if log.file)
        if thoroughly or time.monotonic() >= self._due or truncations > self._truncations:
            self._due, self._truncations = time.monotonic() + LOOK_SECONDS, truncations
            if not any(log.rotated for log in self.logs.values()):
                self._queue_rotated_files()

    def _log(self, path: Path) -> FollowedLog:
        if path not in self.logs:
            self.logs[path] = self._new_log(path)
        return self.logs[path]

    def _open(self, path: Path) -> FollowedLog:
        file = self.enter_context(FollowedFile(path, self._tally, self._bookmarks))
        file.find_bookmark()
        log = self._log(path)
        log.file = file
        log.found(file.key)
        return log

    def _open_live_logs(self, folder: Path) -> None:
        for path in files_in(folder):
            if live_name(path.name) != path.name or (path in self.logs and self.logs[path].file):
                continue
            with self._unless_it_moves(path):
                if self._is_log(source := Source(path), path) and is_plain(source):
                    self._open(path)

    @contextmanager
    def _unless_it_moves(self, path: Path) -> Iterator[None]:
        """A file that cannot be read is a loss, bar one that is being moved or compressed."""
        try:
            yield
        except FileNotFoundError:
            pass
        except InputError as error:
            if path.exists() and not isinstance(error.__cause__, EOFError):
                self._tally.lose(str(error))

    def _is_log(self, source: Source, live: Path) -> bool:
        """False for a log of another kind, and for one that does not show its kind yet."""
        path, stamp = Path(str(source.path)), stamp_of(source)
        inode = stamp.split(":")[1]
        if self._examined.get(path) in (stamp, inode) or _is_own_output(path):
            return False
        self._examined[path] = stamp
        if (verdict := _lists_traffic(source, self._tally)) is False:
            self._examined[path] = inode  # growth will not change its kind
        return bool(verdict or (self.logs.get(live) or self._new_log(live)).trail.header)

    def _queue_rotated_files(self) -> None:
        began, first_time = time.time(), self.looked_at is None
        since = began - _OLDEST_WANTED if self.looked_at is None else self.looked_at - _DAY
        listed = set()
        for folder in {
            path if path in self._whole_folders else path.parent for path in self._paths
        }:
            archives = (files_in(archive, since) for archive in archive_folders(folder, since))
            for path in (*files_in(folder), *(path for files in archives for path in files)):
                listed.add(path)
                if live := self._live_path(path, folder):
                    asked_for = path.parent in self._whole_folders
                    with self._unless_it_moves(path):
                        self._queue(path, live, is_wanted=asked_for or not first_time)
        self._examined = {path: stamp for path, stamp in self._examined.items() if path in listed}
        for log in self.logs.values():
            _sort_rotated_files(log)
        if first_time or not any(log.is_behind for log in self.logs.values()):
            self.looked_at = began

    def _live_path(self, path: Path, folder: Path) -> Path | None:
        """The log that a file was rotated from."""
        if path in self.logs and self.logs[path].file:
            return None
        moved = path.parent != folder
        for live in self.logs:
            same_name = moved and path.name == live.name
            if live.parent == folder and (same_name or is_rotated_from(path.name, live.name)):
                return live
        if folder in self._whole_folders and (moved or live_name(path.name) != path.name):
            return folder / live_name(path.name)
        return None

    def _queue(self, path: Path, live: Path, is_wanted: bool) -> None:
        source = Source(path)
        if self._bookmarks.is_unchanged(stamp := stamp_of(source)):
            return
        if self._examined.get(path) == stamp or not (head := source.head[:HEAD_BYTES]):
            return
        passed = Cursor().after(head).bookmark("unwanted")
        marks = self._bookmarks.in_file(head)
        known = [one.key for one in marks if one.status != "unwanted"]
        if any(key in log.keys_in_use for key in known for log in self.logs.values()):
            return  # a log still has it open under its old name
        if not self._is_log(source, live):
            return
        log = self._log(live)
        for key in known:
            log.found(key)
        if not known and (not is_wanted or any(one.key == passed.key for one in marks)):
            self._bookmarks.put(passed)
        elif known or not self._is_ancient(source, log):
            log.rotated.append(source)
            if is_plain(source):
                del self._examined[path]  # its last line may have to wait until it has settled

    def _is_ancient(self, source: Source, log: FollowedLog) -> bool:
        """An old archive looks new after a change of its owner or its mode."""
        if log.trail.latest is None or source.path is None or self.looked_at is None:
            return False
        untouched = source.path.stat().st_mtime < self.looked_at - _OLDEST_WANTED
        return untouched and log_start(source) < log.trail.latest - _OLDEST_WANTED


def _sort_rotated_files(log: FollowedLog) -> None:
    """By their first records, since numbers in names count up or down."""
    timed, header = [], log.trail.header.encode("latin-1")
    while log.rotated:
        with suppress(InputError):  # archived meanwhile, and found again there
            start = log_start(source := log.rotated.popleft())
            if start == -math.inf:
                start = log_start(Source.starting_with(header + source.head))
            timed.append((start, source))
    log.rotated.extend(source for _, source in sorted(timed, key=lambda pair: pair[0]))


def _lists_traffic(source: Source, tally: Tally) -> bool | None:
    """None while the file is too short to tell."""
    head, reader = source.head, None
    with suppress(InputError):
        if (format := detect_format(source)) in LOG_FORMATS:
            reader = LogReader(format, source.name, ReadOptions(), SilentTally())
            lines = head[: head.rfind(b"\n") + 1].decode("utf-8-sig", errors="replace")
            if reader.feed(lines.replace("\r", "").encode()) or reader.flush():
                return True
        elif format in TRAFFIC_FORMATS:
            tally.lose(f"--follow reads no capture such as {source.name}: use --state from cron")
    if reader is not None and reader.parser.is_mixed:
        return True
    if len(head) < HEAD_BYTES:
        return None
    return reader is not None and not reader.parser.other_kind  # it may begin with damage


def _is_own_output(path: Path) -> bool:
    """Alerts that are printed into the followed folder must not come back as a sensor's."""
    with suppress(OSError):
        return os.path.samestat(path.stat(), os.fstat(1))
    return False
