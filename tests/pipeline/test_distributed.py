"""An archive in spans equals the whole. tests/test_cluster.py does the same on real workers."""

import gzip
import zipfile
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import flowmoth
from flowmoth.cluster import ClusterError
from flowmoth.core.events import Events, record_times
from flowmoth.core.site_options import SiteOptions
from flowmoth.core.tally import Tally
from flowmoth.errors import InputError
from flowmoth.features.rollups.store import RollupStore
from flowmoth.pipeline.analyzer import Analyzer
from flowmoth.pipeline.distributed import judging, reading, store
from flowmoth.simulate.attacks import ATTACKS
from flowmoth.simulate.network import START, simulate_connections, simulate_events
from flowmoth.simulate.pcap import write_pcap
from flowmoth.simulate.zeek import write_zeek, write_zeek_folder
from flowmoth.workflows.detect import stream_detections
from tests.pipeline.elsewhere import Elsewhere

HOUR = 3600


@pytest.fixture(scope="module")
def office():
    return simulate_events(0, 4, list(ATTACKS), hosts=4)


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(store, "FEWEST_ROWS", 100)


@pytest.fixture
def files_read(monkeypatch):
    names, read = [], reading.read_originals

    def counting(sources, *others):
        names.extend(source.name for source in sources)
        return read(sources, *others)

    monkeypatch.setattr(reading, "read_originals", counting)
    return names


def rotate(events, folder, offset=0, hours=4):
    """Hourly logs, with each record in the hour in which it was complete."""
    for hour in range(hours):
        logs = {
            log: rows.filter(
                np.clip((record_times(rows) - START - offset) // HOUR, 0, hours - 1) == hour
            )
            for log, rows in events.logs()
        }
        write_zeek_folder(Events.of(logs), folder / str(hour))


def with_session(events, begins, ends, named_at):
    """With one more connection, which is named by a record of its own time."""
    uid = pl.lit(f"Csession{begins}")
    common = {"uid": uid, "id.orig_p": pl.lit(begins % 1000 + 1, pl.Int32)}
    conn = events.conn.filter(uid=events.ssl["uid"][0])
    conn = conn.with_columns(ts=START + float(begins), duration=float(ends - begins), **common)
    ssl = events.ssl[:1].with_columns(
        ts=START + float(named_at), server_name=pl.lit("long.example.org"), **common
    )
    return replace(
        events, conn=pl.concat([events.conn, conn]), ssl=pl.concat([events.ssl, ssl]).sort("ts")
    )


def detected(inputs, cluster=None, model=None, **settings):
    tally = Tally()
    found = stream_detections(
        inputs, model, options=SiteOptions(**settings), n_jobs=1, cluster=cluster, tally=tally
    )
    return found.overview(), tally.to_dict(), tally.lacking, tally.showing


def rolled_up(inputs, cluster=None):
    """The rollups and the tally, which show more than incidents do and take less time."""

    def rollups(analyzer):
        held = list(RollupStore.parts(analyzer.store).map_sources(dict))
        tables = {name: pl.concat(part[name] for part in held) for name in held[0]}
        flows = tables["flows"].with_columns(pl.col("calls").list.sort())
        found.extend([flows.sort(pl.exclude("calls")).rows(), tables["lookups"].height])
        raise StopIteration

    found, tally = [], Tally()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Analyzer, "judge", lambda analyzer, *_: rollups(analyzer))
        with pytest.raises(StopIteration):
            stream_detections(inputs, cluster=cluster, tally=tally).overview()
    return *found, tally.to_dict()


