"""A bounded hash table that gives each pair of addresses and ports a slot."""

import secrets

import numpy as np

from flowmoth.core.memory import untouched_zeros
from flowmoth.io.packets.compiling import checked_loop, checked_step
from flowmoth.io.packets.decode import DECODED

KEY = np.dtype(
    [
        ("source_high", "i8"),  # as in the first packet that was given this slot
        ("source_low", "i8"),
        ("target_high", "i8"),
        ("target_low", "i8"),
        ("source_port", "u2"),
        ("target_port", "u2"),
        ("protocol", "u1"),
        ("bucket", "i4"),
        ("next", "i4"),  # the next slot in the bucket
    ],
    align=True,
)
NO_SLOT = 0
"""Slots count from 1, so that memory which was never touched is an empty table."""

_MIXER = 0x2545F4914F6CDD1D


class SlotTable:
    def __init__(self, capacity: int):
        self.keys = untouched_zeros(capacity + 1, KEY)
        self.room = capacity
        """How many slots are free."""
        self.extent = 1
        """No slot from here on was ever used."""
        self._buckets = untouched_zeros(1 << (capacity - 1).bit_length(), np.int32)
        self._free = np.arange(capacity, 0, -1, dtype=np.int32)
        # Traffic cannot be crafted to fall into one bucket. No result depends on the value.
        self._secret = secrets.randbits(63)

    def assign(self, packets: np.ndarray) -> np.ndarray:
        """Give each decoded packet its slot. Returns which run against their slot's key.

        There must be room for a new slot for each.
        """
        backward = np.zeros(len(packets), bool)
        table = self.keys, self._buckets, self._free, self.room, self._secret
        room, self.room = self.room, _assign(packets, backward, *table)
        self.extent = max(self.extent, int(self._free[self.room : room].max(initial=0)) + 1)
        return backward

    def release(self, slots: np.ndarray) -> None:
        _unlink(slots, self.keys, self._buckets)
        self._free[self.room : self.room + len(slots)] = slots[::-1]
        self.room += len(slots)


@checked_step
def _hash(high: int, low: int, port: int, secret: int) -> int:
    mixed = (high ^ secret) * _MIXER
    mixed = (mixed ^ mixed >> 32 & 0xFFFFFFFF ^ low) * _MIXER
    mixed = (mixed ^ mixed >> 32 & 0xFFFFFFFF ^ port) * _MIXER
    return mixed >> 32


@checked_loop
def _assign(
    packets: np.ndarray,
    backward: np.ndarray,
    keys: np.ndarray,
    buckets: np.ndarray,
    free: np.ndarray,
    room: int,
    secret: int,
) -> int:
    for index in range(len(packets)):
        packet = packets[index]
        if packet.outcome != DECODED:
            packet.slot = NO_SLOT
            continue
        source = packet.source_high, packet.source_low, packet.source_port
        target = packet.target_high, packet.target_low, packet.target_port
        bucket = (_hash(*source, secret) + _hash(*target, secret)) & len(buckets) - 1
        slot = buckets[bucket]
        while slot != NO_SLOT:
            key = keys[slot]
            if key.protocol == packet.protocol:
                first = key.source_high, key.source_low, key.source_port
                second = key.target_high, key.target_low, key.target_port
                if first == source and second == target:
                    break
                if first == target and second == source and not packet.one_way:
                    backward[index] = True
                    break
            slot = key.next
        if slot == NO_SLOT:
            room -= 1
            slot = free[room]
            key = keys[slot]
            key.source_high, key.source_low, key.source_port = source
            key.target_high, key.target_low, key.target_port = target
            key.protocol, key.bucket, key.next = packet.protocol, bucket, buckets[bucket]
            buckets[bucket] = slot
        packet.slot = slot
    return room


@checked_loop
def _unlink(slots: np.ndarray, keys: np.ndarray, buckets: np.ndarray) -> None:
    for index in range(len(slots)):
        slot = slots[index]
        key = keys[slot]
        before = buckets[key.bucket]
        if before == slot:
            buckets[key.bucket] = key.next
            continue
        while keys[before].next != slot:
            before = keys[before].next
        keys[before].next = key.next
