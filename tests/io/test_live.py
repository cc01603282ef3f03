import gzip
import os
import sys
import threading

import polars as pl
import pytest

from flowmoth.core.events import Events
from flowmoth.core.schema import ReadOptions
from flowmoth.core.tally import Tally
from flowmoth.errors import InputError
from flowmoth.io.live import streams as live
from flowmoth.io.live.bookmarks import Bookmarks
from flowmoth.io.live.follower import Follower, Places
from flowmoth.io.live.log_finder import followable
from flowmoth.io.ordering.copies import Copies
from flowmoth.io.sources import Source
from flowmoth.simulate.network import simulate_connections
from flowmoth.simulate.pcap import write_pcap
from tests.io.logs.samples import (
    FIELDS,
    MIXED,
    NFDUMP,
    ROWS,
    flow_event,
    json_lines,
    tabbed,
    zeek_objects,
    zeek_tsv,
)


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(live, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(live, "QUIET_SECONDS", 0.05)


@pytest.fixture
def stop():
    """Also ends a test that would otherwise wait for ever."""
    stop = threading.Event()
    (timer := threading.Timer(60, stop.set)).start()
    yield stop
    timer.cancel()


@pytest.fixture
def pipe(monkeypatch):
    out, into = os.pipe()
    with os.fdopen(out) as reader, os.fdopen(into, "wb", buffering=0) as writer:
        monkeypatch.setattr(sys, "stdin", reader)
        yield writer


def next_rows(traffic, count, stop):
    frames = []
    while sum(map(len, frames)) < count:
        frames.append(next(traffic).conn)
    assert not stop.is_set()
    return pl.concat(frames)


def later(text, hundreds):
    return text.replace("17000000", f"1700000{hundreds}")


def follow(path, stop, tally=None):
    tally = tally or Tally()
    memory = Bookmarks(), Copies(tally), Places(), Events()
    return iter(Follower(followable([str(path)]), tally, stop, *memory))


def test_a_log_is_followed_through_all_that_happens_to_it(tmp_path, stop):
    (path := tmp_path / "conn.log").touch()
    traffic = follow(path, stop, tally := Tally())

    def uids(count):
        return sorted(next_rows(traffic, count, stop)["uid"])

    path.write_text(zeek_tsv()[:-20])
    assert uids(2) == ["Ca", "Cb"]
    with path.open("a") as file:
        file.write(zeek_tsv()[-20:] + zeek_tsv([later(f"node {ROWS[0]}", 1)], f"_node {FIELDS}"))
    assert uids(2) == ["Ca", "Cc"]
    path.write_text(tabbed([later(f"node {ROWS[1]}", 1)]))
    assert uids(1) == ["Cb"]
    path.rename(tmp_path / "conn.1.log")
    path.write_text(later(json_lines(zeek_objects()), 2))
    assert uids(3) == ["Ca", "Cb", "Cc"]
    with path.open("a") as file:
        file.write(later(json_lines(zeek_objects()[:1]), 3))
    stop.set()
    assert sum(len(events) for events in traffic) == 1
    assert tally.total("read") == tally.total("made") == 9
    assert not tally.warnings


def test_an_eve_log_may_have_no_flow_yet(tmp_path, stop):
    (path := tmp_path / "eve.json").write_text(json_lines([{"event_type": "stats"}]))

    def write_flow():
        with path.open("a") as file:
            file.write(json_lines([flow_event()]))

    threading.Timer(0.3, write_flow).start()
    assert next_rows(follow(path, stop), 1, stop)["conn_state"].to_list() == ["SF"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (zeek_tsv(["1.5 x"], "ts note").replace("conn", "notice").encode(), r"Zeek's notice\.log"),
        (b"a,b\n1,2\n", "does not start like one"),
        (gzip.compress(zeek_tsv().encode()), "needs a plain text log"),
        (b"\xd4\xc3\xb2\xa1\2\0\4\0", "needs a plain text log"),
    ],
    ids=["notice.log", "table", "gzip", "capture"],
)
def test_what_cannot_be_followed_is_refused(tmp_path, stop, content, message):
    (path := tmp_path / "log").write_bytes(content)
    with pytest.raises(InputError, match=message):
        list(follow(path, stop))


def test_a_missing_file_is_refused(tmp_path, stop):
    with pytest.raises(InputError, match="does not exist"):
        follow(tmp_path / "conn.log", stop)


@pytest.mark.parametrize(("log", "count"), [(zeek_tsv(), 3), (NFDUMP, 2)], ids=["Zeek", "nfdump"])
def test_a_quiet_pipe_gives_its_rows_and_can_be_stopped(pipe, stop, log, count):
    pipe.write(log.encode())
    traffic = live.read_pipe(Source(None), ReadOptions(), Tally(), stop)
    assert next_rows(traffic, count, stop).height == count
    stop.set()
    assert sum(len(events) for events in traffic) == 0


def test_a_pipe_that_breaks_keeps_what_came_before(pipe, stop):
    pipe.write(gzip.compress(zeek_tsv().encode())[:-4])
    pipe.close()
    traffic = live.read_pipe(Source(None), ReadOptions(), tally := Tally(), stop)
    assert sum(len(events) for events in traffic) == 3
    assert tally.unreadable == ["standard input is a damaged archive, or was cut short"]


def test_a_pipe_that_ends_with_no_connection_is_an_error(pipe, stop):
    pipe.write(zeek_tsv([]).encode())
    pipe.close()
    with pytest.raises(InputError, match="standard input holds no connections"):
        list(live.read_pipe(Source(None), ReadOptions(), Tally(), stop))


def test_a_capture_on_a_pipe(pipe, stop, tmp_path):
    rows = simulate_connections(hours=0.2, attacks=()).filter(proto="udp")[:20]
    write_pcap(rows, tmp_path / "capture")
    pipe.write((tmp_path / "capture").read_bytes())
    pipe.close()
    traffic = live.read_pipe(Source(None), ReadOptions(), Tally(), stop)
    ports = pl.concat(events.conn for events in traffic)["id.orig_p"]
    assert sorted(ports) == sorted(rows["id.orig_p"])


def test_other_logs_pass_through_and_copies_count_once(tmp_path, stop):
    for name, text in MIXED.items():
        (tmp_path / name).write_text(text)
    stop.set()
    events = Events.concat(list(follow(tmp_path, stop)))
    counts = {log: frame.height for log, frame in events.logs()}
    assert counts == {"conn": 3, "dns": 3, "ssl": 2, "http": 2, "ssh": 2, "alert": 1}
