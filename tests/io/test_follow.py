import time

import pytest

from flowmoth.core.tally import Tally
from flowmoth.io.live.bookmarks import Bookmarks
from flowmoth.io.live.followed_file import FollowedFile


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "conn.log").write_bytes(b"one\n")
    return path


@pytest.fixture
def file(path):
    with FollowedFile(path, Tally(), Bookmarks()) as file:
        assert caught_up(file) == b"one\n"
        yield file


def caught_up(file):
    lines = file.read()[0]
    while file.is_behind:
        lines += file.read()[0]
    return lines


def append(path, data):
    with path.open("ab") as file:
        file.write(data)


def test_a_half_written_line_waits_for_its_end(path, file):
    append(path, b"two\nth")
    assert caught_up(file) == b"two\n"
    append(path, b"ree\r\n")
    assert caught_up(file) == b"three\n"


def test_the_old_file_is_read_until_the_new_one_fills(path, file):
    old = path.rename(path.with_suffix(".1"))
    assert caught_up(file) == b""
    path.touch()
    assert caught_up(file) == b""
    append(old, b"two\nthree")
    append(path, b"four\n")
    assert caught_up(file) == b"two\nthree\nfour\n"


def test_files_that_come_and_go_while_the_reader_is_busy_are_not_missed(path, file):
    for count, line in enumerate([b"two\n", b"three\n", b"four\n"], 2):
        path.unlink()
        path.write_bytes(line)
        deadline = time.monotonic() + 30
        while len(file._files) < count and time.monotonic() < deadline:
            time.sleep(0.01)
    assert caught_up(file) == b"two\nthree\nfour\n"


@pytest.mark.parametrize("content", [b"2\n", b"two\n", b"longer than before\n", b"\0\0\0\0two\n"])
def test_a_truncated_file_is_read_from_its_start(path, file, content):
    path.write_bytes(content)
    assert caught_up(file) == content.lstrip(b"\0")


def test_a_line_unfinished_at_the_stop_is_counted(path):
    append(path, b"tw")
    with FollowedFile(path, tally := Tally(), Bookmarks()) as file:
        assert caught_up(file) == b"one\n"
    assert tally.counts["skipped"] == {"lines that were still being written": 1}
