"""What each packet does to its connection, by Zeek's rules for TCP states, sizes and time-outs.

A connection is over once the clock reaches its deadline, whether or not it has been swept
from the table by then. So the result does not depend on how the input was cut into chunks.
"""

import numpy as np

from flowmoth.io.packets.compiling import Record, as_int, checked_loop, checked_step
from flowmoth.io.packets.decode import MAPPED_IPV4
from flowmoth.io.packets.roles import SERVES_DNS, SERVES_TCP, SERVES_UDP

FIN, SYN, RST, ACK = 1, 2, 4, 16
SILENT, SYN_SENT, SYN_ACK_SENT, MIDSTREAM, ESTABLISHED, CLOSED, RESET = range(7)

SIDE = np.dtype(
    [
        ("packets", "i8"),
        ("head", "i8"),  # of the first payload
        ("sent", "i8"),  # payload bytes; for TCP, how far past `initial` its numbers have come
        ("acked", "i8"),  # how far past `initial` the other side has acknowledged
        ("initial", "u4"),  # sequence number of the SYN, seen or not
        ("state", "u1"),
        ("former_state", "u1"),
        ("sent_fin", "?"),
        ("sent_payload", "?"),
        ("ended", "?"),  # has sent a FIN or a RST
    ],
    align=True,
)
FLOW = np.dtype(
    [
        ("start", "f8"),
        ("end", "f8"),
        ("fixed_deadline", "f8"),  # set by a TCP close, and not put off by later packets
        ("reported", "f8"),  # when it was last reported as still open
        ("uid", "i8"),
        ("orig", SIDE),
        ("resp", SIDE),
        ("slot", "i4"),
        ("backward", "?"),  # the originator is the target in the slot's key
        ("only_syn", "?"),  # began with a SYN, and the originator has since not played along
        ("still_open", "?"),  # this is a report on a connection that goes on
        ("starts_tls", "?"),  # a TLS handshake follows other payload
    ],
    align=True,
)
VACANT = 0.0
"""The deadline of a slot that holds no connection."""

_TCP, _UDP = 6, 17
_NTP_PORT, _NTP_SERVER_MODE = 123, 4
_BRIEF_SECONDS, _RESET_SECONDS, _DNS_SECONDS, _DATAGRAM_SECONDS = 5.0, 8.0, 10.0, 60.0
TCP_SECONDS = 300.0
_SESSION_SECONDS = 7500.0  # systems send their first keep-alive after two hours, RFC 1122
_LONG_SECONDS, _REPORT_SECONDS = 600.0, 300.0
_MIXER = 0x2545F4914F6CDD1D
CLIENT_HELLO_BITS, CLIENT_HELLO = 0xFFFFFC0000FF, 0x160300000001
_IMPLAUSIBLE_BYTES = 1 << 20


@checked_step
def _ahead(number: int, side: Record, reached: int) -> int:
    """How far a sequence number lies past a point of the stream, across the wrap at 2**32."""
    return ((as_int(number) - side.initial - reached + (1 << 31)) & 0xFFFFFFFF) - (1 << 31)


@checked_step
def _starts_anew(flow: Record, packet: Record) -> bool:
    """Whether a TCP packet belongs to another connection on the same ports."""
    orig, resp = flow.orig, flow.resp
    silent = packet.time - flow.end >= TCP_SECONDS
    if silent and packet.flags & SYN:
        return True
    if not packet.flags & SYN:
        if not silent or packet.flags & RST:
            return False
        side = resp if packet.reply else orig
        step = _ahead(packet.seq, side, side.sent)
        return step > _IMPLAUSIBLE_BYTES or step < -_IMPLAUSIBLE_BYTES
    if packet.flags & ACK:
        return orig.state == SILENT and (resp.ended or packet.seq != resp.initial)
    overtaken = orig.state == SYN_ACK_SENT and resp.state == SILENT and packet.seq == resp.initial
    return orig.ended or resp.ended or not (packet.seq == orig.initial or overtaken)


