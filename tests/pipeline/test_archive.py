"""Archives in pieces equal the whole. tests/test_cluster.py does the same on real workers."""

import gzip
import pickle
import zipfile
from functools import partial

import numpy as np
import polars as pl
import pytest

import flowmoth
from flowmoth.cluster import ClusterError
from flowmoth.core.tally import Tally
from flowmoth.errors import InputError
from flowmoth.features.windows import counter as windows
from flowmoth.io.ordering.external_sort import by_end
from flowmoth.pipeline import archive_plan
from flowmoth.simulate.attacks import ATTACKS
from flowmoth.simulate.network import START, simulate_connections
from flowmoth.simulate.pcap import write_pcap
from flowmoth.simulate.zeek import write_zeek
from tests.io.logs.samples import DNS_LOG


class Elsewhere:
    """Stands for a cluster. `before_pieces` is called between the survey and the pieces."""

    def __init__(self, before_pieces=lambda: None):
        self.tasks, self._before_pieces = [], before_pieces

    def threads(self):
        return 5

    def map(self, function, items):
        if self.tasks:
            self._before_pieces()
        self.tasks.append(list(items))
        for task in self.tasks[-1]:
            travelled, item = pickle.loads(pickle.dumps((function, task)))
            yield pickle.loads(pickle.dumps(travelled(item)))


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(archive_plan, "BATCH_ROWS", 100)


@pytest.fixture(scope="module")
def office():
    return by_end([simulate_connections(0, 6, list(ATTACKS), hosts=4)])


def write_logs(rows, folder, count=8):
    for number, part in enumerate(rows.iter_slices(rows.height // count + 1)):
        write_zeek(part, folder / f"conn.{number}.log", labels=True)


def detected(inputs, cluster=None, **settings):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("flowmoth.workflows.detect.cluster_in_use", lambda: cluster)
        incidents = flowmoth.detect(inputs, n_jobs=1, tally=(tally := Tally()), **settings)
    return incidents, tally.to_dict()


def test_a_mixed_and_damaged_archive(office, tmp_path):
    (folder := tmp_path / "logs").mkdir()
    write_logs(office.gather_every(2), folder)
    second_sensor = office.gather_every(2, offset=1)
    write_zeek(second_sensor[:-50].reverse(), tmp_path / "other.json", format="json")
    with zipfile.ZipFile(folder / "other.zip", "w") as packed:
        packed.write(tmp_path / "other.json", "other.json")
    write_pcap(second_sensor[-50:].filter(proto="udp"), folder / "last.pcap")
    write_zeek(office[:1].with_columns(ts=1e6), folder / "wrong-clock.log")
    (folder / "cut.log.gz").write_bytes(gzip.compress((folder / "conn.3.log").read_bytes())[:-4000])
    (folder / "conn.3.log").unlink()
    (folder / "empty.log").touch()
    (ignore := tmp_path / "ignore.toml").write_text('families = ["flood"]')

    incidents, tally = detected(folder, ignore=ignore)
    assert len(incidents) > 3
    assert tally["unreadable"]
    assert tally["counts"]["hidden"]
    assert detected(folder, cluster := Elsewhere(), ignore=ignore) == (incidents, tally)
    assert len(cluster.tasks[1]) == 5


def test_connections_run_across_rotated_captures(office, tmp_path):
    rows = office[:400]
    write_pcap(rows, whole := tmp_path / "whole.pcap")
    data, at, records = whole.read_bytes(), 24, []
    while at < len(data):
        records.append(
            data[at : (at := at + 16 + int.from_bytes(data[at + 8 : at + 12], "little"))]
        )
    for sensor in ("a",):
        (folder := tmp_path / "captures" / sensor).mkdir(parents=True)
        for number, first in enumerate(range(0, len(records), 1000), 8):
            part = records[first : first + 1000]
            (folder / f"dump{number}").write_bytes(b"".join([data[:24], *part]))
    found = detected(tmp_path / "captures", cluster := Elsewhere())
    assert found == detected(tmp_path / "captures")
    assert found[1]["counts"]["made"]["connections"] == len(flowmoth.read(whole))
    assert [len(group) > 2 for (group,) in cluster.tasks[0]] == [True]


def test_a_baseline_with_its_warning_of_drift(office, tmp_path):
    clean = simulate_connections(1, 1, (), hosts=4, start=START - 86400)
    baseline = flowmoth.train(clean, assume_normal=True, n_jobs=1)
    write_logs(office.with_columns(pl.col("orig_bytes", "duration") * 50), tmp_path)
    incidents, tally = detected(tmp_path, model=baseline)
    assert "unusual" in {incident.family for incident in incidents}
    assert "drifted" in tally["warnings"][0]
    assert detected(tmp_path, Elsewhere(), model=baseline) == (incidents, tally)


def test_a_link_too_busy_for_the_windows(office, tmp_path, monkeypatch):
    monkeypatch.setattr(windows, "WindowFeatures", partial(windows.WindowFeatures, max_rows=600))
    monkeypatch.setattr("flowmoth.incidents.alerts.MAX_LEAD_IN_ROWS", 200)
    monkeypatch.setattr(archive_plan, "OVERLAP_ROWS", 801)
    write_logs(office[-6000:], tmp_path)
    incidents, tally = detected(tmp_path)
    assert incidents
    assert tally["counts"]["evicted"]
    assert detected(tmp_path, Elsewhere()) == (incidents, tally)


def test_a_log_that_grows_is_taken_as_it_was(office, tmp_path):
    def append():
        with (tmp_path / "conn.1.log").open("a") as log:
            log.write((tmp_path / "conn.0.log").read_text())

    write_logs(office[:2000], tmp_path, count=2)
    assert detected(tmp_path) == detected(tmp_path, Elsewhere(append))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:-1000], "sees another file"),
        (lambda text: text.replace("tcp", "udp", 1), "sees another file"),
        (lambda text: text[:-1000] + " " * 1000, "conn.1.log changed while it was read"),
        (lambda text: text[:-1000] + text[-1000:].replace("\n170", "\n160"), "files changed"),
    ],
)
def test_a_log_that_changes_otherwise_is_refused(office, tmp_path, change, message):
    write_logs(office[:2000], tmp_path, count=2)
    log = tmp_path / "conn.1.log"
    with pytest.raises(ClusterError, match=message):
        detected(tmp_path, Elsewhere(lambda: log.write_text(change(log.read_text()))))