@pytest.mark.usefixtures("small_parts")
@pytest.mark.parametrize("shared_folder", [True, False])
def test_a_mixed_and_damaged_archive(office, tmp_path, monkeypatch, files_read, shared_folder):
    rotate(office, folder := tmp_path / "logs")
    other = simulate_connections(1, 0.2, (), hosts=2, start=START + 600)
    write_zeek(other[20:].with_columns(orig_bytes=None), tmp_path / "other.json", format="json")
    with zipfile.ZipFile(folder / "other.zip", "w") as packed:
        packed.write(tmp_path / "other.json", "other.json")
    write_pcap(other[:20], folder / "first.pcap")
    (cut := folder / "2/conn.log").write_bytes(gzip.compress(cut.read_bytes())[:-4000])
    with (folder / "3/dns.log").open("a") as log:
        log.write("cut\tshort\n" * 100)
    (ignore := tmp_path / "ignore.toml").write_text('families = ["flood"]')
    if not shared_folder:
        for module in (store, reading):
            monkeypatch.setattr(module, "can_use", unusable)

    overview, tally, _, showing = here = detected(folder, ignore=ignore)
    assert len(overview.incidents) > 3
    assert all([tally["unreadable"], tally["losses"], tally["counts"]["hidden"], showing])
    assert detected(folder, cluster := Elsewhere(), ignore=ignore) == here
    assert len(cluster.given("read_span")) > 1
    assert len(cluster.given("_on_lane" if shared_folder else "_in_sources")) > 1
    assert len(files_read) == len(set(files_read))


def unusable(folder):
    return False


def test_names_cross_the_cuts_and_nothing_is_read_twice(office, tmp_path, files_read):
    events = with_session(office, 100, 3 * HOUR + 900, named_at=101)
    busy = events.conn.filter(proto="tcp", conn_state="SF")[
        :100
    ].with_columns(  # so that the head of a log tells when it began
        pl.col("uid") + "b", ts=START + 2 * HOUR + pl.int_range(100) / 50, duration=0.0
    )
    events = replace(events, conn=pl.concat([events.conn, busy]))
    rotate(with_session(events, 2 * HOUR - 3, 2 * HOUR - 1, named_at=2 * HOUR + 1), tmp_path)
    flows, *_ = there = rolled_up(tmp_path, cluster := Elsewhere())
    assert there == rolled_up(tmp_path)
    assert sum("long.example.org" in row for row in flows) == 2
    assert len(cluster.given("read_span")) > 2
    assert len(files_read) == len(set(files_read))


def test_names_in_a_log_that_was_rotated_at_other_times(office, tmp_path):
    rotate(replace(office, ssl=office.ssl.clear()), tmp_path)
    write_zeek_folder(Events(ssl=office.ssl), tmp_path / "daily")
    (tmp_path / "daily/conn.log").unlink()
    assert rolled_up(tmp_path, Elsewhere()) == rolled_up(tmp_path)


@pytest.mark.parametrize("offset", [0, 1800])
def test_what_two_sensors_saw_counts_once(office, tmp_path, offset):
    rotate(Events(conn=office.conn), tmp_path / "a")
    seen = office.conn.with_columns(pl.col("ts") + 0.3, pl.col("uid") + "b")
    rotate(Events(conn=seen), tmp_path / "b", offset)
    *_, tally = there = rolled_up(tmp_path, Elsewhere())
    assert tally["counts"]["skipped"]["copies of other records"] > 0.9 * seen.height
    assert there[1:] == rolled_up(tmp_path)[1:]


def test_a_retry_across_a_cut_is_no_reason_to_read_again(office, tmp_path, files_read):
    unanswered = office.conn.filter(conn_state="S0")[:1].with_columns(duration=0.0)
    tries = [
        unanswered.with_columns(ts=START + hour * HOUR + late, uid=pl.lit(f"C{hour}{late}"))
        for hour in (1, 2, 3)
        for late in (-0.5, 0.5)
    ]
    rotate(Events(conn=pl.concat([office.conn, *tries])), tmp_path)
    assert rolled_up(tmp_path, Elsewhere()) == rolled_up(tmp_path)
    assert len(files_read) == 4