@checked_step
def _looks_like_reply(packet: Record, roles: np.ndarray) -> bool:
    """Whether a connection's first packet is taken for the responder's, as Zeek judges it."""
    source, target = roles[packet.source_port], roles[packet.target_port]
    if packet.protocol == _TCP:
        if packet.flags & (SYN | ACK) == SYN or not source & SERVES_TCP:
            return False
        lower = packet.flags & SYN == 0 and packet.source_port < packet.target_port
        return lower or not target & SERVES_TCP
    high, low = packet.target_high, packet.target_low
    if packet.protocol != _UDP or (high == 0 and low == MAPPED_IPV4 | 0xFFFFFFFF):
        return False
    if source & SERVES_UDP and not target & SERVES_UDP:
        return True
    if packet.target_port == _NTP_PORT:
        return packet.head >> 56 & 7 == _NTP_SERVER_MODE
    multicast = high >> 56 == -1 or (high == 0 and low >> 28 == MAPPED_IPV4 >> 28 | 0xE)
    return target & SERVES_DNS != 0 and packet.head >> 47 & 1 == 1 and not multicast


@checked_step
def _uid(packet: Record) -> int:
    """A hash of a connection's first packet, so that it is the same on every run."""
    ports = as_int(packet.source_port) << 24 | as_int(packet.target_port) << 8 | packet.protocol
    mixed = as_int(packet.time * 1e6 + 0.5)
    source, target = packet.source_low, packet.target_low
    for part in (packet.source_high, source, packet.target_high, target, ports, as_int(packet.seq)):
        mixed *= _MIXER
        mixed ^= mixed >> 32 & 0xFFFFFFFF ^ part
    mixed *= _MIXER
    return mixed ^ mixed >> 32 & 0xFFFFFFFF


@checked_step
def _follow_numbers(side: Record, peer: Record, packet: Record) -> None:
    """Sizes come from sequence numbers: a retransmission counts once and a lost packet counts."""
    flags, state = packet.flags, side.state
    syn, fin, rst = flags & SYN != 0, flags & FIN != 0, flags & RST != 0
    span = (0 if rst else packet.size) + syn + fin
    if syn and (state < CLOSED or side.former_state == SILENT):
        side.initial, side.sent, side.acked = packet.seq, span, 0
    elif state == SILENT:
        side.initial, side.sent, side.acked = packet.seq - 1, 1, 0
    if flags & ACK and peer.state == SILENT:
        peer.initial, peer.sent, peer.acked = packet.ack - 1, 0, 0
    elif flags & ACK and not rst:
        step = _ahead(packet.ack, peer, peer.acked)
        if step > 0 and (packet.ack != 0 or step <= _IMPLAUSIBLE_BYTES):
            peer.acked += step
    step = _ahead(packet.seq, side, side.sent - span)
    if fin and side.sent == 1 and step < -_IMPLAUSIBLE_BYTES:  # over 2 GB went by unseen
        step += 1 << 32
    if step > 0 and state != RESET and not ((syn or rst) and step > _IMPLAUSIBLE_BYTES):
        side.sent += step
    side.sent_fin |= fin


@checked_step
def _next_state(side: Record, peer: Record, packet: Record, by_orig: bool) -> int:
    flags, state = packet.flags, as_int(side.state)
    if flags & RST:
        return CLOSED if state == CLOSED and peer.state == CLOSED else RESET
    if flags & FIN:
        return RESET if state == RESET else CLOSED
    if state == MIDSTREAM and peer.state == SILENT and flags & (SYN | ACK) == SYN:
        return SYN_SENT
    if state != SILENT:
        return state
    if flags & SYN:
        return (SYN_ACK_SENT if flags & ACK else SYN_SENT) if by_orig else ESTABLISHED
    if not by_orig and peer.state == SYN_SENT and packet.size == 0:  # a SYN-ACK may yet follow
        return SILENT
    return ESTABLISHED if flags & ACK and peer.state == ESTABLISHED else MIDSTREAM


@checked_step
def _follow_state(flow: Record, side: Record, peer: Record, packet: Record, by_orig: bool) -> None:
    state, control = _next_state(side, peer, packet, by_orig), packet.flags & (SYN | FIN | RST)
    if by_orig and side.state != RESET:
        if control == SYN and not packet.flags & ACK:
            flow.only_syn |= side.packets + peer.packets == 0
        elif control != RST and (control != 0 or packet.size == 0):
            flow.only_syn = False
    if state == side.state:
        return
    if state == ESTABLISHED and peer.state == SYN_SENT:
        peer.former_state, peer.state = SYN_SENT, ESTABLISHED
    elif state == CLOSED and peer.state == RESET and peer.former_state == CLOSED:
        peer.state = CLOSED  # a RST after its own FIN does not spoil an orderly close
    side.former_state, side.state = side.state, state
    if state >= CLOSED and not side.ended:
        side.ended = True
        if state == RESET or peer.ended or peer.state == SILENT:
            flow.fixed_deadline = flow.end + _BRIEF_SECONDS


