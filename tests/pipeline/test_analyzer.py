import json
from itertools import pairwise

import numpy as np
import polars as pl
import pytest

import flowmoth
from benchmarks import incidents as public
from flowmoth.core.events import Events
from flowmoth.core.schema import NORMAL
from flowmoth.core.tally import Tally
from flowmoth.errors import InputError
from flowmoth.features.rollups.store import RollupStore
from flowmoth.pipeline import analyzer, judging
from flowmoth.pipeline.incident_metrics import incident_metrics
from flowmoth.pipeline.inputs import open_inputs
from flowmoth.pipeline.setup import Setup
from flowmoth.simulate.network import simulate_connections
from flowmoth.simulate.pcap import write_pcap
from flowmoth.simulate.zeek import write_zeek
from flowmoth.triage import summary
from tests.commands import run_flowmoth
from tests.traffic import lookups

NAMED = ("port scan", "slow host sweep", "distributed flood", "password guessing", "beacon")


@pytest.fixture(scope="module")
def office():
    return simulate_connections(3, 4, NAMED, hosts=5)


@pytest.fixture(scope="module")
def found(office):
    return flowmoth.detect(office)


def test_each_attack_is_one_incident_with_all_its_connections(office, found):
    assert [one.score for one in found] == sorted((one.score for one in found), reverse=True)
    assert len(found) == len(NAMED)
    for incident in found:
        attack = office.filter(family=incident.family)
        assert incident.sources[0] in attack["id.orig_h"]
        assert incident.start == pytest.approx(attack["ts"].min(), abs=60)
        assert incident.connections == pytest.approx(attack.height, rel=0.05)
        assert incident.uids[0] in attack["uid"]
        assert any(reason.rule and reason.rule in reason.text for reason in incident.reasons)


@pytest.mark.parametrize("most_rows", [800, 10**6])
def test_any_cut_and_order_gives_the_same_result_in_memory_or_on_disk(office, most_rows):
    names = lookups(
        np.arange(50) + office["ts"].min() - 1.7e9, [f"{n:040x}.t.example" for n in range(50)]
    )
    whole = analyzer.judge_all([Events(conn=office, dns=names.dns)], Setup(), Tally()).overview()
    rows = office.sample(fraction=1, shuffle=True, seed=0)
    with RollupStore(most_rows=most_rows) as store:
        parts = analyzer.Analyzer(Setup(), Tally(), store)
        for begin, end in pairwise([0, 1, 900, 5000, 5001, rows.height]):
            parts.take(Events(conn=rows[begin:end]))
        parts.take(names)
        assert store.parts().in_memory == (most_rows > 800)
        assert parts.judge().overview() == whole


@pytest.mark.parametrize(
    "lacking",
    [
        ("uid", "service", "orig_pkts", "resp_pkts"),
        ("conn_state", "service"),
        ("orig_bytes", "resp_bytes", "duration", "service"),
    ],
)
def test_sources_that_lack_fields_still_show_the_attacks(office, lacking):
    families = {incident.family for incident in flowmoth.detect(office.drop(lacking))}
    assert families >= {"port scan", "host sweep", "flood", "password guessing", "beacon"}


def test_only_the_lowest_ranks_are_lost_to_the_limit_and_that_is_said(office, found, monkeypatch):
    for module in (summary, judging):
        monkeypatch.setattr(module, "MAX_INCIDENTS", 2)
    assert flowmoth.detect(office, tally=(tally := Tally())) == found[:2]
    assert (tally.total("evicted"), tally.partial) == (3, True)


def test_incident_metrics_follow_the_labels(office):
    family = pl.col("family").replace({"beacon": NORMAL, "flood": None})
    label = pl.when(family.is_not_null()).then("label")
    relabelled = office.with_columns(family=family, label=label)
    figures = incident_metrics(open_inputs(relabelled).events_with_batches())
    assert (figures["attackers"], figures["attackers_found"]) == (3, 3)
    assert (figures["incidents"], figures["false_incidents"], figures["unlabelled_incidents"]) == (
        5,
        1,
        1,
    )
    assert figures["false_incidents_per_day"] == pytest.approx(6, rel=0.05)


def test_a_labelled_model_works_beside_the_detections():
    keep = ("triple_calls", "triple_regularity", "triple_same_size", "orig_bytes")
    training = flowmoth.read(simulate_connections(1, 1, ["beacon"], hosts=3))
    model = flowmoth.train(
        training, scorer="trees", drop=[n for n in training.spec.names if n not in keep]
    )
    found = flowmoth.detect(simulate_connections(1, 1, ["beacon", "port scan"], hosts=3), model)
    raisers = {one.family: one.raised_by for one in reversed(found)}
    assert (raisers["beacon"], raisers["port scan"]) == (("beacon", "model"), ("port-scan",))


