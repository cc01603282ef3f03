"""Splitting connections into messages at their originators' pauses, for the log `message`."""

import numpy as np

from flowmoth.core.memory import untouched_zeros
from flowmoth.io.packets.compiling import Record, as_int, checked_loop, checked_step
from flowmoth.io.packets.decode import ICMP, ICMPV6, TCP, UDP
from flowmoth.io.packets.tracker import RST

PAUSE_SECONDS = 1.0
MESSAGES_AN_HOUR = 33
"""One more than a rollup keeps, which tells it that the rest of the hour is unknown."""

SENT_MESSAGE = np.dtype(
    [
        ("time", "f8"),
        ("uid", "i8"),
        ("orig_bytes", "i8"),
        ("resp_bytes", "i8"),
        ("slot", "i4"),
        ("backward", "?"),  # the originator is the target in the slot's key
        ("carries_data", "?"),
        ("wanted", "?"),  # it is to be written, even if no other follows
    ],
    align=True,
)
_CONVERSATION = np.dtype(
    [
        ("message", SENT_MESSAGE),  # the latest, which still grows
        ("last_sent", "f8"),
        ("orig_reached", "u4"),  # how far into its TCP stream each side has come
        ("resp_reached", "u4"),
        ("in_hour", "i8"),  # messages so far in the latest one's hour; 0 before the first
    ],
    align=True,
)
_ECHO = np.dtype(
    [
        ("number", "i8"),  # identifier and sequence number
        ("size", "i8"),
        ("captured", "i8"),
        ("stamp", "i8"),  # hashes of the payload's start and of its rest
        ("filler", "i8"),
    ]
)

_ECHO_TYPES, _ECHO_TYPES_V6 = (8, 0), (128, 129)
_STAMP_BYTES = 16  # a `struct timeval`, with which Unix pings begin
_IMPLAUSIBLE_BYTES = 1 << 24
_MIXER = 0x2545F4914F6CDD1D


class MessageSplitter:
    """Holds each slot's latest message until the next begins or the slot is given up."""

    def __init__(self, capacity: int, most_packets: int):
        self._conversations = untouched_zeros(capacity + 1, _CONVERSATION)
        self._echoes = untouched_zeros(capacity + 1, _ECHO)
        self._whole = untouched_zeros(most_packets, SENT_MESSAGE)

    def add(self, packets: np.ndarray, backward: np.ndarray, data: np.ndarray) -> np.ndarray:
        """The messages that these tracked packets bring to an end."""
        count = _split(packets, backward, data, self._conversations, self._echoes, self._whole)
        return self._whole[:count].copy()

    def end(self, slots: np.ndarray) -> np.ndarray:
        """The last messages of the connections in these slots."""
        latest = self._conversations["message"]
        used = slots[latest["uid"][slots] != 0]
        last = self._conversations.take(used[latest["wanted"][used]])["message"].copy()
        latest["uid"][used], latest["wanted"][used] = 0, False
        return last


@checked_step
def _new_bytes(talk: Record, packet: Record) -> int:
    """By TCP's sequence numbers, so that a retransmission or a keep-alive has none."""
    after = as_int(packet.offset) + packet.size
    reached = talk.resp_reached if packet.reply else talk.orig_reached
    step = ((after - reached + (1 << 31)) & 0xFFFFFFFF) - (1 << 31)
    if step > _IMPLAUSIBLE_BYTES or step < -_IMPLAUSIBLE_BYTES:
        step = packet.size
    if step <= 0:
        return 0
    if packet.reply:
        talk.resp_reached = after
    else:
        talk.orig_reached = after
    return step


@checked_step
def _hash(data: np.ndarray, first: int, after: int) -> int:
    mixed = as_int(0)
    for at in range(first, after):
        mixed = (mixed + data[at] + 1) * _MIXER
        mixed ^= mixed >> 32 & 0xFFFFFFFF
    return mixed


@checked_step
def _differs(request: Record, packet: Record, data: np.ndarray) -> bool:
    """Compare an echo with the originator's last one, which it replaces unless it is a reply."""
    at, captured = as_int(packet.payload_at), as_int(packet.captured)
    middle = at + (captured if captured < _STAMP_BYTES else _STAMP_BYTES)
    number, stamp = _hash(data, at - 4, at), _hash(data, at, middle)
    filler = _hash(data, middle, at + captured)
    answers = packet.reply and number == request.number
    changed = filler != request.filler or (answers and stamp != request.stamp)
    differs = packet.size != request.size or (changed and captured == request.captured)
    if not packet.reply:
        request.number, request.size, request.captured = number, packet.size, captured
        request.stamp, request.filler = stamp, filler
    return differs


@checked_loop
def _split(
    packets: np.ndarray,
    backward: np.ndarray,
    data: np.ndarray,
    conversations: np.ndarray,
    echoes: np.ndarray,
    whole: np.ndarray,
) -> int:
    """Returns how many messages went to `whole`. `conversations[0]` serves as the blank record."""
    count = 0
    for index in range(len(packets)):
        packet = packets[index]
        slot, protocol, size = packet.slot, packet.protocol, packet.size
        # An empty echo counts, since it may ask for a reply that is not empty.
        is_echo = (protocol == ICMP and packet.source_port in _ECHO_TYPES) or (
            protocol == ICMPV6 and packet.source_port in _ECHO_TYPES_V6
        )
        has_payload = size > 0 and (protocol == UDP or (protocol == TCP and not packet.flags & RST))
        if slot == 0 or not (has_payload or is_echo):
            continue
        talk = conversations[slot]
        message = talk.message
        if message.uid != packet.uid:
            if message.wanted:
                whole[count] = message
                count += 1
            conversations[slot] = conversations[0]
            message.uid, message.slot = packet.uid, slot
        if protocol == TCP:
            size = _new_bytes(talk, packet)
            if size == 0:
                continue
        has_begun = talk.in_hour > 0
        if packet.reply:
            message.resp_bytes += size
        elif has_begun and packet.time - talk.last_sent < PAUSE_SECONDS:
            message.orig_bytes += size
        else:
            if has_begun and talk.in_hour <= MESSAGES_AN_HOUR:
                whole[count] = message
                count += 1
            same_hour = packet.time // 3600 <= message.time // 3600
            talk.in_hour = talk.in_hour + 1 if same_hour else 1
            message.time, message.backward = packet.time, backward[index]
            message.orig_bytes, message.resp_bytes, message.carries_data = size, 0, False
            message.wanted = has_begun and talk.in_hour <= MESSAGES_AN_HOUR
        if not packet.reply and packet.time > talk.last_sent:
            talk.last_sent = packet.time
        if is_echo and _differs(echoes[slot], packet, data) and has_begun:
            # A tunnel that never pauses is one message, and must not go unseen for that.
            message.carries_data, message.wanted = True, talk.in_hour <= MESSAGES_AN_HOUR
    return count
