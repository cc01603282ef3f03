import struct

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from flowmoth.core.tally import Tally
from flowmoth.io.packets.meter import Meter
from flowmoth.io.packets.pcap import PcapWalker
from tests.io.packets import traces
from tests.io.packets.traces import START, dialogue, fragments, ip, meter, pcap, pcapng, tcp, udp

SESSION = dialogue("S sa A A10 a20 FA fa A")
DATAGRAM = ip(17, udp())
YEAR = 365 * 86_400


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("magic", [0xA1B2C3D4, 0xA1B23C4D, 0xA1B2CD34, None])
def test_every_file_format_gives_the_same_record(order, magic):
    packets = [(time + 0.25, packet) for time, packet in SESSION]
    capture = pcap(packets, order=order, magic=magic) if magic else pcapng(packets, order=order)
    connections, _ = meter(capture)
    assert connections["ts", "duration", "resp_bytes"].rows() == [(START + 0.25, 0.06, 20)]


@pytest.mark.parametrize("order", "<>")
def test_pcapng_interfaces_have_their_own_link_and_clock(order):
    offset = struct.pack(f"{order}q", START)
    framed = traces.ethernet(0x0800, ip(17, udp(source=2)))
    capture = (
        traces.section(order)
        + traces.interface(options=[(2, b"wlan0"), (9, b"\x09")], order=order)
        + traces.interface(1, [(9, b"\x8a"), (14, offset)], order)
        + traces.packet_block(START * 10**9 + 5 * 10**8, ip(17, udp(source=1)), 0, order)
        + traces.block(4, bytes(4), order)
        + traces.packet_block(3 * 1024 + 256, framed, 1, order)
    )
    assert meter(capture)[0]["id.orig_p", "ts"].rows() == [(1, START + 0.5), (2, START + 3.25)]


@pytest.mark.parametrize("order", "<>")
def test_pcapng_simple_and_obsolete_packet_blocks(order):
    size, ticks = len(DATAGRAM), divmod((START + 1) * 10**6, 1 << 32)
    old = traces.block(2, struct.pack(f"{order}HH4I", 0, 7, *ticks, size, size) + DATAGRAM, order)
    simple = traces.block(3, struct.pack(f"{order}I", size) + DATAGRAM, order)
    connections, tally = meter(pcapng([], order=order) + old + simple)
    assert connections["ts", "orig_pkts"].rows() == [(START + 1, 2)]
    assert tally.total("repaired") == 1


@pytest.mark.parametrize("write", [pcap, pcapng])
def test_files_joined_end_to_end_may_differ_and_go_back_in_time(write):
    later = [(time + YEAR, packet) for time, packet in SESSION]
    framed = [(time, traces.ethernet(0x0800, packet)) for time, packet in SESSION]
    connections, tally = meter(write(later) + write(framed, link=1, order=">"))
    assert connections["ts", "conn_state"].rows() == [(START, "SF"), (START + YEAR, "SF")]
    assert tally.total("repaired") == 0


@pytest.mark.parametrize("error", [YEAR, 1000, -YEAR])
@pytest.mark.parametrize("place", [1, 4, 6])
def test_one_stray_stamp_splits_nothing(error, place):
    packets = list(SESSION)
    packets[place] = packets[place][0] + error, packets[place][1]
    connections, tally = meter(pcap(packets))
    assert connections["ts", "conn_state"].rows() == [(START, "SF")]
    assert connections["duration"][0] < 1
    assert tally.counts["repaired"] == {"packets with a stray or missing time": 1}


@pytest.mark.parametrize("times", [(YEAR, 0, 1), (0, 1, YEAR)])
def test_a_far_future_stamp_at_either_end(times):
    connections, _ = meter(pcap([(time, DATAGRAM) for time in times]))
    assert connections["ts", "duration"].rows() == [(START, 1)]


def test_sparse_packets_keep_their_times():
    times = [0, 4000, 8000, YEAR, YEAR + 4000]
    connections, _ = meter(pcap([(time, DATAGRAM) for time in times]))
    assert (connections["ts"] - START).to_list() == times


def test_packets_out_of_order_stay_in_their_connection():
    lagging = [(0, DATAGRAM), (30, DATAGRAM), *SESSION]
    assert sorted(meter(pcap(lagging))[0]["conn_state"]) == ["S0", "SF"]


def test_a_full_table_evicts_attempts_before_sessions():
    opening, closing = SESSION[:4], [(time + 2, packet) for time, packet in SESSION[4:]]
    flood = [(1 + port / 1e4, ip(6, tcp("S", source=port))) for port in range(1, 501)]
    connections, tally = meter(pcap(opening + flood + closing), capacity=128)
    assert connections["conn_state"].to_list() == ["SF"] + ["S0"] * 500
    assert 500 - 128 < tally.total("evicted") < 500
    assert "over 128 connections open" in tally.losses[0]


def test_slots_of_ended_connections_are_used_again():
    attempts = [(port, ip(6, tcp("S", source=port))) for port in range(1, 501)]
    connections, tally = meter(pcap(attempts), capacity=64)
    assert connections["id.orig_p"].to_list() == list(range(1, 501))
    assert tally.total("evicted") == 0


PACKETS = st.sampled_from(
    [
        *(packet for _, packet in SESSION + dialogue("S ra R")),
        *fragments(17, udp(bytes(20)), 16),
        DATAGRAM,
        ip(17, udp(source=9999, target=40000), traces.SERVER, traces.CLIENT),
        ip(17, udp(target=53)),
        ip(1, traces.icmp(8)),
        b"not a packet",
    ]
)
PAUSES = st.sampled_from([0, 0.01, 0.01, 3, 7, -2, -40, 70, -70, 400, 10**6, -(10**6)])


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.tuples(PAUSES, PACKETS), min_size=1, max_size=30),
    st.sampled_from([pcap, pcapng]),
    st.lists(st.floats(0, 1), max_size=12),
)
def test_any_chunking_gives_the_batch_result(steps, write, shares):
    time, packets = 0, []
    for pause, packet in steps:
        time += pause
        packets.append((time, packet))
    capture = write(packets)
    whole, whole_tally = meter(capture)
    pieces, tally = meter(capture, sorted(int(share * len(capture)) for share in shares))
    assert_frame_equal(pieces, whole, check_exact=True)
    assert tally.counts == whole_tally.counts


@pytest.mark.parametrize("write", [pcap, pcapng])
def test_one_byte_at_a_time(write):
    capture = write(SESSION)
    assert_frame_equal(meter(capture, range(1, len(capture)))[0], meter(capture)[0])


@pytest.mark.parametrize("step", [YEAR, -YEAR])
def test_a_clock_that_is_set_anew_on_a_quiet_link_is_believed_the_second_time(step):
    flow_meter, frames = Meter(PcapWalker(), Tally(), 64), []
    for port, time in enumerate([0, step, step + 100, step + 200]):
        frames += flow_meter.feed(pcap([(time, ip(17, udp(source=port)))]))
        frames += flow_meter.pause(silence=1)
    frames += flow_meter.finish()
    connections = pl.concat(step.conn for step in frames).sort("id.orig_p")
    assert (connections["ts"] - START).to_list() == [0, 0, step + 100, step + 200]
