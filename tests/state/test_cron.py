import json

import polars as pl
import pytest

import flowmoth
from flowmoth.core.tally import Tally
from flowmoth.errors import InputError
from flowmoth.state.horizon import KEPT_DAYS
from tests.commands import run_flowmoth
from tests.state.logs import (
    DAY,
    HOUR,
    beacon,
    chatter,
    during,
    log_text,
    rows_of,
    scan,
    settled,
)
from tests.traffic import DESK, START


def daily(rows, folder, day, days=1):
    folder.mkdir(exist_ok=True)
    (folder / f"conn.{day}.log").write_bytes(log_text(during(rows, day * DAY, (day + days) * DAY)))
    return folder


def test_daily_runs_equal_one_run_and_print_only_news(tmp_path):
    rows, news = rows_of(beacon(3), scan(HOUR), chatter(3)), []
    for day in range(3):
        news.append(flowmoth.detect(daily(rows, tmp_path / "logs", day), state=tmp_path / "s"))
    whole = flowmoth.detect(tmp_path / "logs")
    assert {one.family for one in whole} == {"beacon", "port scan"}
    assert settled(flowmoth.incidents(tmp_path / "s")) == whole
    assert ("port scan", "closed") in [(one.family, one.status) for one in news[0]]
    assert [(one.family, one.status) for one in news[2]] == [("beacon", "open")]
    page = tmp_path / "all.html"
    again = run_flowmoth("detect", tmp_path / "logs", "--state", tmp_path / "s", "--report", page)
    assert "No incident is new" in again.stdout
    assert "3 files that were read before" in again.stderr
    assert all(one.id in page.read_text() for one in whole)
    assert settled(flowmoth.detect(tmp_path / "logs", state=tmp_path / "s", fresh=True)) == whole


def test_incidents_outlive_their_pruned_traffic(tmp_path):
    short = beacon(1.5, "10.0.1.51", "203.0.113.77", since=DAY / 2)
    rows = rows_of(beacon(20), short, scan(HOUR), chatter(20))
    for day in range(0, 20, 5):
        flowmoth.detect(daily(rows, tmp_path / "logs", day, 5), state=tmp_path / "s")

    def facts(incidents):
        return {(one.id, one.start, one.end, one.connections, one.host) for one in incidents}

    whole = flowmoth.detect(tmp_path / "logs")
    assert len(whole) == 3
    assert facts(flowmoth.incidents(tmp_path / "s")) == facts(whole)
    assert KEPT_DAYS <= 20 - first_day_held(tmp_path / "s") <= KEPT_DAYS + 1


def first_day_held(state):
    return (pl.read_parquet(state / "rollups/flows-*.parquet")["start"].min() - START) / DAY


@pytest.mark.parametrize("hours", [0.001, 12])
def test_a_clock_that_jumps_a_year_prunes_nothing(tmp_path, hours):
    rows = rows_of(beacon(2), chatter(2), beacon(hours / 24, DESK, "10.0.0.5", 365 * DAY, 1.2))
    flowmoth.detect(daily(rows, tmp_path / "logs", 0, 400), state=tmp_path / "s")
    assert first_day_held(tmp_path / "s") < 0.1
    if hours < 1:
        assert [one.status for one in flowmoth.incidents(tmp_path / "s")] == ["open"]


def test_a_withdrawn_incident_is_reported_once_and_not_listed(tmp_path):
    (log := tmp_path / "conn.log").write_bytes(log_text(rows_of(scan(0))))
    (ignore := tmp_path / "ignore.toml").write_text('families = ["port scan"]')
    (first,) = flowmoth.detect(log, state=tmp_path / "s")
    (second,) = flowmoth.detect(log, state=tmp_path / "s", ignore=ignore)
    assert (second.id, second.withdrawn) == (first.id, True)
    assert flowmoth.incidents(tmp_path / "s") == []


def test_a_second_sensors_copy_counts_once_also_in_a_later_run(tmp_path):
    rows = rows_of(beacon(1))
    (first := tmp_path / "a.log").write_bytes(log_text(rows))
    (second := tmp_path / "b.log").write_bytes(log_text(rows.with_columns(uid="x" + rows["uid"])))
    for log in (first, second):
        flowmoth.detect(log, state=tmp_path / "s")
    assert [one.connections for one in flowmoth.incidents(tmp_path / "s")] == [rows.height]


def test_a_missing_day_is_named_with_its_span(tmp_path):
    rows, tally = rows_of(chatter(3)), Tally()
    for day in (0, 2):
        flowmoth.detect(daily(rows, tmp_path / "logs", day), state=tmp_path / "s", tally=tally)
    (warning,) = tally.warnings
    assert "from 2023-11-15 22:" in warning
    assert "to 2023-11-16 22:" in warning


def test_the_site_file_names_the_state(tmp_path):
    (log := tmp_path / "conn.log").write_bytes(log_text(rows_of(scan(0))))
    (site := tmp_path / "site.toml").write_text('state = "kept"\nfresh = true')
    (found,) = flowmoth.detect(log, site=site)
    printed = run_flowmoth("detect", log, "--site", site, "--format", "json").stdout
    listed = run_flowmoth("incidents", "--site", site, "--format", "json").stdout
    assert json.loads(printed)["id"] == json.loads(listed)["id"] == found.id
    assert (tmp_path / "kept/state.sqlite").exists()


def test_options_that_do_not_fit_are_refused_before_the_state_is_touched(tmp_path):
    (tmp_path / "conn.log").write_bytes(log_text(rows_of(scan(0))))
    with pytest.raises(InputError, match="give --state or --follow"):
        flowmoth.detect(tmp_path, fresh=True)
    with pytest.raises(InputError, match="lies in the input"):
        flowmoth.detect(tmp_path, state=tmp_path / "s")
    flowmoth.detect(tmp_path, state=tmp_path / ".s")
    with pytest.raises(InputError, match="does not exist"):
        flowmoth.detect(tmp_path / "slip", state=tmp_path / ".s", fresh=True)
    assert len(flowmoth.incidents(tmp_path / ".s")) == 1


def test_an_old_incident_does_not_absorb_its_targets_own(tmp_path):
    first, second = "10.0.1.66", "10.0.1.77"
    rounds = [scan(hour * HOUR, first, second) for hour in range(0, 226, 5)]
    rows = rows_of(chatter(9.5), *rounds, scan(8.5 * DAY, second, first))
    for day, days in ((0, 9), (9, 2)):
        flowmoth.detect(daily(rows, tmp_path / "logs", day, days), state=tmp_path / "state")
    scans = [one for one in flowmoth.incidents(tmp_path / "state") if one.family == "port scan"]
    assert {one.sources: one.connections for one in scans} == {(first,): 13_800, (second,): 300}
