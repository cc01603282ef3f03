"""`flowmoth detect` from Zeek's logs to incidents, with every detection and no model.

The logs are `copies` of the real benign days at 600 connections a second, in the page cache. A
fifth of the connections are the internet's scans of exposed hosts, and so are findings. Figures are
those of the whole command, start-up included, after a run that compiles: the best of two runs, and
one for the largest. CPU time is taken on one core. The peer only parses the connections' TSV files.
The result may be partial, if a source or a target in the copies passes the limit of rows.
"""

import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.copies import LOGS, busy_network, write_rotated
from benchmarks.harness import Cost, Measurement, best_time, cost_of_flowmoth, parsed_by_pandas

RATE, CONNECTIONS = 600, 3_000_000


def _write(folder: Path, connections: int, logs=("conn",), format="tsv") -> int:
    """Returns the number of records."""
    shutil.rmtree(folder, ignore_errors=True)
    counts = []
    steps = busy_network(RATE, connections / RATE, logs)
    write_rotated((counts.append(len(step)) or step for step in steps), folder, format)
    return sum(counts)


def _detect(folder: Path, cores: int, repeats: int = 2) -> Cost:
    command = ["detect", folder, "--format", "json"]
    runs = [cost_of_flowmoth(command, cores, may_be_partial=True) for _ in range(repeats)]
    return Cost(*map(min, zip(*runs, strict=True)))


def measure(connections: int = CONNECTIONS) -> Iterator[Measurement]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name, "logs")
        _write(folder, 20_000)
        _detect(folder, 1, 1)

        count = _write(folder, connections)
        peer = best_time(lambda: sum(map(parsed_by_pandas, folder.iterdir())), 3, time.process_time)
        one, two = _detect(folder, 1), _detect(folder, 2)
        each = one.cpu_seconds / count
        yield Measurement(
            f"Zeek TSV to incidents, {count:,} connections",
            f"{one.cpu_seconds:.1f} CPU s, {one.cpu_seconds / peer:.1f} times the peer's",
            f"pandas parses: {peer:.1f} CPU s",
            peer / one.cpu_seconds,
        )
        yield Measurement(
            "The same on two cores",
            f"{two.seconds:.1f} s, {two.megabytes:,.0f} MB",
            f"one core: {one.seconds:.1f} s",
            one.seconds / two.seconds,
        )
        for work, logs, format in (
            ("With dns, ssl and http logs", LOGS, "tsv"),
            ("All four as JSON", LOGS, "json"),
        ):
            records = _write(folder, connections, logs, format)
            cost = _detect(folder, 1)
            yield Measurement(
                f"{work}, {records:,} records",
                f"{cost.cpu_seconds / records / each:.2f} times that CPU a record",
            )
        count = _write(folder, 10 * connections)
        large = _detect(folder, 2, 1)
        yield Measurement(
            f"Zeek TSV on two cores, {count:,} connections",
            f"{large.seconds:.0f} s, {large.seconds / two.seconds:.1f} times the time and "
            f"{large.cpu_seconds / two.cpu_seconds:.1f} times the CPU, {large.megabytes:,.0f} MB",
        )
