import gzip
import math

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from flowmoth.core.events import Events, record_times
from flowmoth.core.tally import Tally
from flowmoth.io.logs import bundles
from flowmoth.io.ordering import external_sort, interleaving
from flowmoth.io.ordering.interleaving import Stream, interleaved
from flowmoth.pipeline.inputs import open_inputs
from flowmoth.simulate.network import simulate_connections
from flowmoth.simulate.zeek import write_zeek

HOUR = 3600.0


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    monkeypatch.setattr(interleaving, "STEP_ROWS", 500)
    monkeypatch.setattr(interleaving, "MAX_HELD_ROWS", 3000)
    monkeypatch.setattr(external_sort, "BATCH_ROWS", 300)


def day():
    """Connections in the order in which a sensor writes them, and their TLS records."""
    rng, count = np.random.default_rng(0), 6000
    written = 1e9 + np.sort(rng.random(count)) * 24 * HOUR
    duration = rng.exponential(5, count)
    start = written - rng.choice([5, 60, 300], count) - duration
    conn = pl.DataFrame({"ts": start, "uid": np.arange(count).astype(str), "duration": duration})
    return conn, conn.select(pl.col("ts") + pl.col("duration") / 2, "uid").gather_every(3)


def stream(log, rows, size=300):
    return Stream(rows["ts"][0] - 660, (Events.of({log: part}) for part in rows.iter_slices(size)))


def assert_names_lead(steps, conn, ssl):
    given, named, clock = [], set(), -math.inf
    for step in steps:
        named |= set(step.ssl["uid"])
        if step.conn.height:
            given += list(step.conn["uid"])
            assert set(step.conn["uid"]) & set(ssl["uid"]) <= named
            assert record_times(step.conn).min() >= clock
            assert (step.ssl["ts"] < record_times(step.conn).max() + HOUR).all()
        assert step.clock is None or step.clock >= clock
        clock = step.clock or clock
    assert sorted(given) == sorted(conn["uid"])
    assert named == set(ssl["uid"])


@pytest.mark.parametrize("file_rows", [100, 6000])
def test_names_come_before_their_connections_but_not_long_before(file_rows):
    conn, ssl = day()
    files = [stream("conn", part) for part in conn.iter_slices(file_rows)]
    steps = list(interleaved([stream("ssl", ssl), *files[::-1]]))
    assert all(500 <= len(step) <= 750 for step in steps[:-1])
    assert_names_lead(steps, conn, ssl)


@pytest.mark.parametrize("run_rows", [500, 10_000])
def test_the_exact_order_keeps_names_ahead(run_rows):
    conn, ssl = day()
    steps = list(external_sort.sort_events([Events(conn=conn, ssl=ssl.reverse())], run_rows))
    assert_names_lead(steps, conn, ssl)
    assert Events.concat(steps).ssl["ts"].is_sorted()


def test_a_name_that_is_stamped_late_still_comes_with_its_connection():
    conn, ssl = day()
    late = ssl.with_columns(pl.col("ts") + 3000)
    named = set()
    for step in interleaved([Stream(0, iter([Events(conn=conn, ssl=late)]))]):
        named |= set(step.ssl["uid"])
        assert set(step.conn["uid"]) & set(ssl["uid"]) <= named


def test_a_log_in_no_order_is_not_held_whole():
    taken = []

    def steps():
        for part in day()[0].sample(fraction=1, shuffle=True, seed=0).iter_slices(300):
            taken.append(part.height)
            yield Events(conn=part)

    given = 0
    for step in interleaved([Stream(0, steps()), Stream(1, iter([Events(clock=2.0)] * 3))]):
        assert sum(taken) - given <= 3300
        given += len(step)
    assert given == 6000


def test_few_files_are_open_at_once(monkeypatch):
    monkeypatch.setattr(interleaving, "MAX_OPEN_FILES", 4)
    is_open, most = set(), []

    def steps(place, rows):
        is_open.add(place)
        most.append(len(is_open))
        yield from (Events(conn=part) for part in rows.iter_slices(100))
        is_open.remove(place)

    conn = day()[0]
    streams = [Stream(0, steps(at, conn.gather_every(20, at))) for at in range(20)]
    assert sum(map(len, interleaved(streams))) == conn.height
    assert max(most) == 4


@pytest.mark.parametrize("format", ["tsv", "json"])
@pytest.mark.parametrize("damaged", [False, True])
def test_small_files_parsed_together_give_what_they_give_alone(
    tmp_path, monkeypatch, format, damaged
):
    def read():
        events = open_inputs(tmp_path, tally=(tally := Tally())).events()
        return Events.concat(list(events)).conn, tally

    rows = simulate_connections(hours=0.5, attacks=(), hosts=3)[:200]
    for hour, part in enumerate(rows.iter_slices(40)):
        write_zeek(part, path := tmp_path / f"conn.{hour}.log", format=format)
    (tmp_path / "conn.4.log.gz").write_bytes(gzip.compress(path.read_bytes()))
    if damaged:
        lines = path.read_text().splitlines(keepends=True)
        path.write_text("".join([*lines[:20], "damage\n", *lines[20:]]))
    with monkeypatch.context() as patch:
        if not damaged:
            patch.delattr("flowmoth.io.file_streams.read_log")
        together, tally = read()
    assert together.height == 200
    assert [("conn.4.log: line 21" in text) for text in tally.warnings] == [True] * damaged
    monkeypatch.setattr(bundles, "SMALL_FILE_BYTES", 0)
    alone, own_tally = read()
    assert_frame_equal(together, alone)
    assert tally == own_tally
