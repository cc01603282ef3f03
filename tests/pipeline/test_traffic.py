from itertools import pairwise

import numpy as np
import polars as pl
import pytest

from benchmarks import incidents as public
from flowmoth.core.events import END_TIME
from flowmoth.core.schema import NORMAL
from flowmoth.core.tally import Tally
from flowmoth.features.windows.counter import WindowFeatures
from flowmoth.incidents import alerts
from flowmoth.pipeline import traffic
from flowmoth.pipeline.alerts import OVERLAP_SECONDS
from flowmoth.pipeline.traffic import find_alerts, find_incidents, group_alerts, incident_metrics
from flowmoth.simulate.attacks import ATTACKS
from flowmoth.simulate.network import START, simulate_connections

NAMED = ("port scan", "slow host sweep", "distributed flood", "password guessing", "beacon")


@pytest.fixture(scope="module")
def office():
    return simulate_connections(3, 4, NAMED, hosts=5)


@pytest.fixture(scope="module")
def found(office):
    return incidents(office)


def batches(connections, cuts=()):
    windows = WindowFeatures(Tally(), max_rows=40_000)
    return [windows.push(connections[a:b]) for a, b in pairwise([0, *cuts, connections.height])]


def incidents(connections, cuts=(), **options):
    return list(find_incidents(batches(connections, cuts), **{"tally": Tally()} | options))


def test_each_attack_is_one_incident_from_its_first_connection_on(office, found):
    assert [i.score for i in found] == sorted((i.score for i in found), reverse=True)
    assert len(found) == len(NAMED)
    for incident in found:
        attack = office.filter(family=incident.family)
        assert incident.sources[0] in attack["id.orig_h"]
        assert incident.start == pytest.approx(attack["ts"].min(), abs=60)
        assert incident.connections == pytest.approx(attack.height, rel=0.02)
        assert incident.uids[0] in attack["uid"]
        story, rule, measured, *_ = incident.reasons
        assert " in " in story.text
        assert rule.rule in rule.text
        assert measured.observed > measured.normal_high


def test_an_office_without_attacks_is_silent():
    assert "upload" in ATTACKS
    assert incidents(simulate_connections(4, 3, ["upload"])) == []


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_any_chunking_gives_the_same_incidents(office, found, n_jobs):
    cuts = np.sort(np.random.default_rng(n_jobs).integers(0, office.height, 12)).tolist()
    assert incidents(office, cuts, n_jobs=n_jobs) == found


def test_a_full_lead_in_buffer_does_not_depend_on_chunking(office, monkeypatch):
    monkeypatch.setattr(alerts, "MAX_LEAD_IN_ROWS", 50)
    short = incidents(office)
    assert incidents(office, range(500, office.height, 1500)) == short
    flood = next(incident for incident in short if incident.family == "flood")
    assert flood.connections < office.filter(family="flood").height - 50


def test_live_incidents_open_before_they_close(office, found):
    live = incidents(office, range(2000, office.height, 2000), live=True)
    for incident in found:
        opened, closed = (one for one in live if one.id == incident.id)
        assert (opened.status, closed) == ("open", incident)


def test_time_can_be_cut_into_overlapping_parts(office, found):
    def part(begin, end):
        rows = office.filter(END_TIME.is_between(begin - OVERLAP_SECONDS, end, "left"))
        for frame, _ in find_alerts(batches(rows), None, tally=Tally()):
            yield frame.filter(pl.col("time") >= begin), None

    edges = START + 3600 * np.array([0, 2.2, 3, 9])
    pieces = (timed for span in pairwise(edges) for timed in part(*span))
    assert list(group_alerts(pieces, None, tally=Tally())) == found


@pytest.mark.parametrize(
    "lacking",
    [
        ("uid", "service", "orig_pkts", "resp_pkts"),
        ("conn_state", "service"),
        ("orig_bytes", "resp_bytes", "duration", "service"),
    ],
)
def test_sources_that_lack_fields_still_show_the_attacks(office, lacking):
    partial = office.with_columns(pl.lit(None, office.schema[n]).alias(n) for n in lacking)
    families = {incident.family for incident in incidents(partial.sort(END_TIME))}
    assert families >= {"port scan", "host sweep", "flood", "password guessing", "beacon"}


def test_the_ignore_list_hides_an_incident_and_the_tally_says_so(office, found, tmp_path):
    (path := tmp_path / "ignore.toml").write_text('families = ["beacon"]')
    left = incidents(office, ignore=path, tally=(tally := Tally()))
    assert left == [incident for incident in found if incident.family != "beacon"]
    assert tally.total("hidden") == office.filter(family="beacon").height


def test_only_the_lowest_ranks_are_lost_to_the_limit(office, found, monkeypatch):
    monkeypatch.setattr(traffic, "MAX_RANKED_INCIDENTS", 2)
    assert incidents(office, tally=(tally := Tally())) == found[:2]
    assert tally.total("evicted") == 3


def test_incident_metrics_follow_the_labels(office):
    family = pl.col("family").replace({"beacon": NORMAL, "flood": None})
    unseen = pl.when(pl.col("id.resp_p") == 123).then(pl.lit("malware"))
    relabelled = office.with_columns(family=pl.coalesce(unseen, family))
    figures = incident_metrics(batches(relabelled, [3000]), None)
    attackers = relabelled.filter(pl.col("family") != NORMAL)["id.orig_h"].n_unique()
    assert (figures["attackers"], figures["attackers_found"]) == (attackers, 3)
    assert attackers > 3
    assert (figures["incidents"], figures["false_incidents"]) == (5, 1)
    assert figures["unlabelled_incidents"] == 1
    assert figures["false_incidents_per_day"] == pytest.approx(6, rel=0.05)


@pytest.mark.parametrize(("name", "source", "family"), public.ATTACKS)
def test_public_attackers_are_in_the_top_three(public_data, name, source, family):
    found = public.incidents_in(public_data / name)
    assert public.rank_of(found, source, family) in (1, 2, 3)
    assert len(found) == 1 or "synscan" not in name


def test_public_ordinary_traffic_is_silent(public_data):
    paths = [*public_data.glob(public.ORDINARY_LOGS), *public_data.glob(public.ORDINARY_CAPTURES)]
    assert len(paths) > 20
    assert [path.name for path in paths if public.incidents_in(path)] == []