def test_an_archive_without_connections_is_refused_alike(tmp_path):
    (tmp_path / "dns.log").write_text(DNS_LOG)
    for cluster in (None, Elsewhere()):
        with pytest.raises(InputError, match="lists no connections: give conn"):
            detected(tmp_path, cluster)


def hourly(hours, rows_a_slot):
    return [
        archive_plan.Timetable(12.0 * hour + np.arange(12), np.full(12, rows_a_slot))
        for hour in range(hours)
    ]


@pytest.mark.parametrize("rows_a_slot", [2_000, 500_000])
def test_a_year_is_parsed_little_more_than_once_in_bounded_pieces(rows_a_slot):
    files = hourly(8760 if rows_a_slot < 10_000 else 200, rows_a_slot)
    pieces, total = list(archive_plan.cut(files, threads=16)), len(files) * 12 * rows_a_slot
    assert sum(piece.own for piece in pieces) == total
    assert max(piece.own for piece in pieces) <= archive_plan.PIECE_ROWS + 100
    assert sum(piece.read for piece in pieces) < 1.5 * total
    parsed = sum(len(piece.files) for piece in pieces) / len(files)
    assert parsed < (1.1 if rows_a_slot < 10_000 else 3)


def test_one_huge_file_is_not_parsed_by_every_thread():
    whole = archive_plan.Timetable.joined(hourly(1000, 10_000))
    pieces = list(archive_plan.cut([whole], threads=200))
    assert sum(piece.own for piece in pieces) == whole.total
    assert 4 <= len(pieces) <= 8


def test_a_stray_time_stamp_does_not_put_its_file_in_every_piece():
    files = hourly(1000, 1000)
    files[-1] = archive_plan.Timetable.joined([files[-1], archive_plan.Timetable.of(np.zeros(1))])
    pieces = list(archive_plan.cut(files, threads=10))
    assert [999 in piece.files for piece in pieces] == [True, *[False] * 8, True]
