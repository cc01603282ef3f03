"""Small made-up traffic, and judging it."""

import numpy as np
import polars as pl

from flowmoth.core.events import LOG_SCHEMAS, Events
from flowmoth.core.site_options import SiteOptions
from flowmoth.core.tally import Tally
from flowmoth.pipeline.analyzer import judge_all
from flowmoth.pipeline.setup import Setup

START = 1_700_000_000.0
DESK, SERVER, OUTSIDER = "10.0.1.50", "10.0.0.10", "203.0.113.9"
_DEFAULTS = {
    "proto": "tcp",
    "duration": 0.3,
    "orig_bytes": 600,
    "resp_bytes": 1500,
    "conn_state": "SF",
    "qtype_name": "A",
    "rcode_name": "NOERROR",
}
REFUSED = {"conn_state": "REJ", "orig_bytes": 0, "resp_bytes": 0}


def records(log, times, source=DESK, target=OUTSIDER, port=443, **fields):
    """Records of a log at these seconds from `START`. Any field may be one value or one a record.

    Records at the same time between the same hosts share a uid.
    """
    times = np.asarray(times, float)
    given = _DEFAULTS | {"ts": START + times, "id.orig_h": source, "id.resp_h": target}
    given |= {"id.resp_p": port, "id.orig_p": 32768 + (times * 7).astype(int) % 28000} | fields
    rows = pl.DataFrame(
        {
            name: value if np.ndim(value := given.get(name)) else [value] * len(times)
            for name in LOG_SCHEMAS[log]
        },
        LOG_SCHEMAS[log],
        strict=False,
    )
    uid = pl.format("C{}", pl.struct("ts", "id.orig_h", "id.resp_h", "id.resp_p").hash())
    return Events(**{log: rows.with_columns(uid=pl.coalesce("uid", uid))})


def connections(times, *ends, **fields):
    return records("conn", times, *ends, **fields)


def lookups(times, query, source=DESK, target="10.0.0.2", **fields):
    return records("dns", times, source, target, 53, proto="udp", query=query, **fields)


def timer(period, count, jitter=0.0, seed=0):
    return np.cumsum(period * np.random.default_rng(seed).uniform(1 - jitter, 1 + jitter, count))


def judge(*steps, tally=None, model=None, **options):
    """The options are `detect`'s."""
    tally = Tally() if tally is None else tally
    return judge_all(
        [Events.concat(steps)], Setup.load(tally, SiteOptions(**options), model), tally
    )


def incidents(*steps, **options):
    return judge(*steps, **options).incidents
