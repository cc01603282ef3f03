"""The memory of `detect` when one source or one target has millions of peers.

Each log is one simulated attack of unanswered SYNs within an hour, every one from or to another
address. It passes a stated limit, so the command ends with exit code 3. The run checks that one
incident still counts every connection.
"""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import Measurement, cost_of_flowmoth
from flowmoth.simulate.network import START
from flowmoth.simulate.records import address, draft, finish
from flowmoth.simulate.zeek import write_zeek

CONNECTIONS = 2_500_000
_PIECE = 250_000
_HOST, _OUTSIDE = address("10.0.0.10"), address("11.0.0.0")


def _syns(count: int, many: str, port: int) -> Iterator[pl.DataFrame]:
    rng = np.random.default_rng(0)
    for first in range(0, count, _PIECE):
        turns = np.arange(first, min(first + _PIECE, count))
        ends = {"orig": _HOST, "resp": _HOST, many: _OUTSIDE + turns}
        times = START + 3000 * turns / count
        yield finish([draft(times, port=port, conn_state="S0", **ends)], rng)


def measure(connections: int = CONNECTIONS) -> Iterator[Measurement]:
    with tempfile.TemporaryDirectory() as folder:
        log, output = Path(folder, "conn.log"), Path(folder, "incidents.json")
        for work, many, port in (("A flood from", "orig", 80), ("A sweep of", "resp", 445)):
            write_zeek(_syns(connections, many, port), log)
            cost = cost_of_flowmoth(["detect", log, "--format", "json"], 0, True, output)
            counted = [json.loads(line)["connections"] for line in output.read_text().splitlines()]
            assert counted == [connections], counted
            yield Measurement(
                f"{work} {connections:,} addresses",
                f"{cost.seconds:.0f} s, {cost.cpu_seconds:.0f} CPU s, {cost.megabytes:,.0f} MB",
            )
