"""Logs that the tests write piece by piece, and running `detect` on them with a state."""

import io
import threading
from dataclasses import replace

import polars as pl

from flowmoth.core.events import Events, record_times
from flowmoth.core.tally import Tally
from flowmoth.io.ordering.external_sort import by_end
from flowmoth.workflows.detect import stream_detections
from tests.traffic import DESK, OUTSIDER, REFUSED, SERVER, START, connections, timer

HOUR, DAY = 3600, 86_400


def beacon(days, source=DESK, target=OUTSIDER, since=0.0, period=300):
    times = since + timer(period, int(days * DAY / period), 0.05)
    return connections(times, source, target, 8443, orig_bytes=310, resp_bytes=120)


def scan(at, source="10.0.1.66", target=SERVER):
    ports = list(range(1, 301))
    return connections([at + port / 10 for port in ports], source, target, ports, **REFUSED)


def chatter(days):
    """Harmless traffic that keeps the clock going."""
    times = timer(200, int(days * DAY / 200), 0.99, seed=1)
    desks = [f"10.0.1.{7 + int(time * 1000) % 3}" for time in times]
    return connections(times, desks, SERVER, 443, resp_bytes=(times % 9000).astype(int))


def rows_of(*steps):
    return by_end([Events.concat(steps).conn])


def during(rows, start, end):
    times = record_times(rows) - START
    return rows.filter((times >= start) & (times < end))


def header(rows, log="conn"):
    return f"#separator \\x09\n#path\t{log}\n#fields\t{chr(9).join(rows.columns)}\n".encode()


def lines(rows):
    text = io.BytesIO()
    rows.with_columns(pl.col(pl.Float64).round(6)).write_csv(
        text, include_header=False, separator="\t", null_value="-"
    )
    return text.getvalue()


def log_text(rows, log="conn"):
    return header(rows, log) + lines(rows)


def append(path, data):
    with path.open("ab") as file:
        file.write(data)


def follow_once(path, state, tally=None, **options):
    """The events of a service that reads all there is, and is then stopped."""
    (stop := threading.Event()).set()
    tally = Tally() if tally is None else tally
    return list(
        stream_detections(path, follow=True, state=state, stop=stop, tally=tally, **options)
    )


def settled(incidents):
    """Without what depends on how the traffic was cut."""
    return [replace(one, status="closed", merged=()) for one in incidents]
