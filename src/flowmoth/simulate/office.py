"""An office network and its ordinary traffic."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from flowmoth.simulate.records import address, around, choose, draft

HOUR = 3600.0
DAY = 24 * HOUR

GATEWAY, RESOLVER, FILE_SERVER, MAIL_SERVER, WEB_SERVER, SHELL_SERVER, PRINTER = (
    address(f"10.0.0.{last}") for last in (1, 2, 10, 11, 12, 13, 20)
)
FIRST_DESK = address("10.0.1.0")

# Outside hosts come from the ranges that RFC 5737 reserves for documentation.
SITES = address("198.51.100.1") + np.arange(250)
TIME_SERVER, UPDATE_SERVER, UPSTREAM_RESOLVER = (
    address(f"198.51.100.{n}") for n in (251, 252, 253)
)
VISITORS = address("192.0.2.1") + np.arange(254)
HOSTILE = address("203.0.113.1") + np.arange(254)

_TCP_ENDINGS = {"SF": 0.88, "RSTO": 0.07, "RSTR": 0.025, "S1": 0.01, "S0": 0.01, "REJ": 0.005}
_PAGES_AN_HOUR = 24


class Errand(NamedTuple):
    """Something that a desk does now and then. Sizes and seconds are medians."""

    times_an_hour: float
    server: int
    port: int
    service: str | None
    sent: int
    received: int
    seconds: float


_ERRANDS = (
    Errand(5, FILE_SERVER, 445, "smb", 3000, 9000, 15),
    Errand(3, MAIL_SERVER, 993, "ssl", 900, 6000, 4),
    Errand(1, MAIL_SERVER, 25, "smtp", 5000, 400, 1),
    Errand(4, WEB_SERVER, 80, "http", 500, 5000, 0.3),
    Errand(0.3, SHELL_SERVER, 22, "ssh", 7000, 20000, 150),
    Errand(0.3, PRINTER, 9100, None, 30000, 0, 3),
)


@dataclass(frozen=True)
class Office:
    """What stays the same from hour to hour. Each array has one value for each desk."""

    desks: np.ndarray
    activity: np.ndarray
    phases: np.ndarray
    """Where in its cycle a desk's timers stand, from 0 to 1."""

    @classmethod
    def draw(cls, rng: np.random.Generator, hosts: int) -> "Office":
        numbers = np.arange(hosts)
        desks = FIRST_DESK + 256 * (numbers // 200) + 10 + numbers % 200
        return cls(desks, around(rng, hosts, 0.85, 0.55), rng.random(hosts))


class Period(NamedTuple):
    """A stretch of time in an office, with the generator that fills it."""

    office: Office
    rng: np.random.Generator
    start: float
    seconds: float

    def arrivals(self, hosts: np.ndarray, an_hour: Any) -> tuple[np.ndarray, np.ndarray]:
        """Random times at a midday rate for each host, fewer at night, and whose they are."""
        who = np.repeat(hosts, self.rng.poisson(an_hour * self.seconds / HOUR, len(hosts)))
        times = self.start + self.seconds * self.rng.random(len(who))
        daylight = np.exp(-(((times % DAY / HOUR - 13) / 5.5) ** 4))
        kept = self.rng.random(len(who)) < 0.05 + 0.95 * daylight
        return times[kept], who[kept]

    def ticks(self, interval: float) -> tuple[np.ndarray, np.ndarray]:
        """The times at which each desk's timer fires, and whose they are."""
        cycles = np.arange(self.start // interval, (self.start + self.seconds) // interval + 1)
        times = ((cycles[:, None] + self.office.phases) * interval).ravel()
        kept = (times >= self.start) & (times < self.start + self.seconds)
        who = np.tile(self.office.desks, len(cycles))[kept]
        return times[kept] + 0.05 * self.rng.random(len(who)), who


def ordinary_traffic(period: Period) -> list[pl.DataFrame]:
    return [*_browsing(period), *_errands(period), *_timers(period), _visits(period)]


def _browsing(period: Period) -> list[pl.DataFrame]:
    """Each page is a burst of connections to a few sites, most of them looked up first."""
    rng, office = period.rng, period.office
    times, desks = period.arrivals(office.desks, _PAGES_AN_HOUR * office.activity)
    page = np.repeat(np.arange(len(times)), rng.geometric(0.25, len(times)))
    count = len(page)
    popularity = 1 / np.arange(3, len(SITES) + 3)
    popularity /= popularity.sum()
    own_site = rng.choice(SITES, len(times), p=popularity)[page]
    sites = np.where(rng.random(count) < 0.55, own_site, rng.choice(SITES, count, p=popularity))
    times, desks = times[page] + rng.exponential(0.8, count), desks[page]
    plain = sites % 8 == 0
    looked_up = rng.random(count) < 0.6
    forwarded = looked_up & (rng.random(count) < 0.15)
    return [
        lookups(rng, times[looked_up], desks[looked_up], sites[looked_up]),
        lookups(rng, times[forwarded] + 0.001, RESOLVER, sites[forwarded], UPSTREAM_RESOLVER),
        _sessions(rng, times[plain] + 0.1, desks[plain], sites[plain], 80, "http", 450, 3000, 0.6),
        _sessions(
            rng, times[~plain] + 0.1, desks[~plain], sites[~plain], 443, "ssl", 1300, 7000, 4
        ),
    ]


def _errands(period: Period) -> list[pl.DataFrame]:
    office, drafts = period.office, []
    for errand in _ERRANDS:
        times, desks = period.arrivals(office.desks, errand.times_an_hour * office.activity)
        drafts.append(_sessions(period.rng, times, desks, *errand[1:]))
    return drafts


def _timers(period: Period) -> list[pl.DataFrame]:
    """Traffic that is as regular as a beacon and perfectly ordinary."""
    rng = period.rng

    def every(interval: float, resp: int, port: int, **fields: Any) -> pl.DataFrame:
        times, desks = period.ticks(interval)
        duration = around(rng, len(times), 0.02, 0.3)
        return draft(times, orig=desks, resp=resp, port=port, duration=duration, **fields)

    def exchange(proto: str, service: str | None, sent: int, received: int) -> dict[str, Any]:
        return {"proto": proto, "service": service, "orig_bytes": sent, "resp_bytes": received}

    return [
        every(1024, TIME_SERVER, 123, orig_port=123, **exchange("udp", "ntp", 48, 48)),
        every(1800, GATEWAY, 67, orig_port=68, **exchange("udp", "dhcp", 300, 300)),
        every(300, RESOLVER, 53, subject=UPDATE_SERVER, **exchange("udp", "dns", 41, 57)),
        every(900, GATEWAY, 0, orig_port=8, conn_state="OTH", **exchange("icmp", None, 56, 56)),
        every(HOUR, UPDATE_SERVER, 443, **exchange("tcp", "ssl", 1150, 4800)),
    ]


def _visits(period: Period) -> pl.DataFrame:
    times, visitors = period.arrivals(VISITORS, 0.4)
    return _sessions(period.rng, times, visitors, WEB_SERVER, 443, "ssl", 900, 9000, 2)


def lookups(
    rng: np.random.Generator, times: np.ndarray, orig: Any, subject: Any, resp: int = RESOLVER
) -> pl.DataFrame:
    """Queries for the name of the address `subject`."""
    count = len(times)
    question = rng.integers(30, 60, count)
    return draft(
        times,
        orig=orig,
        resp=resp,
        subject=subject,
        port=53,
        proto="udp",
        service="dns",
        conn_state=choose(rng, count, {"SF": 0.99, "S0": 0.01}),
        duration=around(rng, count, 0.008, 0.9),
        orig_bytes=question,
        resp_bytes=question + around(rng, count, 50, 0.7, least=16),
    )


def _sessions(
    rng: np.random.Generator,
    times: np.ndarray,
    orig: np.ndarray,
    resp: Any,
    port: int,
    service: str | None,
    sent: int,
    received: int,
    seconds: float,
) -> pl.DataFrame:
    count = len(times)
    return draft(
        times,
        orig=orig,
        resp=resp,
        port=port,
        service=service,
        conn_state=choose(rng, count, _TCP_ENDINGS),
        duration=around(rng, count, seconds, 1.2),
        orig_bytes=around(rng, count, sent, 0.7, least=64),
        resp_bytes=around(rng, count, received, 1.3, least=min(received, 64)),
    )
