from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import flowmoth
from benchmarks import baselines as trials
from benchmarks.baselines import CHANGES, UPLOAD, incidents, planted, unusual
from flowmoth.core.events import Events
from flowmoth.core.site import Site
from flowmoth.core.tally import Tally
from flowmoth.detections.library import load_detections
from flowmoth.errors import InputError
from flowmoth.features.rollups.store import RollupStore
from flowmoth.pipeline.analyzer import Analyzer
from flowmoth.pipeline.live import LiveRun
from flowmoth.pipeline.setup import Setup
from flowmoth.simulate.network import START, simulate_events
from flowmoth.state.folder import State

HOUR, DAY = 3600, 86400
DESK, BACKUPS, STRANGER = "10.0.9.5", ("10.0.9.6", "10.0.9.7"), "10.0.9.8"
BROWSING = trials.Change(443, 12, 3000, 80_000, "13.107.136.10")
HOME = Site()


def day(number, hours=8, attacks=()):
    """An office, with one more desk, and two servers that upload in every hour."""
    start = START + number * DAY
    events = simulate_events(1, hours, attacks, hosts=2, start=start)
    hourly = start + HOUR * np.arange(hours)
    for host, change in ((DESK, BROWSING), *((server, UPLOAD) for server in BACKUPS)):
        events = planted(events, change, host, *hourly)[0]
    return events


def by_hours(events, detector, site=HOME):
    """The incidents, with no connection judged on its own, and no detection of uploads."""
    deaf = replace(detector, calibration=replace(detector.calibration, threshold=1e9))
    others = tuple(one for one in load_detections() if one.name != "upload")
    setup = Setup(site=site, detections=others, detector=deaf)
    return unusual(trials.judge_all([events], setup, Tally()).incidents)


@pytest.fixture(scope="module")
def baseline():
    return trials.trained(day(0), HOME)


@pytest.fixture(scope="module")
def tomorrow():
    return day(1, hours=2)


def test_what_is_usual_for_others_is_found_in_a_host_that_never_did_it(baseline, tomorrow):
    assert unusual(incidents(tomorrow, HOME, baseline)) == []
    (found,) = unusual(incidents(planted(tomorrow, UPLOAD, DESK, START + DAY)[0], HOME, baseline))
    assert (found.host, found.targets) == (DESK, (trials.CLOUD,))
    assert (found.raised_by, found.connections) == (("host baseline",), UPLOAD.count)
    reason = found.reasons[1]
    assert reason.text.startswith("data sent out of the network in an hour: ")
    assert "this host's most in 8 active hours was" in reason.text
    assert reason.observed > 1e8 > 1e5 > reason.normal_high


@pytest.mark.parametrize(
    ("change", "measure"),
    [
        (CHANGES["300 MB to a neighbour"], "sent_home"),
        (CHANGES["1 GB from a neighbour"], "fetched_home"),
        (CHANGES["SSH to 4 neighbours"]._replace(count=6, neighbours=6), "login_targets"),
    ],
)
def test_a_finding_rests_on_the_rows_that_changed(baseline, tomorrow, change, measure):
    events, targets = planted(tomorrow, change, DESK, START + DAY)
    (found,) = by_hours(events, baseline)
    assert set(found.targets) == targets
    assert found.reasons[1].feature == measure


def test_a_new_host_is_judged_by_its_peers(baseline, tomorrow):
    assert by_hours(planted(tomorrow, UPLOAD, STRANGER)[0], baseline) == []
    (found,) = by_hours(planted(tomorrow, UPLOAD._replace(sent=2e9), STRANGER)[0], baseline)
    assert found.host == STRANGER
    assert "no past of this host; no other host had over" in found.reasons[1].text


def test_an_hour_that_is_cut_short_is_usual(baseline, tomorrow):
    cut = tomorrow.conn.filter(pl.col("ts").is_between(START + DAY + 3500, START + DAY + 3700))
    assert cut.height
    assert by_hours(Events(conn=cut), baseline) == []


def test_a_long_connection_counts_with_an_hours_share(baseline, tomorrow):
    events, targets = planted(tomorrow, UPLOAD._replace(count=1, sent=60e6), DESK)
    assert by_hours(events, baseline)
    slow = pl.when(pl.col("id.orig_h") == DESK, pl.col("id.resp_h").is_in(targets)).then(DAY)
    conn = events.conn.with_columns(duration=slow.otherwise("duration"))
    assert by_hours(replace(events, conn=conn), baseline) == []


