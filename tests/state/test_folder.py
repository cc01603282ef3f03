import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest

import flowmoth
from flowmoth.errors import StateError
from flowmoth.features.rollups import tables
from flowmoth.state import retired
from flowmoth.state.files import compact
from flowmoth.state.folder import State
from flowmoth.workflows.detect import stream_detections
from tests.commands import run_flowmoth
from tests.state.logs import DAY, beacon, during, log_text, rows_of, scan, settled
from tests.traffic import DESK, OUTSIDER, START, judge

FORMAT_1 = Path(__file__).with_name("format-1")
ROWS = rows_of(beacon(2), scan(100))


@pytest.fixture(scope="module")
def after_a_day(tmp_path_factory):
    folder = tmp_path_factory.mktemp("state")
    for day, span in enumerate([(0, DAY), (DAY, 3 * DAY)]):
        (folder / f"{day}.log").write_bytes(log_text(during(ROWS, *span)))
    flowmoth.detect(folder / "0.log", state=folder / "s")
    return folder


@pytest.fixture
def state(after_a_day, tmp_path):
    return Path(shutil.copytree(after_a_day / "s", tmp_path / "s"))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def cut_in_half(path):
    os.truncate(path, path.stat().st_size // 2)


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("name", "harm"),
    [
        ("rollups/flows-*", cut_in_half),
        ("rollups/flows-*", flip_a_byte),
        ("rollups/flows-*", Path.unlink),
        ("state.sqlite", cut_in_half),
        ("state.sqlite", Path.unlink),
        ("state.sqlite", lambda path: path.write_bytes(b"")),
        ("state.sqlite", lambda path: path.write_text("no database" * 500)),
        ("state.sqlite", lambda path: execute(path, "UPDATE records SET body = x'789c00'")),
        ("state.sqlite", lambda path: execute(path, "DROP TABLE dismissals")),
    ],
)
def test_damage_is_named_and_nothing_is_touched(after_a_day, state, name, harm):
    harm(next(state.glob(name)))
    before = contents(state)
    said = run_flowmoth("detect", after_a_day / "1.log", "--state", state, status=2).stderr
    assert f"the state in {state} is damaged" in said
    assert contents(state) == before
    if name.startswith("rollups"):
        assert len(flowmoth.incidents(state)) == 2
    with State(state, fresh=True) as emptied:
        assert emptied.database.entries() == []


def execute(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as link:
        link.execute(statement)


def test_a_newer_format_is_refused(state):
    execute(state / "state.sqlite", "PRAGMA user_version = 2")
    with pytest.raises(StateError, match="has format 2"):
        flowmoth.incidents(state)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_a_full_disk_keeps_what_was_committed(after_a_day, state):
    program = """
import resource, sys, flowmoth
for limit in (1000, 30_000):  # a rollup fails, and then the database
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    try:
        flowmoth.detect(sys.argv[1], state=sys.argv[2])
    except flowmoth.errors.OutputError as error:
        print(error)
"""
    before = flowmoth.incidents(state)
    command = [sys.executable, "-B", "-c", program, after_a_day / "1.log", state]
    first, second = subprocess.check_output(command, text=True).splitlines()
    assert "hourly rollups" in first
    assert "hourly rollups" not in second
    assert all("What was committed is kept" in said for said in (first, second))
    assert flowmoth.incidents(state) == before
    flowmoth.detect(after_a_day / "1.log", state=state)
    whole = flowmoth.detect([after_a_day / "0.log", after_a_day / "1.log"])
    assert settled(flowmoth.incidents(state)) == whole


def test_news_that_was_not_printed_comes_with_the_next_run(after_a_day, state):
    unprinted = list(stream_detections(after_a_day / "1.log", state=state))
    assert flowmoth.detect(after_a_day / "1.log", state=state) == unprinted != []


def test_fresh_removes_only_its_own_files(state):
    for name in ("notes.txt", "rollups/mine.parquet"):
        (state / name).write_text("mine")
    State(state, fresh=True).close()
    assert {path.name for path in contents(state)} == {
        "notes.txt",
        "mine.parquet",
        "lock",
        "state.sqlite",
    }


def test_small_segments_are_merged_and_their_files_removed(tmp_path):
    named = ROWS.with_columns(claimed=pl.lit(None, pl.String), proxied=False)
    with State(tmp_path) as state:
        for part in named.iter_slices(30):
            state.store.add({"flows": tables.FLOWS.of(part)})
            state.commit({}, {})
            compact(state.store)
        state.commit({}, {})
    assert len(list(tmp_path.glob("rollups/*"))) < 6
    assert pl.read_parquet(tmp_path / "rollups/*")["connections"].sum() == ROWS.height


def test_a_segment_may_lack_columns_that_were_added_later(state, monkeypatch):
    flows = tables.FLOWS.declared
    sums, key = {**flows.sums, "resets": pl.lit(1)}, {**flows.key, "vlan": pl.lit(1)}
    later = replace(tables.FLOWS, declared=replace(flows, sums=sums, key=key))
    monkeypatch.setitem(tables.ROLLUPS, "flows", later)
    with State(state) as opened:
        rows = next(opened.store.parts().map_sources(dict))["flows"]
    assert rows["connections"].sum() == during(ROWS, 0, DAY).height
    assert set(rows.select("resets", "vlan").rows()) == {(0, None)}


def test_retired_findings_stay_bounded_and_keep_their_totals(monkeypatch):
    monkeypatch.setattr(retired, "MOST_ROWS_BY_HOUR", 20)
    monkeypatch.setattr(retired, "MOST_ROWS", 50)
    judgement, kept = judge(beacon(5), scan(100)), retired.Retired()
    kept.retire(judgement.grouped, judgement.evidence, START + 9 * DAY)
    grouped = judgement.evidence.select(pl.all())
    assert set(kept.rows.filter("thinned")["family"]) == {"port scan"}
    totals = pl.col("connections", "sent").sum(), pl.col("start").min(), pl.col("end").max()
    assert dict(kept.rows["family"].value_counts().rows()) == {"beacon": 6, "port scan": 50}
    assert (
        kept.rows.group_by("id")
        .agg(totals)
        .sort("id")
        .equals(grouped.group_by("id").agg(totals).sort("id"))
    )


def test_a_state_of_format_1_goes_on(tmp_path):
    """It has read `conn.log.gz`: nine days of a beacon, and a port scan that was dismissed."""
    state = shutil.copytree(FORMAT_1 / "state", tmp_path / "s")
    (stored,) = flowmoth.incidents(state)
    assert (stored.id, stored.family, stored.host, stored.peer) == (
        "4b1044950c4c",
        "beacon",
        DESK,
        OUTSIDER,
    )
    assert "our scanner" in run_flowmoth("incidents", "--state", state, "--dismissed").stdout
    more = rows_of(beacon(1, since=9 * DAY, period=1200), scan(9.5 * DAY))
    (tmp_path / "more.log").write_bytes(log_text(more))
    (now,) = flowmoth.detect([FORMAT_1 / "conn.log.gz", tmp_path / "more.log"], state=state)
    assert (now.id, now.start, now.connections) == (stored.id, stored.start, 10 * 72)