def test_a_beacons_period_is_not_cited_as_too_large():
    found = flowmoth.detect(simulate_connections(1, 1, ["beacon"], hosts=3))
    cited = [reason.feature for one in found if one.family == "beacon" for reason in one.reasons]
    assert any(cited)
    assert "period" not in cited


def test_a_hosts_small_incident_has_the_models_reasons_beside_its_large_one(demo):
    found = flowmoth.detect(demo[0] / "sample/tuesday.log", demo[0] / "sample/office.model")
    learned = [one for one in found if one.raised_by == ("model",)]
    assert len(learned) > 5
    assert all(any(reason.feature for reason in one.reasons) for one in learned)


@pytest.fixture(scope="module")
def log(office, tmp_path_factory):
    write_zeek(office, path := tmp_path_factory.mktemp("site") / "conn.log")
    return path


def test_a_site_file_holds_the_options_and_the_command_line_replaces_them(log, found):
    log.with_name("quiet.toml").write_text('families = ["beacon"]')
    (site := log.with_name("site.toml")).write_text(
        'ignore = "quiet.toml"\nformat = "json"\nhome = ["192.168.0.0/24"]'
    )

    def detected(*more):
        return [
            json.loads(line)
            for line in run_flowmoth("detect", log, "--site", site, *more).stdout.splitlines()
        ]

    assert {one["direction"] for one in detected()} == {"external"}
    at_home = detected("--home", "10.0.0.0/8")
    assert [one["id"] for one in at_home] == [one.id for one in found if one.family != "beacon"]
    assert [one.to_dict() for one in flowmoth.detect(log, site=site, home="10.0.0.0/8")] == at_home


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("feeds = []", "did you mean 'feed'"),
        ("home = 5", "takes text"),
        ("version = 2", "newer"),
        ("[", "TOML"),
    ],
)
def test_a_mistake_in_a_site_file_is_named(log, tmp_path, text, message):
    (tmp_path / "site.toml").write_text(text)
    with pytest.raises(InputError, match=rf"site\.toml: .*{message}"):
        flowmoth.detect(log, site=tmp_path / "site.toml")
    assert message in run_flowmoth("hunt", log, "--site", tmp_path / "site.toml", status=2).stderr


def test_hunt_lists_one_kind_and_names_a_wrong_one(log, found):
    lines = run_flowmoth("hunt", log, "--kind", "Port-Scan", "--format", "json").stdout.splitlines()
    (lead,) = map(json.loads, lines)
    assert {"kind", "host", "peer", "names", "score", "reasons", "sub_scores"} <= set(lead)
    assert lead["incident"] == next(one.id for one in found if one.family == "port scan")
    assert "choose from" in run_flowmoth("hunt", log, "--kind", "scan", status=2).stderr


def test_names_without_their_connections_are_an_error(public_data):
    names = next((public_data / "zeek/attacked").glob("*/ssl*"))
    with pytest.raises(InputError, match=r"give conn\.log too"):
        flowmoth.detect(names)


def test_an_incident_can_be_extracted_whole(log, found, tmp_path):
    for incident in found[:3]:
        assert (
            flowmoth.extract(log, tmp_path / "rows.csv", incident=incident.id)
            == incident.connections
        )
        assert set(incident.uids) <= set(pl.read_csv(tmp_path / "rows.csv")["uid"])
    with pytest.raises(InputError, match="no incident 'abc'"):
        flowmoth.extract(log, tmp_path / "rows.csv", incident="abc")
    flowmoth.extract(log, tmp_path / "channels.parquet", log="channels")
    channels = pl.read_parquet(tmp_path / "channels.parquet")
    beacon = next(one for one in found if one.family == "beacon")
    own = channels.filter(host=beacon.host, peer=beacon.peer)
    assert own["connections"].sum() == beacon.connections


def test_an_incidents_packets_give_the_same_incident(tmp_path):
    write_pcap(
        simulate_connections(0, 0.2, ["port scan"], hosts=2), capture := tmp_path / "all.pcap"
    )
    (incident,) = flowmoth.detect(capture)
    run_flowmoth("extract", capture, "--incident", incident.id, "-o", tmp_path / "scan.pcap")
    assert len(flowmoth.read(tmp_path / "scan.pcap")) == incident.connections
    assert flowmoth.detect(tmp_path / "scan.pcap")[0].id == incident.id


@pytest.mark.parametrize(
    "answer", public.ANSWERS, ids=lambda answer: f"{answer.name}: {answer.family}"
)
def test_public_attackers_are_in_the_top_three(public_data, answer):
    assert public.rank_of(flowmoth.detect(public_data / answer.path), answer) in (1, 2, 3)


def test_public_ordinary_traffic_blames_at_most_one_home_host(public_data):
    paths = [path for pattern in public.ORDINARY for path in public_data.glob(pattern)]
    assert len(paths) > 30
    blamed = [
        (path.name, one.family) for path in paths for one in public.blaming(flowmoth.detect(path))
    ]
    assert len(blamed) <= 1, blamed
