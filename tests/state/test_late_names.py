"""Names that come after their connections. tests/pipeline/test_any_cut.py mixes all the orders."""

from itertools import permutations

import polars as pl
import pytest

import flowmoth
from flowmoth.core.events import Events
from flowmoth.core.tally import Tally
from flowmoth.pipeline import late_names
from flowmoth.pipeline.monitor import Monitor
from flowmoth.pipeline.setup import Setup
from flowmoth.state.folder import State
from tests.state.logs import DAY, beacon, chatter, during, log_text, rows_of
from tests.traffic import START, connections, records


def names_of(calls, name):
    return records("ssl", calls["ts"] - START, uid=calls["uid"], server_name=name)


def take(folder, *steps):
    """One run without a judgement, which commits after each step."""
    with State(folder) as state:
        monitor = Monitor(state, Setup(), Tally())
        for step in steps:
            monitor.roll_up(step)
            monitor.commit({}, {})


def counts_by_name(folder, table="flows"):
    rows = pl.read_parquet(folder / f"rollups/{table}-*.parquet")
    return dict(rows.group_by("claimed").agg(pl.sum("connections")).rows())


def test_a_well_known_name_withdraws_a_false_beacon(tmp_path):
    calls = beacon(0.5).conn
    (conn := tmp_path / "conn.log").write_bytes(log_text(calls))
    (ssl := tmp_path / "ssl.log").write_bytes(
        log_text(names_of(calls, "www.microsoft.com").ssl, "ssl")
    )
    (first,) = flowmoth.detect(conn, state=tmp_path / "s")
    (second,) = flowmoth.detect(ssl, state=tmp_path / "s")
    assert (second.id, second.withdrawn) == (first.id, True)
    assert flowmoth.incidents(tmp_path / "s") == flowmoth.detect([conn, ssl]) == []


def test_names_alone_are_a_warning_since_they_wait(tmp_path):
    (ssl := tmp_path / "ssl.log").write_bytes(
        log_text(names_of(beacon(0.1).conn, "a.net").ssl, "ssl")
    )
    assert flowmoth.detect(ssl, state=tmp_path / "s", tally=(tally := Tally())) == []
    assert "give conn.log too" in tally.warnings[0]


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_a_proxys_target_wins_in_any_order(tmp_path, order):
    steps = (
        connections([0]),
        records("ssl", [0], server_name="front.example"),
        records("http", [0], method="CONNECT", uri="real.example:443"),
    )
    for place in order:
        take(tmp_path, steps[place])
    assert counts_by_name(tmp_path) == {"real.example": 1}


def test_a_connection_that_is_still_open_is_named_and_so_is_its_end(tmp_path):
    take(tmp_path, records("open_conn", [0]), records("ssl", [0], server_name="a.example"))
    take(tmp_path, connections([0]))
    assert counts_by_name(tmp_path, "open_flows") == counts_by_name(tmp_path) == {"a.example": 1}


def test_past_the_limit_connections_stay_unnamed_and_are_still_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(late_names, "BLOCK_ROWS", 10)
    monkeypatch.setattr(late_names, "MOST_RECENT", 30)
    calls = connections(range(100)).conn
    take(tmp_path, *(Events(conn=some) for some in calls.iter_slices(10)))
    take(tmp_path, names_of(calls, "a.example"))
    assert counts_by_name(tmp_path) == {None: 70, "a.example": 30}


def test_pruning_takes_only_the_old_connections_out_of_reach(tmp_path):
    calls = beacon(10).conn
    (log := tmp_path / "conn.log").write_bytes(log_text(rows_of(Events(conn=calls), chatter(10))))
    flowmoth.detect(log, state=(state := tmp_path / "s"))
    before = counts_by_name(state)[None]
    assert pl.read_parquet(state / "rollups/recent_conn-*.parquet")["ts"].min() > START + 2 * DAY
    take(state, names_of(late := during(calls, 4 * DAY, 11 * DAY), "a.example"))
    assert counts_by_name(state) == {None: before - late.height, "a.example": late.height}


def test_a_name_that_comes_during_a_judgement_is_not_undone_by_its_pruning(tmp_path):
    calls = during(rows := rows_of(chatter(10)), 9 * DAY, 10 * DAY)
    with State(tmp_path) as state:
        monitor = Monitor(state, Setup(), Tally())
        monitor.roll_up(Events(conn=rows))
        snapshot = monitor.snapshot()
        monitor.roll_up(names_of(calls, "a.example"))
        monitor.commit({}, {})
        monitor.conclude(snapshot, monitor.judge(snapshot), snapshot.present)
        monitor.commit({}, {})
    held = rows.filter(pl.col("ts") >= snapshot.horizon).height
    assert held < rows.height
    assert counts_by_name(tmp_path) == {None: held - calls.height, "a.example": calls.height}
