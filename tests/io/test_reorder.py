import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from flowmoth.core.events import record_times
from flowmoth.core.tally import Tally
from flowmoth.io.ordering.external_sort import by_end
from flowmoth.io.ordering.reorder_buffer import (
    MAX_WAIT_SECONDS,
    QUIET_SECONDS,
    REORDER_SECONDS,
    ReorderBuffer,
)

START = 1.6e9
YEAR = 365 * 86_400


class Link:
    """A buffer under a wall clock that the test moves. Times count from START."""

    def __init__(self, **settings):
        self.wall, self.tally, self.frames, self.clock = 0.0, Tally(), [], None
        self.buffer = ReorderBuffer(self.tally, seconds=lambda: self.wall, **settings)

    def send(self, *ends, after=0.0):
        self.wall += after
        rows = pl.DataFrame({"ts": START + np.array(ends, float)}).with_columns(duration=0.0)
        return self.take(self.buffer.push(rows)) + self.take(self.buffer.tick())

    def take(self, traffic):
        ends = []
        for frame, clock in traffic:
            assert self.clock is None or clock - START >= self.clock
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
    link = Link(max_rows=400)
    for piece in rows.iter_slices(size):
        link.take(link.buffer.push(piece))
        link.take(link.buffer.tick())
    assert sum(map(len, link.frames)) > 1500
    link.take(link.buffer.flush())
    assert_frame_equal(pl.concat(link.frames), by_end([rows]), check_exact=True)
    assert not link.tally.total("late")


def test_a_late_row_is_passed_on_and_counted():
    link = Link()
    assert link.send(100, 300, 500, 700) == [100, 300]
    assert link.send(50, 600) == [50]
    assert link.tally.total("late") == 1


@pytest.mark.parametrize("place", range(5))
@pytest.mark.parametrize("leap", [YEAR, 500 * YEAR])
def test_one_far_future_stamp_does_not_move_the_clock(place, leap):
    link, ends = Link(), [1, 2, 3, 4]
    for end in [*ends[:place], leap, *ends[place:]]:
        link.send(end)
    assert link.send(after=QUIET_SECONDS) == ends
    assert link.clock < 5
    assert link.send(6, leap, 5) + link.send(after=QUIET_SECONDS) == [5, 6]
    assert link.take(link.buffer.flush()) == [leap, leap]
    assert not link.tally.total("late")


def test_stamps_past_tomorrow_are_not_believed_however_many():
    link = Link()
    link.send(1, 2, 3)
    assert link.send(*[500 * YEAR] * 5) + link.send(after=QUIET_SECONDS) == [1, 2, 3]


def test_a_gap_that_the_next_rows_confirm_moves_the_clock():
    link = Link()
    link.send(1, 2, 3)
    assert link.send(YEAR, YEAR + 1, YEAR + 2) == [1, 2, 3]


def test_one_ping_then_silence_still_comes_out():
    link = Link()
    assert link.send(10) == []
    assert link.send(after=QUIET_SECONDS) == [10]
    link.send(after=7200)
    assert link.clock == pytest.approx(10 + QUIET_SECONDS + 7200 - REORDER_SECONDS)
    assert link.send(7210) + link.send(after=QUIET_SECONDS) == [7210]
    assert not link.tally.total("late")


def test_on_a_busy_link_no_row_waits_longer_than_the_limit():
    link = Link()
    link.send(-2, -1, 0)
    waited = next(second for second in range(1, 400) if 0 in link.send(second, after=1))
    assert waited == MAX_WAIT_SECONDS


def test_a_full_buffer_lets_rows_out_even_when_all_are_tied():
    link = Link(max_rows=10)
    assert link.send(*[5] * 11) == [5] * 11
