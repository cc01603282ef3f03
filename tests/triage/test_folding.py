import numpy as np
import polars as pl
import pytest

from flowmoth.core.events import Events
from flowmoth.core.tally import Tally
from flowmoth.features.rollups.store import RollupStore
from flowmoth.pipeline.analyzer import Analyzer
from flowmoth.pipeline.setup import Setup
from flowmoth.triage import folding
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


def test_folded_incidents_keep_their_totals_and_say_that_counts_are_low(exact, monkeypatch):
    monkeypatch.setattr(folding, "MOST_FINDINGS", 6000)
    judgement = judge(FLOOD, SWEEP, BEACON, tally=(tally := Tally()))
    assert set(exact) == {"flood", "host sweep", "beacon"}
    assert totals(judgement) == exact
    assert judgement.findings.height <= folding.MOST_FINDINGS < 2 * COUNT
    assert not tally.partial
    told = {one.family: one.reasons[0].text for one in judgement.incidents}
    assert ["at least" in told[family] for family in sorted(told)] == [False, True, True]
    assert {one.family for one in judgement.incidents if not one.at_least} == {"beacon"}


def test_too_many_separate_findings_are_a_loss(monkeypatch):
    monkeypatch.setattr(folding, "MOST_FINDINGS", 60)
    beacons = [connections(timer(60, 100), f"10.0.2.{n}", _HOSTS[n * 99]) for n in range(1, 60)]
    assert 0 < len(judge(*beacons, tally=(tally := Tally())).incidents) < len(beacons)
    assert "too many separate findings" in tally.losses[0]


def test_a_huge_source_and_a_huge_target_are_judged_in_pieces(exact):
    with RollupStore(most_rows=2500) as store:
        watch = Analyzer(Setup(), tally := Tally(), store)
        watch.take(Events.concat([FLOOD, SWEEP, BEACON]))
        parts = [*(part["flows"] for part in store.by_source()), *store.by_hour("flows")]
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


def test_the_ignore_list_hides_folded_findings_too(monkeypatch, tmp_path):
    monkeypatch.setattr(folding, "MOST_FINDINGS", 6000)
    (tmp_path / "ignore.toml").write_text('sources = ["10.0.1.9", "198.18.0.0/24"]')
    found = totals(judge(FLOOD, SWEEP, tally=(tally := Tally()), ignore=tmp_path / "ignore.toml"))
    assert {family: one[1] for family, one in found.items()} == {"flood": COUNT - 250}
    assert tally.total("hidden") >= COUNT + 250
