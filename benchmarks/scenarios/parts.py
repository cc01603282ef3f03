"""What scenarios are made of. Times are seconds from a scenario's start."""

import ipaddress

import numpy as np
import polars as pl

from flowmoth.core.events import LOG_SCHEMAS, Events
from flowmoth.simulate.records import address, around, choose, draft

HOUR = 3600.0
DAY = 24 * HOUR
DESK, SERVER = address("10.0.1.50"), address("10.0.0.10")
SUBNET = address("10.0.7.1") + np.arange(254)
OUTSIDER = address("203.0.113.9")
_BENCHMARK_RANGE = address("198.18.0.0")

UDP = {"proto": "udp"}
PING = {"proto": "icmp", "orig_port": 8, "port": 0, "conn_state": "OTH"}


def scattered(rng, count):
    """Outside hosts, few of which share a subnet."""
    return _BENCHMARK_RANGE + 256 * rng.integers(512, size=count) + rng.integers(1, 255, count)


def random_times(rng, count, seconds):
    return np.sort(rng.uniform(0, seconds, count))


def timer(rng, interval, seconds, jitter=0.0):
    """Each pause is the interval, give or take the share `jitter` of it."""
    return np.cumsum(interval * rng.uniform(1 - jitter, 1 + jitter, int(seconds / interval)))


def rounds(rng, hosts, interval, seconds):
    """Every host in quick succession, once an interval: the times, and whose they are."""
    times = timer(rng, interval, seconds, 0.002)[:, None] + 0.02 * np.arange(len(hosts))
    return times.ravel(), np.tile(hosts, len(times))


def probes(rng, times, orig, resp, port, answered=0.01, **fields):
    dropped = rng.uniform(0.05, 0.95)
    shares = {"S0": dropped * (1 - answered), "REJ": (1 - dropped) * (1 - answered)}
    states = choose(rng, len(times), shares | {"RSTO": answered})
    return draft(times, orig=orig, resp=resp, port=port, **{"conn_state": states} | fields)


def sessions(rng, times, orig, resp, port, sent, received, seconds=0.3, spread=0.02, **fields):
    """Connections whose sizes vary about these medians by the log-normal `spread`."""
    count = len(times)
    return draft(
        times,
        orig=orig,
        resp=resp,
        port=port,
        duration=around(rng, count, seconds, 0.2),
        orig_bytes=around(rng, count, sent, spread),
        resp_bytes=around(rng, count, received, spread),
        **fields,
    )


def pings(times, orig, resp, answered, size=56):
    return draft(times, orig=orig, resp=resp, orig_bytes=size, resp_bytes=size * answered, **PING)


def quiet_hours(rng, hours=1.0):
    """A trickle of web visits before a scenario's start, for it to stand out against."""
    times = random_times(rng, int(200 * hours), hours * HOUR) - hours * HOUR
    return sessions(rng, times, scattered(rng, len(times)), SERVER, 80, 500, 9000, spread=0.8)


def text(number):
    return str(ipaddress.ip_address(int(number)))


def random_words(rng, count, length, letters="abcdefghijklmnopqrstuvwxyz234567"):
    return ["".join(word) for word in rng.choice(list(letters), (count, length))]


def lookups(times, names, answers=None, orig=DESK, resp=SERVER, kind="A", exists=True):
    """DNS records. `names`, `answers` (addresses as integers) and `exists` are one or many."""
    count = len(times)
    fields = {
        "ts": times,
        "id.orig_h": text(orig),
        "id.resp_h": text(resp),
        "id.resp_p": 53,
        "proto": "udp",
        "query": names,
        "qtype_name": kind,
        "rcode_name": np.where(exists, "NOERROR", "NXDOMAIN"),
        "answers": None if answers is None else list(map(text, np.broadcast_to(answers, count))),
    }
    columns = {
        name: np.broadcast_to(fields.get(name), count).tolist() for name in LOG_SCHEMAS["dns"]
    }
    return Events(dns=pl.DataFrame(columns, LOG_SCHEMAS["dns"]))


def named(name, make):
    """The scenario, with each of its targets looked up under this name first."""

    def with_lookups(rng):
        parts = make(rng)
        targets = pl.concat(parts)["resp"].unique().sort().to_numpy()
        return [*parts, lookups(np.zeros(len(targets)), name, targets)]

    return with_lookups


def browsing(rng, hours, orig=DESK):
    """Visits to many sites, each looked up first: the cover under which an implant works."""
    count = int(120 * hours)
    times, sites = random_times(rng, count, hours * HOUR), rng.integers(300, size=count)
    servers, names = scattered(rng, 300)[sites], [f"www.site{site}.example" for site in sites]
    visits = sessions(rng, times, orig, servers, 443, 900, 20_000, spread=1)
    return [visits, lookups(times - 0.05, names, servers, orig)]
