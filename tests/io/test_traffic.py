import gzip

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from flowmoth.core.schema import ReadOptions
from flowmoth.core.tally import Tally
from flowmoth.errors import InputError
from flowmoth.io.discovery import find_sources
from flowmoth.io.ordering.external_sort import by_end
from flowmoth.io.traffic import read_traffic, traffic_sources
from flowmoth.pipeline.inputs import open_inputs
from flowmoth.simulate.network import simulate_connections
from flowmoth.simulate.pcap import write_pcap
from flowmoth.simulate.zeek import write_zeek
from tests.io.logs.samples import DNS_LOG, json_lines, zeek_objects, zeek_tsv
from tests.io.packets.traces import assert_accounted, dialogue, pcap, pcapng


@pytest.fixture(scope="module")
def office():
    return by_end([simulate_connections(hours=0.5, attacks=["port scan", "beacon"], hosts=5)])


def read(paths, tally=None):
    tally = tally or Tally()
    sources = traffic_sources(find_sources(paths, tally), tally)
    return pl.concat(
        events.conn for events in read_traffic(sources, ReadOptions(logs=("conn",)), tally)
    )


def test_files_that_overlap_are_merged_whatever_their_order(office, tmp_path):
    paths = [tmp_path / "conn.log", tmp_path / "conn.json"]
    write_zeek(office.gather_every(2), paths[0], labels=True)
    write_zeek(office.gather_every(2, offset=1), paths[1], format="json", labels=True)
    for given in (paths, paths[::-1]):
        assert_frame_equal(read(given).drop("label"), office.drop("label"), check_exact=True)


def test_captures_and_logs_mix(office, tmp_path):
    udp = office.filter(proto="udp")[:30]
    write_pcap(udp.gather_every(2), tmp_path / "a.pcap")
    write_zeek(udp.gather_every(2, offset=1), tmp_path / "b.log")
    assert read(tmp_path)["id.orig_p"].equals(udp["id.orig_p"])


def test_the_rest_of_a_zeek_folder_is_counted(tmp_path):
    files = {"conn.log": zeek_tsv(), "dns.log": DNS_LOG, "conn-summary.00.log": ">== Total ===\n"}
    for name, text in (files | {"conn.idle.log": zeek_tsv([])}).items():
        (tmp_path / name).write_text(text)
    assert read(tmp_path, tally := Tally()).height == 3
    assert tally.counts["skipped"]["files of other kinds"] == 2
    assert not tally.unreadable


@pytest.mark.parametrize(
    "content",
    [b"\0\1\2", b"no log at all\n", gzip.compress(zeek_tsv().encode())[:30], b'{"a": 1}\n'],
    ids=["binary", "text", "cut short", "other JSON"],
)
def test_one_unreadable_file_is_named_and_the_rest_is_read(tmp_path, content):
    (tmp_path / "conn.1.log").write_bytes(content)
    (tmp_path / "conn.2.log").write_text(zeek_tsv())
    assert read(tmp_path, tally := Tally()).height == 3
    assert [("conn.1.log" in message) for message in tally.unreadable] == [True]


def test_an_archive_cut_short_gives_what_it_has_and_is_named(office, tmp_path):
    write_zeek(office, path := tmp_path / "conn.log")
    path.write_bytes(gzip.compress(path.read_bytes())[:-500])
    assert 0 < read(path, tally := Tally()).height < office.height
    assert "cut short" in tally.unreadable[0]


@pytest.mark.parametrize(
    ("content", "message"), [(DNS_LOG, r"Zeek's dns\.log"), (zeek_tsv([]), "holds no connections")]
)
def test_no_connections_is_an_error(tmp_path, content, message):
    (tmp_path / "log").write_text(content)
    with pytest.raises(InputError, match=message):
        read(tmp_path)


def test_every_public_log_is_accounted_for(public_data):
    folder = public_data / "connections"
    rows = read(folder, tally := Tally())
    lines = [
        line
        for path in folder.rglob("*.gz")
        for line in gzip.decompress(path.read_bytes()).splitlines()
    ]
    not_records = (b"#", b"ts", b"StartTime", b"Summary", b"flows,")
    totals = sum(line == b"Summary" for line in lines)
    assert tally.total("read") == sum(not line.startswith(not_records) for line in lines) - totals
    assert tally.total("read") - tally.total("skipped") == rows.height
    assert not tally.warnings
    assert not tally.unreadable


SESSION = dialogue("S sa A A100 +30 a200 +30 A100 +30 a200 FA fa A")


@pytest.mark.parametrize("formats", [(pcap, pcap, pcap), (pcapng, pcap, pcapng)])
def test_a_connection_that_spans_rotated_captures_is_one(tmp_path, formats):
    (whole := tmp_path / "whole").write_bytes(pcap(SESSION))
    (folder := tmp_path / "ring").mkdir()
    parts = {"dump9": SESSION[:2], "dump10": SESSION[2:5], "dump0": SESSION[5:]}
    for (name, packets), write in zip(parts.items(), formats, strict=True):
        (folder / name).write_bytes(write(packets))
    assert_frame_equal(read(folder, tally := Tally()), read(whole))
    assert tally.counts["made"] == {"connections": 1}


def test_captures_that_overlap_are_metered_apart_and_count_once(tmp_path):
    (tmp_path / "a").write_bytes(pcap(SESSION))
    (tmp_path / "b").write_bytes(pcap([(time + 1, packet) for time, packet in SESSION]))
    assert read(tmp_path, tally := Tally())["orig_pkts"].to_list() == [6]
    assert tally.counts["skipped"] == {"copies of other records": 1}


def test_a_bad_capture_in_a_series_is_named_and_its_neighbours_are_read(tmp_path):
    (tmp_path / "a").write_bytes(pcap(SESSION[:5])[:-3])
    (tmp_path / "b").write_bytes(pcap(SESSION[5:6], link=105))
    (tmp_path / "c").write_bytes(pcap(SESSION[6:]))
    rows = read(tmp_path, tally := Tally())
    assert_accounted(rows, tally)
    assert rows["conn_state"].to_list() == ["SF"]
    assert "a is cut short after packet 4" in tally.warnings[0]
    assert ["b has link type" in message for message in tally.unreadable] == [True]


def test_a_folder_of_json_logs_may_list_its_scripts(tmp_path):
    (tmp_path / "conn.log").write_text(json_lines(zeek_objects()))
    (tmp_path / "loaded_scripts.log").write_text('{"name":"/opt/zeek/base/init-bare.zeek"}\n')
    assert read(tmp_path, tally := Tally()).height == 3
    assert not tally.partial


def test_a_dns_log_alone_has_events_but_no_rows_to_learn_from(tmp_path):
    (tmp_path / "dns.log").write_text(DNS_LOG)
    assert [events.dns.height for events in open_inputs(tmp_path).events()] == [1]
    with pytest.raises(InputError, match=r"dns\.log, which lists no connections: give conn\.log"):
        list(open_inputs(tmp_path).batches())
