import time

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from flowmoth.core.events import record_times
from flowmoth.core.tally import Tally
from flowmoth.io.ordering.external_sort import by_end
from flowmoth.io.ordering.present import Present
from flowmoth.io.ordering.reorder_buffer import (
    MAX_WAIT_SECONDS,
    QUIET_SECONDS,
    ReorderBuffer,
)

START = 1.6e9
DAY = 86_400
YEAR = 365 * DAY


class Link:
    """A buffer under a wall clock that the test moves. Times count from START."""

    def __init__(self, **settings):
        self.wall, self.tally, self.frames, self.clock = 0.0, Tally(), [], None
        self.turns = 0
        self.buffer = ReorderBuffer(self.tally, seconds=lambda: self.wall, **settings)

    def send(self, *ends, after=0.0):
        self.wall += after
        rows = pl.DataFrame({"ts": START + np.array(ends, float)}).with_columns(duration=0.0)
        return self.take(self.buffer.push(rows)) + self.take(self.buffer.tick())

    def take(self, traffic):
        ends = []
        for frame, clock in traffic:
            self.turns += self.clock is not None and clock - START < self.clock
            self.clock = clock - START
            self.frames += [frame] if frame.height else []
            ends += list(record_times(frame) - START)
        return ends


@pytest.mark.parametrize("size", [7, 100, 2000])
def test_any_chunking_gives_the_batch_order(size):
    rng = np.random.default_rng(size)
    ends = START + rng.integers(5000, size=2000).astype(float)
    written = np.argsort(ends + rng.choice([5, 60, 300], len(ends)), kind="stable")
    rows = pl.DataFrame({"ts": ends[written], "duration": 0.0, "uid": rng.permutation(len(ends))})
    link = Link(max_rows=600)
    for piece in rows.iter_slices(size):
        link.take(link.buffer.push(piece))
        link.take(link.buffer.tick())
    assert sum(map(len, link.frames)) > 1500
    link.take(link.buffer.flush())
    assert_frame_equal(pl.concat(link.frames), by_end([rows]), check_exact=True)
    assert not link.tally.total("late") + link.turns


def test_a_late_row_is_passed_on_and_counted():
    link = Link()
    assert link.send(*range(100, 1400, 200)) == [100, 300]
    assert link.send(50, 1200) == [50]
    assert link.tally.total("late") == 1


@pytest.mark.parametrize("place", range(5))
@pytest.mark.parametrize("leap", [DAY, 500 * YEAR])
def test_one_far_future_stamp_does_not_move_the_clock(place, leap):
    link, ends = Link(), [1, 2, 3, 4]
    for end in [*ends[:place], leap, *ends[place:]]:
        link.send(end)
    assert link.send(after=QUIET_SECONDS) == ends
    assert link.clock < 5
    assert link.send(6, leap, 5) + link.send(after=QUIET_SECONDS + 1) == [5, 6]
    assert link.take(link.buffer.flush()) == [leap, leap]
    assert not link.tally.total("late")


@pytest.mark.parametrize("count", [3, 1000])
def test_a_run_of_stamps_a_day_ahead_makes_nothing_late(count):
    link, scored = Link(), []
    for minute in range(60):
        scored += link.send(*np.arange(60.0) + 60 * minute)
        if minute == 20:
            scored += link.send(*DAY + 1200 + np.arange(count))
    assert scored == list(range(len(scored)))
    assert len(scored) > 2000
    assert len(scored) + len(link.take(link.buffer.flush())) == 3600 + count
    assert not link.tally.total("late")


@pytest.mark.parametrize("size", [20, 500, 5000])
def test_a_second_sensors_log_after_the_first_starts_the_clock_again(size):
    link, day, scored = Link(), np.arange(0.0, DAY, 30), []
    for piece in np.array_split(np.tile(day, 2), 2 * len(day) // size + 1):
        scored += link.send(*piece)
    scored += link.take(link.buffer.flush())
    assert (len(scored), link.turns) == (2 * len(day), 1)
    assert link.tally.total("late") == 0


@pytest.mark.parametrize("live", [False, True])
def test_the_wait_fits_suricatas_timeouts(live):
    rng = np.random.default_rng(0)
    ends = np.arange(0.0, 7200, 2)
    written = ends + rng.choice([30, 60, 300, 600], len(ends)) + rng.uniform(0, 20, len(ends))
    link = Link()
    for second in range(0, 8000, 30):
        if second == 1500:
            learning = link.tally.total("late")
        link.send(*ends[(written >= second) & (written < second + 30)], after=30 * live)
    assert link.tally.total("late") - learning * live <= 0.01 * len(ends) * live
    assert sum(map(len, link.frames)) > 3000


def test_one_ping_then_silence_still_comes_out():
    link = Link()
    assert link.send(10) == []
    assert link.send(after=QUIET_SECONDS) == [10]


def test_the_present_follows_a_leap_only_once_it_has_lasted():
    present = Present()
    present.see(START + np.arange(100.0))
    present.see(START + YEAR + np.arange(0.0, 3000, 10))
    assert present.time == START + 99
    present.see(START + YEAR + np.arange(3000.0, 4000, 10))
    assert present.time == START + YEAR + 3990
    present.see(START + np.arange(200.0, 1200, 10))
    assert present.time == START + 1190


def test_the_present_believes_the_machines_clock_and_doubts_what_is_ahead_of_it():
    now = time.time()
    present = Present(now - 7200)
    present.see(np.array([now - 5]))
    assert present.time == now - 5
    present.see(now + DAY + np.arange(0.0, 20_000, 10))
    present.see(np.arange(0.0, 20_000, 10))
    assert present.time == now - 5


def test_on_a_busy_link_no_row_waits_longer_than_the_limit():
    link = Link()
    link.send(-2, -1, 0)
    waited = next(second for second in range(1, 400) if 0 in link.send(second, after=1))
    assert waited == MAX_WAIT_SECONDS


def test_a_full_buffer_lets_rows_out_even_when_all_are_tied():
    link = Link(max_rows=10)
    assert link.send(*[5] * 11) == [5] * 11


def test_files_in_any_order_within_a_step_do_not_turn_the_present_back():
    hours = [START + 3600 * hour + np.arange(0.0, 3600, 10) for hour in (0, 2, 3, 1)]
    (present := Present()).see(np.concatenate(hours))
    assert present.time == hours[2][-1]
