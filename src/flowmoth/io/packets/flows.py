"""The open connections: packets go in, and connections come out as they end."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

from flowmoth.core.memory import untouched_zeros
from flowmoth.core.tally import Tally
from flowmoth.io.packets.pauses import MessageSplitter
from flowmoth.io.packets.roles import PORT_ROLES
from flowmoth.io.packets.stamps import JUMP_SECONDS
from flowmoth.io.packets.table import SlotTable
from flowmoth.io.packets.tracker import FLOW, TCP_SECONDS, VACANT, track

MAX_OPEN_FLOWS = 1 << 20
_FLOWS_A_PIECE = 1 << 15

Finished = tuple[np.ndarray, np.ndarray]
"""FLOW or SENT_MESSAGE records, and the KEY of each."""


class OpenFlows:
    def __init__(self, tally: Tally, capacity: int):
        self.most_packets = min(_FLOWS_A_PIECE, capacity // 8)
        """How many packets `add` takes at once."""
        self.clock = 0.0
        """The time of the latest packet. It goes back only when the capture's own clock does."""
        self.messages: list[Finished] = []
        """Those that have ended inside the connections. The caller takes them away."""
        self._splitter = MessageSplitter(capacity, self.most_packets)
        self._last_time = 0.0
        self._tally = tally
        self._capacity = capacity
        self._table = SlotTable(capacity)
        self._flows = untouched_zeros(capacity + 1, FLOW)
        self._displaced = untouched_zeros(self.most_packets, FLOW)
        self._deadlines = untouched_zeros(capacity + 1, float)

    def add(
        self,
        packets: np.ndarray,
        times: np.ndarray,
        data: np.ndarray,
        examine: Callable[[slice], None],
    ) -> Iterator[Finished]:
        """`examine` is told of packets once they are tracked, before their connections end."""
        # Where time starts over, as in captures that were joined, nothing would ever expire.
        restarts = np.flatnonzero(np.diff(times) < -JUMP_SECONDS) + 1
        for first, after in pairwise([0, *restarts.tolist(), len(times)]):
            if first or times[0] < self._last_time - JUMP_SECONDS:
                yield from self.expire(np.inf)
                self.clock = 0.0
            yield from self._make_room(after - first)
            displaced = self._track(packets[first:after], times[first:after], data)
            examine(slice(first, after))
            yield displaced

    def expire(self, now: float) -> Iterator[Finished]:
        """Remove the connections whose deadline has come, in order of their end."""
        deadlines = self._deadlines[: self._table.extent]
        yield from self._remove(np.flatnonzero((deadlines != VACANT) & (deadlines <= now)))

    def _track(self, packets: np.ndarray, times: np.ndarray, data: np.ndarray) -> Finished:
        backward = self._table.assign(packets)
        clocks = np.maximum.accumulate(times).clip(self.clock)
        finished, flows = self._displaced, (self._flows, self._deadlines)
        count = track(packets, times, clocks, backward, PORT_ROLES, *flows, finished)
        self.clock, self._last_time = float(clocks[-1]), times[-1]
        self._keep(self._splitter.add(packets, backward, data))
        return finished[:count].copy(), self._table.keys.take(finished["slot"][:count])

    def _keep(self, messages: np.ndarray) -> None:
        if len(messages):
            self.messages.append((messages, self._table.keys.take(messages["slot"])))

    def _make_room(self, needed: int) -> Iterator[Finished]:
        """End early the sessions that have long been silent, then those nearest to their end."""
        if self._table.room >= needed:
            return
        yield from self.expire(self.clock)
        if self._table.room >= needed:
            return
        held = np.flatnonzero(self._deadlines != VACANT)
        due = np.minimum(self._deadlines[held], self._flows["end"][held] + TCP_SECONDS)
        count = self._capacity // 8
        self._tally.add("evicted", "connections ended early because too many were open", count)
        self._tally.lose(
            f"a capture has over {self._capacity:,} connections open at once, so some were ended "
            "early and may be split: meter each part of the network apart"
        )
        yield from self._remove(held[np.argpartition(due, count)[:count]])

    def _remove(self, slots: np.ndarray) -> Iterator[Finished]:
        slots = slots[np.argsort(self._flows["end"][slots], kind="stable")]
        for first in range(0, len(slots), _FLOWS_A_PIECE):
            piece = slots[first : first + _FLOWS_A_PIECE]
            self._deadlines[piece] = VACANT
            self._keep(self._splitter.end(piece))
            self._table.release(piece)
            yield self._flows.take(piece), self._table.keys.take(piece)
