"""A busy network, made of many copies of the real benign days.

Copies of each day begin at a steady pace and play once, so the rate is level from the first second.
Each has home addresses of its own in 10.64.0.0/10. All keep the day's outside peers and names, so
those are more widely used than on a real network of this size.

`python -m benchmarks.copies FOLDER RATE HOURS [tsv|json]` writes one as rotated Zeek logs.
"""

import ipaddress
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import public_data
from flowmoth.core.events import Events, record_times
from flowmoth.core.site import PRIVATE_RANGES, Site
from flowmoth.pipeline.inputs import open_inputs
from flowmoth.simulate.network import START
from flowmoth.simulate.zeek import write_zeek_folder

LOGS = ("conn", "dns", "ssl", "http")
_PUBLIC_HOMES = ("147.32.81.167/32", "2601:19e:8200:91e0::/64")  # from the data's notes
_ENDS = ("id.orig_h", "id.resp_h")
_FIRST_SUBNET, _LAST_SUBNET = 64 * 256, 256 * 256 - 1
_LONE_HOSTS_A_SUBNET = 250
_STEP_CONNECTIONS = 100_000
_NO_TEXT = pl.lit(None, pl.String)


@dataclass(frozen=True)
class _Day:
    logs: dict[str, pl.DataFrame]
    """In order of `done`, in seconds from the first. The ends are places in `homes + others`."""
    homes: list[str]
    others: pl.Series
    seconds: float

    @staticmethod
    @cache
    def read(folder: Path) -> "_Day":
        events = Events.concat(list(open_inputs(folder, exact_order=False).events()))
        logs = {log: getattr(events, log) for log in LOGS}
        logs["conn"] = logs["conn"].with_columns(label=_NO_TEXT, family=_NO_TEXT)
        # The writer does not escape control characters.
        plain = pl.col(pl.String).str.replace_all(r"\p{C}", " ")
        logs = {log: rows.with_columns(plain) for log, rows in logs.items()}
        ends = pl.concat(rows[end] for rows in logs.values() for end in _ENDS).unique().sort()
        at_home = Site((*PRIVATE_RANGES, *_PUBLIC_HOMES)).networks.holds_text(ends)
        at_home &= ~ends.is_in(["0.0.0.0", "::"])
        homes, others = ends.filter(at_home), ends.filter(~at_home)
        first, last = events.conn["ts"].min(), events.conn["ts"].max()
        places = pl.col(*_ENDS).replace_strict(pl.concat([homes, others]), range(len(ends)))
        logs = {
            log: rows.with_columns(places, pl.col("ts") - first, done=record_times(rows) - first)
            .sort("done", "uid")
            .rechunk()
            for log, rows in logs.items()
        }
        return _Day(logs, homes.to_list(), others, last - first)


class _Copies:
    """All the copies of one day."""

    def __init__(self, day: _Day, begins: np.ndarray, subnet: int) -> None:
        self._day, self._begins = day, begins
        # Hosts that face the internet alone share subnets, as a real site's would.
        sharing = _LONE_HOSTS_A_SUBNET if len(day.homes) == 1 else 1
        self.next_subnet = subnet + len(begins) // sharing + 1
        if self.next_subnet > _LAST_SUBNET:
            raise ValueError("there are too few addresses for this rate and span")
        homes = [
            _moved(home, subnet + copy // sharing, 1 + place + copy % sharing)
            for copy in range(len(begins))
            for place, home in enumerate(day.homes)
        ]
        self._addresses = pl.concat([day.others, pl.Series(homes, dtype=pl.String)], rechunk=True)
        self._tags = pl.Series([f"{copy:05x}" for copy in range(len(begins))], dtype=pl.String)

    def records(self, log: str, since: float, until: float) -> pl.DataFrame:
        """What was complete in this span, of the records that began at zero or later."""
        rows = self._day.logs[log]
        first, last = (
            np.searchsorted(rows["done"].to_numpy(), time - self._begins) for time in (since, until)
        )
        counts = last - first
        copy = np.repeat(np.arange(len(counts)), counts)
        rows = rows[np.arange(len(copy)) + (first + counts - counts.cumsum())[copy]]
        return rows.with_columns(
            pl.col("ts", "done") + self._begins[copy],
            pl.col("uid").str.head(13) + self._tags.gather(copy),
            *(self._address(rows[end].to_numpy(), copy).alias(end) for end in _ENDS),
        ).filter(pl.col("ts") >= 0)

    def _address(self, place: np.ndarray, copy: np.ndarray) -> pl.Series:
        homes, others = len(self._day.homes), len(self._day.others)
        return self._addresses.gather(
            np.where(place < homes, others + copy * homes + place, place - homes)
        )


def _moved(address: str, subnet: int, host: int) -> str:
    if ":" in address:
        return str(ipaddress.IPv6Address(f"fd00:0:0:{subnet:x}::{host:x}"))
    return f"10.{subnet // 256}.{subnet % 256}.{255 if address.endswith('.255') else host}"


def busy_network(
    rate: float,
    seconds: float,
    logs: Sequence[str] = LOGS,
    planted: Events | None = None,
    seed: int = 0,
) -> Iterator[Events]:
    """Steps of about `rate` connections a second from `START` on, with `planted` among them."""
    days = list(map(_Day.read, sorted((public_data() / "zeek" / "benign").iterdir())))
    pause = sum(day.logs["conn"].height for day in days) / rate
    rng, subnet, everything = np.random.default_rng(seed), _FIRST_SUBNET, []
    for day in days:
        slots = np.arange(-day.seconds - pause, seconds, pause)
        everything.append(_Copies(day, slots + rng.uniform(0, pause, len(slots)), subnet))
        subnet = everything[-1].next_subnet
    step = min(_STEP_CONNECTIONS / rate, 3600)
    for since in np.arange(0, seconds, step):
        until = min(since + step, seconds)
        frames = {log: _step(everything, planted or Events(), log, since, until) for log in logs}
        yield Events.of(frames, clock=START + until)


def _step(
    everything: list[_Copies], planted: Events, log: str, since: float, until: float
) -> pl.DataFrame:
    extra = getattr(planted, log).with_columns(pl.col("ts") - START)
    extra = extra.with_columns(done=record_times(extra))
    parts = [one.records(log, since, until) for one in everything]
    rows = pl.concat([*parts, extra.filter(pl.col("done").is_between(since, until, "left"))])
    return rows.sort("done").drop("done").with_columns((pl.col("ts") + START).round(6))


def write_rotated(
    steps: Iterable[Events], folder: Path, format: str = "tsv", seconds: float = 900
) -> None:
    """Zeek's logs, as conn.0000.log and so on: a set of files for about every `seconds`."""
    held: list[Events] = []
    written = 0

    def rotate() -> None:
        write_zeek_folder(Events.concat(held), folder, format=format)
        for log in LOGS:
            if (current := folder / f"{log}.log").exists():
                current.rename(folder / f"{log}.{written:04}.log")
        held.clear()

    for step in steps:
        held.append(step)
        if step.clock >= START + (written + 1) * seconds:
            rotate()
            written += 1
    if held:
        rotate()


if __name__ == "__main__":
    target, per_second, hours, *kind = sys.argv[1:]
    write_rotated(busy_network(float(per_second), float(hours) * 3600), Path(target), *kind)
