"""A sensor rotates its log at the very moments at which the follower touches the file system.

No test here depends on timing: the sensor acts from inside the follower's own calls.
"""

import gzip
import io
import os
import random
import threading
import time
from contextlib import contextmanager
from functools import cache
from itertools import count
from types import SimpleNamespace

import pytest

from flowmoth.core.events import Events
from flowmoth.core.tally import Tally
from flowmoth.io.live import followed_file, followed_log, log_finder, streams, unread
from flowmoth.io.live.bookmarks import Bookmarks
from flowmoth.io.live.follower import Follower, Places
from tests.state.logs import HOUR, append, log_text
from tests.traffic import START, connections

HOURS = 5


@pytest.fixture(autouse=True)
def no_timers(monkeypatch):
    """Neither the watching thread nor the periodic search comes to the follower's aid."""
    monkeypatch.setattr(streams, "POLL_SECONDS", 0.0)
    monkeypatch.setattr(followed_file, "WATCH_SECONDS", 3600.0)
    monkeypatch.setattr(log_finder, "LOOK_SECONDS", 3600.0)


def seconds_of(hour):
    """Odd hours have more bytes than a bookmark's head, and even hours have fewer."""
    return range(hour * HOUR, (hour + 1) * HOUR, 30 if hour % 2 else 240)


@cache
def text_of(hour):
    return log_text(connections(seconds_of(hour)).conn)


def written(log, hour):
    """Write an hour in three parts: the header, up to the middle of a line, and the rest."""
    text = text_of(hour)
    cuts = text.index(b"\n", text.index(b"#fields")) + 1, len(text) // 2
    for part in (text[: cuts[0]], text[cuts[0] : cuts[1]], text[cuts[1] :]):
        append(log, part)
        yield