def test_connections_run_across_rotated_captures(office, tmp_path):
    write_pcap(office.conn[:200], whole := tmp_path / "whole.pcap")
    data, at, records = whole.read_bytes(), 24, []
    while at < len(data):
        end = at + 16 + int.from_bytes(data[at + 8 : at + 12], "little")
        records.append(data[at : (at := end)])
    (folder := tmp_path / "captures").mkdir()
    for number, first in enumerate(range(0, len(records), 500), 8):
        (folder / f"dump{number}").write_bytes(b"".join([data[:24], *records[first : first + 500]]))
    assert number > 9
    assert rolled_up(folder, Elsewhere())[-1]["counts"] == rolled_up(whole)[-1]["counts"]


def test_a_span_too_large_to_send_back_is_read_here(office, tmp_path, monkeypatch):
    rotate(Events(conn=office.conn), tmp_path)
    monkeypatch.setattr(store, "can_use", unusable)
    monkeypatch.setattr(judging, "MOST_CARRIED_BYTES", 0)
    assert rolled_up(tmp_path, cluster := Elsewhere()) == rolled_up(tmp_path)
    assert not cluster.given("read_span")


def test_a_limit_that_a_worker_passes_makes_the_result_partial(office, tmp_path, monkeypatch):
    sweep = office.conn[:900].with_columns(
        **{"id.orig_h": pl.lit("10.0.0.9"), "id.resp_p": pl.int_range(900, dtype=pl.Int32)}
    )
    write_zeek(sweep, log := tmp_path / "conn.log")
    monkeypatch.setattr(store, "MOST_ROWS", 400)
    _, tally, *_ = detected(log, Elsewhere())
    assert "judged in pieces" in tally["losses"][0]


def test_a_worker_that_joined_without_the_folder_costs_nothing(office, tmp_path, monkeypatch):
    write_zeek(office.conn[:600], log := tmp_path / "conn.log")
    monkeypatch.setattr(store, "FEWEST_ROWS", 10)
    monkeypatch.setattr(store.ClusterStore, "is_shared", True)
    monkeypatch.setattr(store, "can_use", unusable)
    assert detected(log, cluster := Elsewhere()) == detected(log)
    assert cluster.given("_on_lane")


def test_a_baseline_scores_on_the_workers_and_warns_of_drift(office, tmp_path):
    clean = simulate_connections(1, 1, (), hosts=4, start=START - 86400)
    baseline = flowmoth.train(clean, assume_normal=True, false_alarm_rate=0.02, n_jobs=1)
    drifted = office.conn[:3000].with_columns(pl.col("orig_bytes", "duration") * 50)
    write_zeek(drifted, log := tmp_path / "conn.log")
    overview, tally, *_ = here = detected(log, model=baseline)
    assert "unusual" in {incident.family for incident in overview.incidents}
    assert "drifted" in tally["warnings"][0]
    assert detected(log, cluster := Elsewhere(), model=baseline) == here
    assert cluster.given("_model_verdicts")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda log: log.unlink(), "cannot read"),
        (lambda log: log.write_text(log.read_text()[:-1000]), "sees another file"),
        (lambda log: log.write_text(log.read_text().replace("tcp", "udp", 1)), "sees another file"),
    ],
)
def test_a_file_that_workers_do_not_see_is_no_partial_result(office, tmp_path, change, message):
    rotate(Events(conn=office.conn.gather_every(10)), tmp_path)
    with pytest.raises(ClusterError, match=f"{message} .*conn.log: every worker must"):
        detected(tmp_path, Elsewhere(lambda: change(tmp_path / "1/conn.log")))


def test_an_archive_without_connections_is_refused_alike(office, tmp_path):
    write_zeek(office.conn.clear(), tmp_path / "conn.log")
    for cluster in (None, Elsewhere()):
        with pytest.raises(InputError, match="holds no connections"):
            detected(tmp_path, cluster)
    write_zeek_folder(Events(ssl=office.ssl), tmp_path)
    for cluster in (None, Elsewhere()):
        with pytest.raises(InputError, match=r"give conn\.log too"):
            detected(tmp_path, cluster)