def test_what_a_detection_names_raises_no_second_incident(baseline):
    found = incidents(day(1, 2, ["port scan", "upload"]), HOME, baseline)
    assert sorted(one.family for one in found) == ["port scan", "upload"]


def test_the_judgement_is_the_same_in_parts(baseline, tomorrow):
    events = planted(tomorrow, UPLOAD, DESK)[0]
    with RollupStore(most_rows=150) as store:
        watch = Analyzer(Setup(detector=baseline), Tally(), store)
        watch.take(replace(events, conn=events.conn.clear()))
        watch.take(Events(conn=events.conn))
        assert not store.parts().in_memory
        found = [one for one in watch.judge().incidents if one.family == "unusual"]
    (whole,) = unusual(incidents(events, HOME, baseline))
    assert [(one.id, one.reasons) for one in found] == [(whole.id, whole.reasons)]


def test_live_input_opens_the_incident_once_and_withdraws_nothing(baseline, tomorrow):
    connections = planted(tomorrow, UPLOAD, DESK)[0].conn
    steps = [Events(conn=rows) for rows in connections.iter_slices(connections.height // 3 + 1)]
    said = unusual(LiveRun(State(None), Setup(detector=baseline), Tally()).read(steps))
    (whole,) = unusual(incidents(Events(conn=connections), HOME, baseline))
    assert [(one.id, one.status) for one in said] == [(whole.id, "open"), (whole.id, "closed")]
    assert said[-1].reasons == whole.reasons


def test_an_upload_hidden_in_the_baseline_is_not_learned(tomorrow):
    poisoned = trials.trained(planted(day(0), UPLOAD, DESK)[0], HOME)
    assert by_hours(planted(tomorrow, UPLOAD, DESK)[0], poisoned)[0].host == DESK


def test_look_ups_count_only_if_the_baseline_saw_some(baseline, tomorrow):
    names = [f"host{number}.microsoft.com" for number in range(20_000)]
    asked = tomorrow.dns[[0] * len(names)].with_columns(
        pl.lit(DESK).alias("id.orig_h"), query=pl.Series(names)
    )
    events = replace(tomorrow, dns=pl.concat([tomorrow.dns, asked]))
    keen = replace(baseline, hours=replace(baseline.hours, threshold=1.2))
    setup = Setup(detections=(), detector=keen)
    (found,) = unusual(trials.judge_all([events], setup, Tally()).incidents)
    assert (found.host, found.reasons[1].feature) == (DESK, "names")
    assert "names" not in flowmoth.train(tomorrow.conn, assume_normal=True).hours.scales


def test_calibration_sets_the_threshold_of_the_hours(baseline):
    busier = day(1)
    for host in range(20, 26):
        busier = planted(busier, CHANGES["300 MB to a neighbour"], f"10.0.9.{host}")[0]
    assert len(by_hours(busier, baseline)) == 6
    calibrated = flowmoth.calibrate(busier.conn, baseline)
    assert by_hours(busier, calibrated) == []
    assert calibrated.hours.hosts.equals(baseline.hours.hosts)


def test_the_home_that_training_was_given_is_kept(tomorrow):
    def moved(events):
        return events.conn.with_columns(
            pl.col("id.orig_h", "id.resp_h").str.replace(r"^10\.0", "131.9")
        )

    detector = flowmoth.train(moved(day(0, 4)), assume_normal=True, home="131.9.0.0/16")
    changed = moved(planted(tomorrow, CHANGES["1 GB from a neighbour"], DESK)[0])
    (found,) = by_hours(Events(conn=changed), detector)
    assert (found.host, found.reasons[1].feature) == ("131.9.9.5", "fetched_home")
    with pytest.raises(InputError, match="--home applies only"):
        flowmoth.train(changed, home="131.9.0.0/16")


def test_traffic_with_no_home_host_gives_a_baseline_without_hours(tomorrow):
    assert flowmoth.train(tomorrow.conn, assume_normal=True, home="131.9.0.0/16").hours is None


def test_the_public_office_day(public_data):
    first, second = trials.halves(public_data / "zeek/benign/m57-day18")
    detector = trials.trained(first, HOME)
    assert unusual(incidents(second, HOME, detector)) == []
    assert trials.finds(detector, HOME, *planted(second, UPLOAD, trials.busiest_host(second)))