def compressed(plain, archive):
    packed = gzip.compress(plain.read_bytes())
    for part in (b"", packed[: len(packed) // 2], packed[len(packed) // 2 :]):
        append(archive, part)
        yield
    plain.unlink()
    yield


def zeek(log):
    for hour in range(HOURS):
        yield from written(log, hour)
        moved = log.rename(log.with_name(f"conn.2024-04-01-{hour:02}.log"))
        yield
        (day := log.parent.with_name("2024-04-01")).mkdir(exist_ok=True)
        yield from compressed(moved, day / f"conn.{hour:02}:00:00.log.gz")


def shifted(log, hour):
    for number in range(hour, 0, -1):
        log.with_name(f"conn.log.{number}").rename(log.with_name(f"conn.log.{number + 1}"))
        yield


def logrotate(log):
    for hour in range(HOURS):
        yield from written(log, hour)
        yield from shifted(log, hour)
        log.rename(log.with_name("conn.log.1"))
        yield
        log.touch()
        yield


def copytruncate(log):
    for hour in range(HOURS):
        yield from written(log, hour)
        yield from shifted(log, hour)
        log.with_name("conn.log.1").write_bytes(log.read_bytes())
        yield
        os.truncate(log, 0)
        yield


class KeepCopies:
    """Stands in for the copy filter, which would hide that a record was read twice."""

    def originals(self, events):
        return events


class Service:
    """A follower that keeps its place from run to run, and the sensor whose log it reads."""

    def __init__(self, folder, rotation=lambda log: (), *, named=False):
        (current := folder / "current").mkdir(parents=True)
        self.log = current / "conn.log"
        self.path = self.log if named else current
        self.sensor = rotation(self.log)
        self.bookmarks, self.places, self.tally = Bookmarks(), Places(), Tally()
        self.seconds = []

    def let_sensor_act(self, actions=1000):
        for _ in zip(range(actions), self.sensor, strict=False):
            pass

    def run(self, pauses=0, *, killed=False):
        """Follow the log until it is idle `pauses` times, or kill it after one step."""
        stop = threading.Event()
        follower = Follower(
            [self.path], self.tally, stop, self.bookmarks, KeepCopies(), self.places, Events()
        )
        if not pauses:
            stop.set()
        for events in follower:
            self.seconds += (events.conn["ts"] - START).to_list()
            if killed:
                break
            if not events and (pauses := pauses - 1) <= 0:
                stop.set()
        self.places = follower.places

    @contextmanager
    def interrupted(self, actions_before):
        """Let the sensor take `actions_before(n)` actions before the n-th call on a path."""
        calls, is_acting = count(), False

        def preceded(call):
            def act_and_call(path, *arguments, **options):
                nonlocal is_acting
                if not is_acting and str(path).startswith(str(self.log.parents[1])):
                    is_acting = True
                    self.let_sensor_act(actions_before(next(calls)))
                    is_acting = False
                return call(path, *arguments, **options)

            return act_and_call

        with pytest.MonkeyPatch.context() as patch:
            for module, name in ((os, "scandir"), (os, "stat"), (io, "open")):
                patch.setattr(module, name, preceded(getattr(module, name)))
            yield

    def assert_has_read(self, hours):
        """Each record of these hours came once and in order, and no loss was reported."""
        assert self.tally.losses == []
        assert self.seconds == [at for hour in hours for at in seconds_of(hour)]

    def write(self, name, hour):
        """Put an hour's whole file into the log's folder, compressed if its name says so."""
        path, text = self.log.with_name(name), text_of(hour)
        path.write_bytes(gzip.compress(text) if name.endswith(".gz") else text)
        return path


@pytest.fixture
def service(tmp_path):
    """It was stopped part way through hour 1, which has since been written to its end."""
    service = Service(tmp_path)
    cut = len(text_of(1)) * 3 // 4
    service.log.write_bytes(text_of(1)[:cut])
    service.run()
    append(service.log, text_of(1)[cut:])
    return service


def once_before(monkeypatch, owner, name, action, when=lambda *arguments: True):
    """Do `action` before the first fitting call of a function. Return the actions still due."""
    original, due = getattr(owner, name), [action]

    def act_and_call(*arguments, **options):
        if due and when(*arguments):
            due.pop()()
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, act_and_call)
    return due


def is_about(path):
    return lambda source, *others: source.path == path


@pytest.mark.parametrize(
    ("owner", "moment"),
    [
        (log_finder, "stamp_of"),
        (log_finder, "_lists_traffic"),
        (log_finder, "log_start"),
        (followed_log, "Unread"),
    ],
)
def test_a_file_is_archived_after_it_was_listed(service, monkeypatch, owner, moment):
    service.log.rename(service.log.with_name("conn.01.log"))
    moving = service.write("conn.02.log", 2)
    service.write("conn.log", 3)

    def archive():
        service.write("conn.02.log.gz", 2)
        moving.unlink()

    due = once_before(monkeypatch, owner, moment, archive, is_about(moving))
    service.run()
    assert not due
    service.assert_has_read([1, 2, 3])


def test_the_open_file_is_finished_before_later_ones_that_are_rotated_already(service, monkeypatch):
    def rotate_twice():
        service.log.rename(service.log.with_name("conn.01.log"))
        service.write("conn.02.log", 2)
        service.write("conn.log", 3)

    once_before(monkeypatch, log_finder, "archive_folders", rotate_twice)
    service.run()
    service.assert_has_read([1, 2, 3])


def test_a_file_comes_and_goes_unseen_between_two_live_ones(service, monkeypatch):
    def rotate_twice():
        service.log.rename(service.log.with_name("conn.01.log"))
        service.write("conn.02.log", 2)
        service.write("conn.log", 3)

    once_before(monkeypatch, followed_log.FollowedLog, "read", rotate_twice)
    service.run()
    service.assert_has_read([1, 2, 3])


def test_a_waiting_files_name_passes_to_a_later_file(service, monkeypatch):
    first = service.log.rename(service.log.with_name("conn.log.1"))
    service.write("conn.log", 2)

    def rotate():
        first.rename(first.with_name("conn.log.2"))
        service.log.rename(first)
        service.write("conn.log", 3)

    once_before(monkeypatch, followed_log, "Unread", rotate)
    service.run()
    service.assert_has_read([1, 2, 3])


@pytest.mark.parametrize("records", [0, 1])
def test_a_log_is_truncated_between_the_search_and_its_first_records(service, monkeypatch, records):
    """What was seen before the search may be only the header, which the next file has too."""
    service.write("conn.log.2", 1)
    service.log.write_bytes(b"".join(text_of(2).splitlines(keepends=True)[: 3 + records]))

    def copy_and_truncate():
        service.write("conn.log.1", 2)
        service.write("conn.log", 3)

    def has_paused(file):
        return file.is_between_files

    once_before(monkeypatch, followed_file.FollowedFile, "read", copy_and_truncate, has_paused)
    service.run()
    service.assert_has_read([1, 2, 3])


def test_a_half_written_archive_does_not_pass_for_a_new_file(service):
    plain = service.log.rename(service.log.with_name("conn.01.log"))
    service.run()
    packed = gzip.compress(plain.read_bytes())
    plain.with_suffix(".log.gz").write_bytes(packed[: len(packed) // 3])
    service.write("conn.log", 2)
    service.run()
    service.assert_has_read([1, 2])


def test_an_archive_that_stays_cut_short_is_reported_once_it_has_settled(service, monkeypatch):
    service.run()
    archive = service.write("conn.03.log.gz", 3)
    os.truncate(archive, archive.stat().st_size - 20)

    def settle():
        assert service.tally.losses == []
        monkeypatch.setattr(unread, "SETTLED_SECONDS", 0.0)

    def has_read_part(finder):
        return service.seconds[-1] > 3 * HOUR

    monkeypatch.setattr(log_finder, "LOOK_SECONDS", 0.0)
    monkeypatch.setattr(followed_log, "_SHORTEST_GAP", 2.0 * HOUR)
    once_before(monkeypatch, log_finder.LogFinder, "look", settle, has_read_part)
    service.run(pauses=3)
    assert service.tally.losses == [f"{archive} is a damaged archive, or was cut short"]


def test_a_file_that_was_finished_in_its_archive_is_not_missed_at_the_next_start(service):
    service.run()
    service.log.unlink()
    service.write("conn.01.log.gz", 1)
    service.run()
    service.write("conn.log", 2)
    service.run()
    service.assert_has_read([1, 2])


@pytest.mark.parametrize("named", [False, True])
def test_a_log_is_rotated_just_before_the_first_run_opens_it(tmp_path, monkeypatch, named):
    service = Service(tmp_path, named=named)
    service.write("conn.log", 1)

    def rotate():
        service.log.rename(service.log.with_name("conn.log.1"))

    # The file system's clock is coarser than the follower's.
    clock = SimpleNamespace(time=lambda: time.time() - 1, monotonic=time.monotonic)
    monkeypatch.setattr(log_finder, "time", clock)
    once_before(monkeypatch, followed_file, "_open", rotate)
    service.run()
    service.write("conn.log", 2)
    service.run()
    service.assert_has_read([1, 2])


@pytest.mark.parametrize("rotation", [zeek, logrotate, copytruncate])
@pytest.mark.parametrize("seed", range(int(os.environ.get("FLOWMOTH_RACES", 6))))
def test_any_interleaving_with_restarts_reads_all_once_in_order(tmp_path, rotation, seed):
    """FLOWMOTH_RACES asks for more seeds."""
    rng = random.Random(seed)
    service = Service(tmp_path, rotation, named=seed % 2 == 1)
    service.let_sensor_act(2)
    service.run()
    chance, most = rng.choice([(0.01, 16), (0.03, 8), (0.1, 2), (0.3, 1)])
    for _ in range(4):
        service.let_sensor_act(rng.randrange(8))
        with service.interrupted(lambda call: rng.randint(1, most) * (rng.random() < chance)):
            service.run(pauses=rng.randrange(6), killed=rng.random() < 0.3)
    service.let_sensor_act()
    service.run()
    service.assert_has_read(range(HOURS))
