"""Writing the packets of chosen connections as a capture of their own."""

import math
import struct
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import IO

import numpy as np
import polars as pl

from flowmoth.core.events import END_TIME
from flowmoth.core.tally import Tally
from flowmoth.errors import InputError
from flowmoth.io.formats import detect_format
from flowmoth.io.packets.batch import PacketBatch
from flowmoth.io.packets.reader import CaptureSeries, start_time
from flowmoth.io.packets.records import id_columns
from flowmoth.io.sources import Source

_ENDS = ["id.orig_h", "id.orig_p", "id.resp_h", "id.resp_p", "proto"]
_REVERSED = ["id.resp_h", "id.resp_p", "id.orig_h", "id.orig_p", "proto"]
_ROUNDING = 2e-6  # seconds: records hold microseconds
_SPOOLED = struct.Struct("<QIII")  # microseconds, bytes captured, bytes on the wire, link type
_SNAP_LENGTH = 1 << 18
_ETHERNET = 1


def write_packets(
    sources: Sequence[Source], connections: pl.DataFrame, file: IO[bytes], tally: Tally
) -> int:
    """Write the packets of `connections`, as they were captured. Returns their number.

    Sources that are no captures are passed over. The result is a pcap file, or a pcapng file if
    the packets have several link types, which pcap cannot hold.
    """
    starts = _capture_starts(sources)
    with tempfile.TemporaryFile() as spool:
        picker = _Picker(connections, spool)
        # The captures have been read before, so what they hold and lack is in the tally already.
        series = CaptureSeries(Tally(warnings=tally.warnings, losses=tally.losses), tap=picker.take)
        for source, start in starts.items():
            with suppress(InputError):
                for _ in series.read(source, start):
                    pass
        for _ in series.finish():
            pass
        spool.seek(0)
        write = _write_pcapng if len(picker.links) > 1 else _write_pcap
        write(spool, sorted(picker.links) or [_ETHERNET], file)
    tally.add("made", "packets", picker.packets)
    expected = connections.select(pl.sum_horizontal("orig_pkts", "resp_pkts").sum()).item()
    if picker.packets < expected:
        tally.warn(f"the captures hold {picker.packets:,} of the connections' {expected:,} packets")
    return picker.packets


def _capture_starts(sources: Sequence[Source]) -> dict[Source, float]:
    starts = {}
    for source in sources:
        if source.is_pipe:
            raise InputError(f"{source.name} cannot be read again for its packets: save it first")
        with suppress(InputError):
            if detect_format(source) in ("pcap", "pcapng"):
                starts[source] = start_time(source)
    if not starts:
        raise InputError("packets can be written only from a capture, and the input has none")
    return dict(sorted(starts.items(), key=lambda item: 0 if math.isnan(item[1]) else item[1]))


class _Picker:
    """Goes by ends and time, not by uid, which differs where files are metered apart."""

    def __init__(self, connections: pl.DataFrame, spool: IO[bytes]):
        self.packets = 0
        self.links: set[int] = set()
        self._spool = spool
        self._chosen: set[int] = set()
        """The meter's own uids. The last packets of a connection come after its end."""
        span = {"first": pl.col("ts") - _ROUNDING, "last": END_TIME + _ROUNDING}
        forward = connections.select(*_ENDS, **span)
        backward = forward.rename(dict(zip(_REVERSED, _ENDS, strict=True)))
        self._wanted = pl.concat([forward, backward.select(forward.columns)]).sort("first")

    def take(self, batch: PacketBatch, stretch: slice) -> None:
        places = stretch.start + np.flatnonzero(batch.packets["slot"][stretch])
        if not len(places):
            return
        uids, firsts, flows = np.unique(
            batch.packets["uid"][places], return_index=True, return_inverse=True
        )
        latest = np.zeros(len(uids))
        np.maximum.at(latest, flows, batch.times[places])
        self._choose(batch.packets.take(places[firsts]), latest)
        chosen = np.array([uid in self._chosen for uid in uids.tolist()])
        for place in places[chosen[flows]].tolist():
            time, start, captured, length, link = batch.frames[place].item()
            for frame, data in batch.fragments.get(place, ()):
                self._keep(frame["time"][0], data, frame["length"][0], int(frame["link"][0]))
            time = time if math.isfinite(time) else batch.times[place]
            self._keep(time, batch.data[start : start + captured].tobytes(), length, link)

    def _choose(self, packets: np.ndarray, latest: np.ndarray) -> None:
        """Judge connections by their first packet in a stretch, and the time of their last."""
        times = packets["time"].copy()
        seen = pl.DataFrame(id_columns(packets["uid"], packets, packets["reply"]))
        seen = seen.with_columns(uid=packets["uid"].copy(), time=times, latest=latest)
        near = self._wanted.filter(pl.col("first") <= latest.max(), pl.col("last") >= times.min())
        matches = seen.sort("latest").join_asof(
            near, left_on="latest", right_on="first", by=_ENDS, check_sortedness=False
        )
        self._chosen.update(matches.filter(pl.col("time") <= pl.col("last"))["uid"])

    def _keep(self, time: float, data: bytes, length: int, link: int) -> None:
        ticks = round(time * 1e6) if 0 <= time < (1 << 32) - 1 else 0
        length, data = max(length, len(data)), data[:_SNAP_LENGTH]  # Wireshark refuses more
        self._spool.write(_SPOOLED.pack(ticks, len(data), length, link) + data)
        self.links.add(link)
        self.packets += 1


def _spooled(spool: IO[bytes]) -> Iterator[tuple[int, int, int, bytes]]:
    while header := spool.read(_SPOOLED.size):
        ticks, captured, length, link = _SPOOLED.unpack(header)
        yield ticks, length, link, spool.read(captured)


def _write_pcap(spool: IO[bytes], links: list[int], file: IO[bytes]) -> None:
    file.write(struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, _SNAP_LENGTH, links[0]))
    for ticks, length, _, data in _spooled(spool):
        file.write(struct.pack("<4I", *divmod(ticks, 10**6), len(data), length) + data)


def _write_pcapng(spool: IO[bytes], links: list[int], file: IO[bytes]) -> None:
    def write_block(kind: int, body: bytes) -> None:
        body += bytes(-len(body) % 4)
        size = struct.pack("<I", len(body) + 12)
        file.write(struct.pack("<I", kind) + size + body + size)

    write_block(0x0A0D0D0A, struct.pack("<IHHq", 0x1A2B3C4D, 1, 0, -1))
    for link in links:
        write_block(1, struct.pack("<HHI", link, 0, _SNAP_LENGTH))
    for ticks, length, link, data in _spooled(spool):
        fields = links.index(link), *divmod(ticks, 1 << 32), len(data), length
        write_block(6, struct.pack("<5I", *fields) + data)
