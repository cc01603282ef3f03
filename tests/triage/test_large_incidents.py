import tempfile

import numpy as np
import polars as pl
import pytest

from flowmoth.core.events import Events
from flowmoth.core.site_options import SiteOptions
from flowmoth.core.tally import Tally
from flowmoth.features.rollups.store import RollupStore
from flowmoth.pipeline.analyzer import Analyzer
from flowmoth.pipeline.setup import Setup
from tests.traffic import DESK, REFUSED, SERVER, connections, judge, timer

COUNT = 6000
_HOSTS = [f"198.18.{n // 250}.{n % 250 + 1}" for n in range(COUNT)]
_TIMES = np.linspace(0, 20, COUNT)
FLOOD = connections(_TIMES, _HOSTS, SERVER, 80, **REFUSED)
SWEEP = connections(_TIMES * 400, "10.0.1.9", _HOSTS, 445, **REFUSED)
BEACON = connections(timer(60, 120), DESK)


def totals(judgement):
    return {
        one.family: (one.id, one.connections, one.start, one.end, one.score, one.detail.hours)
        for one in judgement.incidents
    }


@pytest.fixture(scope="module")
def exact():
    return totals(judge(FLOOD, SWEEP, BEACON))


def test_thousands_of_addresses_are_a_few_findings_with_exact_counts():
    judgement = judge(FLOOD, SWEEP, BEACON)
    flood, sweep = (
        next(one for one in judgement.incidents if one.family == family)
        for family in ("flood", "host sweep")
    )
    assert (flood.source_count, sweep.target_count) == (COUNT, COUNT)
    assert judgement.findings.rows.height < 100
    assert judgement.evidence.select("connections")["connections"].sum() == 2 * COUNT + 120


def test_evidence_on_disk_goes_with_its_judgement(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with RollupStore(most_rows=2500) as store:
        analyzer = Analyzer(Setup(), Tally(), store)
        analyzer.take(SWEEP)
        judgement = analyzer.judge()
    assert any(tmp_path.iterdir())
    assert judgement.incidents[0].connections == COUNT
    del judgement
    assert not any(tmp_path.iterdir())


def test_a_huge_source_and_a_huge_target_are_judged_in_pieces(exact):
    with RollupStore(most_rows=2500) as store:
        watch = Analyzer(Setup(), tally := Tally(), store)
        watch.take(Events.concat([FLOOD, SWEEP, BEACON]))
        cut = store.parts()
        parts = [part["flows"] for part in (*cut.map_sources(dict), *cut.map_hours(iter))]
        found = totals(watch.judge())
    assert max(map(len, parts)) <= 2500
    assert pl.concat(parts)["connections"].sum() == 2 * (2 * COUNT + 120)
    assert {family: one[:4] for family, one in found.items()} == {
        family: one[:4] for family, one in exact.items()
    }
    assert ["a target has over" in loss for loss in tally.losses] == [True]


def test_a_scanners_quiet_channels_stay_whole_and_a_busy_source_is_a_loss():
    def judged(*steps):
        with RollupStore(most_rows=2500) as store:
            watch = Analyzer(Setup(), tally := Tally(), store)
            watch.take(Events.concat(steps))
            return watch.judge().incidents, tally.losses

    live = connections(timer(3500, 30, 0.1), "10.0.1.9", "45.9.8.7")
    dead = connections(timer(900, 90), "10.0.1.9", "45.9.8.99", 4444, **REFUSED)
    found, losses = judged(SWEEP, live, dead)
    assert not losses
    assert sum(one.connections for one in found if one.family == "beacon") == 120
    answered = connections(_TIMES * 400, "10.0.1.9", _HOSTS, 445)
    assert "a source has over" in judged(answered)[1][0]


def test_the_ignore_list_hides_part_of_a_crowd(tmp_path):
    (tmp_path / "ignore.toml").write_text('sources = ["10.0.1.9", "198.18.0.0/24"]')
    found = totals(judge(FLOOD, SWEEP, tally=(tally := Tally()), ignore=tmp_path / "ignore.toml"))
    assert {family: one[1] for family, one in found.items()} == {"flood": COUNT - 250}
    assert tally.total("hidden") >= COUNT + 250


def test_the_ignore_list_applies_to_a_flood_that_is_judged_in_pieces(tmp_path):
    (path := tmp_path / "ignore.toml").write_text('sources = ["198.18.0.0/24"]')
    with RollupStore(most_rows=1500) as store:
        analyzer = Analyzer(Setup.load(Tally(), SiteOptions(ignore=path)), Tally(), store)
        analyzer.take(FLOOD)
        assert [one.connections for one in analyzer.judge().incidents] == [COUNT - 250]


def test_a_flood_is_found_while_its_connection_is_still_open():
    stream = {"orig_pkts": 10**6, "resp_pkts": 0, "orig_bytes": 10**8, "resp_bytes": 0}
    report = connections([0], port=9999, proto="udp", conn_state="S0", duration=600.0, **stream)
    assert "flood" in [one.family for one in judge(Events(open_conn=report.conn)).incidents]
