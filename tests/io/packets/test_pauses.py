import struct

import polars as pl
import pytest

import flowmoth
from flowmoth.core.events import Events
from flowmoth.features.rollups.records import roll_up
from flowmoth.features.subjects.rhythm import call_measures, rhythm_measures, unpack_calls
from tests.io.packets.traces import (
    CLIENT,
    CLIENT6,
    SERVER,
    SERVER6,
    START,
    dialogue,
    ip,
    meter_events,
    pcap,
    tcp,
    udp,
)

FILLER = bytes(range(16, 56))


def messages(packets, **options):
    return meter_events(pcap(packets, **options))[0].message


def sizes(packets, **options):
    found = messages(packets, **options)
    return found.select((pl.col("ts") - START).round(), "orig_bytes", "resp_bytes").rows()


def pings(exchanges, every=2.0, types=(1, 8, 0), hosts=(CLIENT, SERVER)):
    protocol, *kinds = types
    return [
        (
            turn * every + side / 100,
            ip(
                protocol,
                struct.pack(">BxxxHH", kinds[side], 7, turn) + load,
                *hosts[:: 1 - 2 * side],
            ),
        )
        for turn, loads in enumerate(exchanges)
        for side, load in enumerate(loads)
    ]


def stamped(turn, filler=FILLER):
    return struct.pack("<qq", START + turn, 999 * turn) + filler


@pytest.mark.parametrize("snap", [40, 1 << 18])
def test_a_message_runs_until_the_originator_sends_after_a_pause(snap):
    script = "S sa A a7 A100 +0.5 A50 a20 +5 a30 +5 A10 a1 +10 A11 FA fa"
    assert sizes(dialogue(script), snap=snap) == [(0, 150, 50), (11, 10, 1), (21, 11, 0)]


def test_a_message_has_its_connections_names_also_if_the_server_was_seen_first():
    events, _ = meter_events(pcap(dialogue("a5 A10 +5 A10", port=443)))
    ends = ["uid", "id.orig_h", "id.orig_p", "id.resp_h", "id.resp_p", "proto"]
    assert events.message.select(ends).rows() == events.conn.select(ends).rows() * 2
    assert events.message.select("id.orig_h", "ping_carries_data").row(0) == (CLIENT, None)


def test_a_connection_of_one_message_has_no_record():
    assert sizes(dialogue("S sa A A100 a500 +9 a500 A FA fa")) == []


@pytest.mark.parametrize("initial", [1000, 2**32 - 50])
def test_keep_alives_and_retransmissions_are_no_messages(initial):
    packets = dialogue("S sa A A100 a5! +60 A10", initial=(initial, 5000))
    again = ip(6, tcp("A", initial + 1, 5001, b"x" * 100))
    keep_alive = ip(6, tcp("A", initial + 100, 5006, b"\0"))
    packets[-1:-1] = [(3, again), (30, keep_alive), (59.9, keep_alive)]
    assert sizes(packets) == [(0, 100, 5), (60, 10, 0)]


def test_a_new_connection_on_the_same_ports_starts_afresh():
    script = "S sa A A1 +2 A2 FA fa +1 S sa A A3 FA fa +1 S sa A A4 +2 A5"
    found = messages(dialogue(script))
    assert found["orig_bytes"].to_list() == [1, 2, 4, 5]
    assert found["uid"].n_unique() == 2


def test_a_heartbeat_is_bounded_each_hour_and_keeps_its_rhythm():
    found = messages([(10.0 * beat, ip(17, udp())) for beat in range(700)])
    assert found.group_by(pl.col("ts") // 3600).len()["len"].to_list() == [33] * 3
    assert set(found["orig_bytes"]) == {5}
    calls = unpack_calls(roll_up(Events(message=found))["messages"].with_columns(subject=0))
    assert rhythm_measures(calls).select("period", "steadiness").row(0) == (10, 1)
    assert call_measures(calls).row(0) == (0, 5, 0, None, 1)


@pytest.mark.parametrize("way", [{}, {"types": (58, 128, 129), "hosts": (CLIENT6, SERVER6)}])
@pytest.mark.parametrize(
    ("exchanges", "expected"),
    [
        ([(stamped(turn),) * 2 for turn in range(3)], [False] * 3),
        ([(b"abcdefghijklmnopqrstuvwabcdefghi",)] * 2, [False] * 2),
        ([(b"", b""), (b"", b"whoami"), (b"", b"")], [False, True, False]),
        ([(b"ready?", b"whoami"), (b"ready?", b"ready?")], [True, False]),
        ([(stamped(0),) * 2, (stamped(1, FILLER[::-1]),) * 2], [False, True]),
        ([(b"root",), (b"/home/root",)], [False, True]),
    ],
)
def test_pings_that_carry_data_are_told_from_filler(exchanges, expected, way):
    assert messages(pings(exchanges, **way))["ping_carries_data"].to_list() == expected


def test_pings_without_a_pause_are_written_only_if_they_carry_data():
    assert sizes(pings([(FILLER, FILLER)] * 9, every=0.2)) == []
    assert sizes(pings([(FILLER, FILLER[::-1])] * 9, every=0.2)) == [(0, 360, 360)]


def test_a_late_reply_is_not_held_against_the_next_requests_time_stamp():
    first, reply, second, other = pings([(stamped(turn),) * 2 for turn in range(2)])
    late = [first, second, (2.005, reply[1]), other]
    assert messages(late)["ping_carries_data"].to_list() == [False, False]


def test_rotated_files_give_the_messages_of_one(tmp_path):
    packets = dialogue("S sa A" + " A10 a20 +1.5" * 9)
    (tmp_path / "parts").mkdir()
    for name, part in {"all": packets, "parts/1": packets[:10], "parts/2": packets[10:]}.items():
        (tmp_path / f"{name}.pcap").write_bytes(pcap(part))
    for name in ("all.pcap", "parts"):
        assert flowmoth.extract(tmp_path / name, tmp_path / f"{name}.csv", log="message") == 9
    assert (tmp_path / "parts.csv").read_text() == (tmp_path / "all.pcap.csv").read_text()
