import polars as pl
import pytest

import flowmoth
from flowmoth.core.events import Events
from flowmoth.core.site import Site
from flowmoth.core.tally import Tally
from flowmoth.detections.library import load_detections
from flowmoth.errors import InputError
from flowmoth.features.windows.counter import WindowFeatures
from flowmoth.pipeline import baseline_sample as held
from flowmoth.pipeline.analyzer import judge_traffic
from flowmoth.pipeline.baseline import calibrate_traffic, fit_budget, train_baseline
from flowmoth.pipeline.setup import Setup
from flowmoth.simulate.network import START, simulate_connections

DAY = 86400


def day(number, attacks=(), hours=3):
    return simulate_connections(1, hours, attacks, hosts=4, start=START + number * DAY)


def batches(connections, size=10**6):
    windows = WindowFeatures(Tally(), max_rows=40_000)
    unlabelled = connections.with_columns(label=pl.lit(None, pl.String))
    return [windows.push(piece) for piece in unlabelled.iter_slices(size)]


def steps(batches):
    return [(Events(conn=batch.context), batch) for batch in batches]


def trained(connections, **options):
    return train_baseline(steps(batches(connections)), Site(), **{"tally": Tally()} | options)


def families(detector, connections, tally=None):
    """Without the detection of uploads, which would name what the baseline is to find."""
    others = [one for one in load_detections() if one.name != "upload"]
    setup = Setup(detections=others, detector=detector)
    found = judge_traffic(connections, setup, tally or Tally()).incidents
    return sorted(incident.family for incident in found)


@pytest.fixture(scope="module")
def baseline():
    return trained(day(0))


def test_another_ordinary_day_is_silent(baseline):
    assert families(baseline, day(1), tally := Tally()) == []
    assert tally.warnings == []


def test_rules_name_what_they_know_and_the_baseline_finds_the_rest(baseline, tmp_path):
    baseline.save(tmp_path / "model")
    (batch,) = batches(day(1, ["upload", "port scan", "host sweep"]))
    (tmp_path / "upload.toml").write_text("enabled = false")
    incidents = flowmoth.detect(batch, tmp_path / "model", detections=tmp_path)
    found = {incident.family: incident for incident in incidents}
    assert sorted(found) == ["host sweep", "port scan", "unusual"]
    story, reason, *_ = found["unusual"].reasons
    assert "MB sent" in story.text
    assert reason.feature == "sent_out"
    assert reason.observed > 100 * reason.normal_high


def test_attacks_hidden_in_the_baseline_do_not_blind_it():
    attacks, tally = ["upload", "port scan"], Tally()
    poisoned = day(0, attacks)
    detector = trained(poisoned, tally=tally)
    assert tally.total("skipped") >= poisoned.filter(pl.col("family") != "normal").height
    assert families(detector, day(1, attacks)) == ["port scan", "unusual"]


def test_a_wider_budget_is_measured_and_kept_to(baseline):
    tally, traffic = Tally(), day(1)
    options = {"incidents_per_day": 80, "false_alarm_rate": None, "tally": tally}
    detector = calibrate_traffic(baseline, steps(batches(traffic)), **options)
    assert detector.provenance["budget"] == {
        "days": pytest.approx(1 / 8, 0.05),
        "extrapolated": False,
    }
    assert tally.warnings == []
    assert 3 <= families(detector, traffic).count("unusual") <= 10


def test_too_little_held_out_time_is_said(baseline):
    detector = fit_budget(baseline, batches(day(1))[0], 2, tally := Tally())
    assert detector.provenance["incidents_per_day"] == 2
    assert "rests on 3 h of traffic, too little" in tally.warnings[0]


def test_a_false_alarm_rate_may_stand_in_for_the_budget():
    detector = trained(day(0), false_alarm_rate=0.05)
    assert "incidents_per_day" not in detector.provenance
    assert 0.02 < detector.verdicts(batches(day(1))[0].features)["alert"].mean() < 0.08


def test_calibration_leaves_out_rows_labelled_as_attacks(baseline):
    labelled = WindowFeatures(Tally()).push(day(1, ["upload"]))
    options = {"incidents_per_day": None, "false_alarm_rate": 1e-4, "tally": Tally()}
    assert "unusual" in families(
        calibrate_traffic(baseline, steps([labelled]), **options), labelled.context
    )


def test_another_network_gets_a_drift_warning(baseline):
    other = day(1).with_columns(pl.col("orig_bytes", "resp_bytes") * 30)
    families(baseline, other, tally := Tally())
    assert "calibrate" in tally.warnings[0]


def test_long_traffic_is_thinned_alike_for_any_chunking(monkeypatch):
    monkeypatch.setattr(held, "_STRETCH_ROWS", 100)
    monkeypatch.setattr(held, "MAX_HELD_VALUES", 4000)
    traffic = day(0, ["port scan"])
    whole, pieces = (
        held.hold_traffic(steps(batches(traffic, size)), ["orig_bytes"], Tally(), Site(), None)[0]
        for size in (10**6, 700)
    )
    assert whole.features.height <= 1100 < whole.rows_read == traffic.height
    assert whole.connections.equals(pieces.connections)
    assert whole.days == pytest.approx(pieces.days)
    assert whole.days < 0.1


def test_a_dropped_feature_is_not_used():
    (batch,) = batches(day(0))
    detector = flowmoth.train(batch, assume_normal=True, drop=["orig_bytes", "failed"])
    assert "orig_bytes" not in detector.spec.names


@pytest.mark.parametrize(("rows", "message"), [(0, "no connections"), (20, "needs 50 ordinary")])
def test_too_little_traffic_is_refused(rows, message):
    with pytest.raises(InputError, match=message):
        trained(day(0)[:rows])


@pytest.mark.parametrize("lacking", [(), ("service", "duration")])
def test_features_that_a_source_cannot_supply_are_named(baseline, lacking):
    connections = day(1, ["port scan"], hours=1)
    connections = connections.with_columns(
        pl.lit(None, connections[name].dtype).alias(name) for name in lacking
    )
    families(baseline, connections, tally := Tally())
    said = [warning for warning in tally.warnings if "cannot supply" in warning]
    assert len(said) == bool(lacking)
    assert all(name in said[0] for name in lacking)
