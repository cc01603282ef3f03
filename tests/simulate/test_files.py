import json
import struct

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from flowmoth.core.events import Events
from flowmoth.core.schema import ReadOptions
from flowmoth.core.tally import Tally
from flowmoth.io.packets.reader import read_capture
from flowmoth.io.sources import Source
from flowmoth.io.traffic import read_traffic
from flowmoth.simulate.attacks import ATTACKS
from flowmoth.simulate.network import simulate_connections, simulate_events, simulate_pieces
from flowmoth.simulate.pcap import write_pcap
from flowmoth.simulate.zeek import write_zeek, write_zeek_folder


def comparable(connections):
    rows = connections.drop("uid", "label", "family").with_columns(pl.col("ts").round(6))
    return rows.sort("ts", "id.orig_h", "id.orig_p")


@pytest.mark.parametrize("seed", [0, 1])
def test_the_meter_finds_in_the_capture_what_was_simulated(tmp_path, seed):
    connections, tally = simulate_connections(seed, attacks=ATTACKS), Tally()
    packets = write_pcap(connections, tmp_path / "office.pcap")
    metered = pl.concat(step.conn for step in read_capture(Source(tmp_path / "office.pcap"), tally))
    assert_frame_equal(comparable(metered), comparable(connections), rel_tol=0, abs_tol=2e-6)
    assert tally.counts == {"read": {"packets": packets}}


@pytest.fixture(scope="module")
def story():
    return simulate_events(0, 0.5, ["beacon"], hosts=12, intrusion=True)


def assert_same_names(found, simulated):
    for log in ("dns", "ssl", "http"):
        ours, theirs = (
            getattr(events, log).drop("ts", "uid", "proto") for events in (found, simulated)
        )
        assert theirs.height > 20
        assert_frame_equal(ours, theirs, check_row_order=False)


def test_the_capture_holds_the_simulated_names(tmp_path, story):
    write_pcap(story, tmp_path / "office.pcap")
    metered = Events.concat(list(read_capture(Source(tmp_path / "office.pcap"), Tally())))
    assert_frame_equal(comparable(metered.conn), comparable(story.conn), rel_tol=0, abs_tol=2e-6)
    assert_same_names(metered, story)


@pytest.mark.parametrize("format", ["tsv", "json"])
def test_a_folder_of_logs_holds_the_simulated_names(tmp_path, story, format):
    write_zeek_folder(story, tmp_path, format=format)
    steps = read_traffic(list(map(Source, tmp_path.iterdir())), ReadOptions(), Tally())
    assert_same_names(Events.concat(list(steps)), story)


def test_checksums_are_right_so_that_other_tools_accept_the_packets(tmp_path):
    write_pcap(simulate_events(0, 0.3, (), hosts=3), tmp_path / "office.pcap")
    capture, at, protocols = (tmp_path / "office.pcap").read_bytes(), 24, set()
    while at < len(capture):
        captured, length = struct.unpack_from("<II", capture, at + 8)
        packet = capture[at + 30 : at + 16 + captured].ljust(400, b"\0")
        pseudo_header = packet[12:20] + struct.pack(">HH", packet[9], length - 34)
        covered = packet[20:] if packet[9] == 1 else pseudo_header + packet[20:]
        assert int.from_bytes(packet[:20]) % 0xFFFF == int.from_bytes(covered) % 0xFFFF == 0
        protocols.add(packet[9])
        at += 16 + captured
    assert protocols == {1, 6, 17}


def test_both_log_formats_hold_every_connection_once(tmp_path):
    pieces = list(simulate_pieces(0, 1500, ["beacon"], hosts=4))
    write_zeek(pieces, tmp_path / "conn.log", labels=True)
    write_zeek(pieces, tmp_path / "conn.json", format="json", labels=True)
    lines = (tmp_path / "conn.log").read_text().splitlines()
    names = next(line for line in lines if line.startswith("#fields")).split("\t")[1:]
    rows = [dict(zip(names, line.split("\t"), strict=True)) for line in lines if line[0] != "#"]
    objects = [json.loads(line) for line in (tmp_path / "conn.json").read_text().splitlines()]
    set_names = [[name for name in row if row[name] != "-"] for row in rows]
    assert set_names == [list(one) for one in objects]
    assert sorted(row["uid"] for row in rows) == sorted(pl.concat(pieces)["uid"])
    assert {(row["label"], row["detailed-label"]) for row in rows} == {
        ("Benign", "-"),
        ("Malicious", "beacon"),
    }
