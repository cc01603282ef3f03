"""Thirty simulated days through `detect --follow`: memory, and the size of the state.

Each day's logs are rotated into a folder that one service follows, and a desk calls its controller
throughout. The service's resident memory is read from /proc (Linux) once it has judged each day.
The benchmark fails unless that beacon ends as one incident with all its calls.
"""

import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import Measurement
from flowmoth.core.events import Events
from flowmoth.errors import StateError
from flowmoth.simulate.network import simulate_events
from flowmoth.simulate.records import address, draft, finish
from flowmoth.simulate.zeek import write_zeek_folder
from flowmoth.state.database import Database
from flowmoth.state.listing import stored_progress
from flowmoth.workflows.incidents import incidents

_DAY = 86_400
_START = 19_700 * _DAY
_DESK, _CONTROLLER = "10.0.9.9", "203.0.113.200"
_CALLS_A_DAY = 288
# Waiting for the usual pauses would only make the benchmark longer.
_SERVICE = """
from flowmoth.cli.main import main
from flowmoth.pipeline import live, schedule
live.COMMIT_SECONDS, schedule.Schedule._pause = 0.0, lambda *_: None
main()
"""


def measure(days: int = 30, hosts: int = 20) -> Iterator[Measurement]:
    with tempfile.TemporaryDirectory() as name:
        (logs := Path(name, "current")).mkdir()
        state, megabytes, sizes, counts = Path(name, "state"), [], [], []
        options = ["detect", "--follow", str(logs), "--state", str(state), "--quiet"]
        command = [sys.executable, "-c", _SERVICE, *options]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as service:
            try:
                for day in range(days):
                    counts.append((events := _traffic(day, hosts)).conn.height)
                    _rotate_in(events, logs)
                    _wait_until_judged(service, state, _START + (day + 0.99) * _DAY)
                    megabytes.append(_resident_megabytes(service.pid))
                    sizes.append(_sizes(state))
            finally:
                service.terminate()
        found = incidents(state)
        calls = [one.connections for one in incidents(state, host=_CONTROLLER)]
    if calls != [days * _CALLS_A_DAY]:
        raise AssertionError(f"the beacon ended as incidents of {calls} connections")
    thirds = (f"{max(part):,.0f}" for part in np.array_split(megabytes, 3))
    yield Measurement(
        f"`--follow` for {days} days, {sum(counts):,} connections",
        f"at most {', '.join(thirds)} MB in each third; {len(found):,} incidents",
    )
    held, (rollups, rest) = sum(counts[-8:]) / 1e6, sizes[-1]
    yield Measurement(
        f"Its state, with the last {held:.2f} million connections and their names",
        f"{rollups / held:,.0f} MB of rollups a million connections, and {rest:,.0f} MB else; "
        f"at most {max(map(sum, sizes)):,.0f} MB",
    )


def _traffic(day: int, hosts: int) -> Events:
    start, rng = _START + day * _DAY, np.random.default_rng(day)
    office = simulate_events(0, 24, ("port scan", "password guessing"), hosts=hosts, start=start)
    times = start + np.arange(_CALLS_A_DAY) * 300 + rng.uniform(0, 20, _CALLS_A_DAY)
    ends = {"orig": address(_DESK), "resp": address(_CONTROLLER), "port": 8443}
    calls = draft(times, **ends, duration=0.3, orig_bytes=310, resp_bytes=120)
    return replace(office, conn=pl.concat([office.conn, finish([calls], rng)]))


def _rotate_in(events: Events, logs: Path) -> None:
    write_zeek_folder(events, written := logs.with_name("written"))
    for path in sorted(written.iterdir(), key=lambda path: path.name == "conn.log"):
        path.replace(logs / path.name)


def _wait_until_judged(service: "subprocess.Popen[bytes]", state: Path, until: float) -> None:
    while service.poll() is None:
        time.sleep(0.3)
        try:
            with Database(state) as database:
                progress = stored_progress(database)
        except StateError:  # not made yet
            continue
        if progress.present >= until and progress.unjudged_since == np.inf:
            return
    raise AssertionError(f"the service ended with status {service.returncode}")


def _resident_megabytes(process: int) -> float:
    status = Path(f"/proc/{process}/status").read_text()
    return int(re.findall(r"VmRSS:\s*(\d+)", status)[0]) / 1024


def _sizes(state: Path) -> tuple[float, float]:
    """Megabytes of rollups, and of the rest, which is bounded."""
    sizes = {path.name: path.stat().st_size / 1e6 for path in state.rglob("*.*")}
    rest = sum(size for name, size in sizes.items() if name.startswith(("copies", "state")))
    return sum(sizes.values()) - rest, rest