@checked_step
def _deadline(flow: Record, protocol: int, serves: int) -> float:
    orig, resp = flow.orig, flow.resp
    if protocol == _UDP and serves & SERVES_DNS:
        # Zeek looks every ten seconds, and ends a lookup that has been idle for nine.
        return flow.start + _DNS_SECONDS * np.ceil((flow.end - flow.start) / _DNS_SECONDS + 0.9)
    if protocol != _TCP:
        return flow.end + _DATAGRAM_SECONDS
    if flow.fixed_deadline:
        return flow.fixed_deadline
    if resp.state == SILENT and orig.state <= SYN_ACK_SENT:
        return flow.start + _BRIEF_SECONDS
    if orig.state == RESET or resp.state == RESET:
        return flow.end + _RESET_SECONDS
    in_session = MIDSTREAM <= orig.state <= ESTABLISHED and MIDSTREAM <= resp.state <= ESTABLISHED
    return flow.end + (_SESSION_SECONDS if in_session else TCP_SECONDS)


@checked_step
def _was_answer(flow: Record, packet: Record) -> bool:
    """Whether this packet shows that a lone SYN-ACK was no probe, but an answer to a missed SYN."""
    if flow.orig.state != SYN_ACK_SENT or flow.orig.packets + flow.resp.packets > 1:
        return False
    return packet.flags & (SYN | FIN | RST) == 0 or packet.flags & (SYN | ACK) == SYN


@checked_loop
def track(
    packets: np.ndarray,
    times: np.ndarray,
    clocks: np.ndarray,
    backward: np.ndarray,
    roles: np.ndarray,
    flows: np.ndarray,
    deadlines: np.ndarray,
    finished: np.ndarray,
) -> int:
    """Apply each packet that has a slot, and note in it where it belongs.

    Connections that give way to another go to `finished`, and so do reports on long ones. Returns
    their number. `clocks` is the latest of `times` so far. `flows[0]` belongs to no slot and serves
    as the blank record.
    """
    count = 0
    for index in range(len(packets)):
        packet, time = packets[index], times[index]
        slot, packet.time, packet.clock = packet.slot, time, clocks[index]
        if slot == 0:
            continue
        flow, tcp = flows[slot], packet.protocol == _TCP
        packet.reply = backward[index] != flow.backward
        if clocks[index] >= deadlines[slot] or (tcp and _starts_anew(flow, packet)):
            if deadlines[slot] != VACANT:
                finished[count] = flow
                count += 1
            flows[slot] = flows[0]
            flow.start, flow.slot = time, slot
            flow.backward = backward[index] != _looks_like_reply(packet, roles)
            flow.uid, flow.reported = _uid(packet), time + _LONG_SECONDS - _REPORT_SECONDS
        elif _was_answer(flow, packet):
            flow.orig.state = ESTABLISHED
            finished[count] = flow  # a spare record, to swap the sides through
            flow.orig, flow.resp = finished[count].resp, finished[count].orig
            flow.backward = not flow.backward
            if packet.flags & SYN:
                flow.orig.initial, flow.orig.state = packet.seq, ESTABLISHED

        by_orig = backward[index] == flow.backward
        side, peer = (flow.orig, flow.resp) if by_orig else (flow.resp, flow.orig)
        if time > flow.end and not (side.ended and peer.ended):
            flow.end = time
        if tcp:
            _follow_numbers(side, peer, packet)
            _follow_state(flow, side, peer, packet, by_orig)
        else:
            side.sent += packet.size
        side.packets += 1
        packet.uid, packet.reply = flow.uid, not by_orig
        packet.offset = packet.seq + (packet.flags & SYN != 0) - side.initial - 1
        packet.first_payload = packet.size > 0 and not side.sent_payload
        side.sent_payload |= packet.size > 0
        if side.head == 0:
            side.head = packet.head
        elif by_orig and packet.head >> 16 & CLIENT_HELLO_BITS == CLIENT_HELLO:
            flow.starts_tls = True
        port = packet.target_port if by_orig else packet.source_port
        # A packet that comes out of order must not find its time already up.
        deadlines[slot] = _deadline(flow, packet.protocol, roles[port]) + (clocks[index] - time)
        if flow.end >= flow.reported + _REPORT_SECONDS and not flow.fixed_deadline:
            flow.reported = flow.end
            finished[count] = flow
            finished[count].still_open = True
            count += 1
    return count
