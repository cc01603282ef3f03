"""What every benchmark shares: the public data, clocks and the shape of a result."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple


@dataclass(frozen=True)
class Measurement:
    work: str
    ours: str
    peer: str = ""
    ratio: float | None = None
    """How many times as fast as the peer flowmoth was."""


def public_data() -> Path:
    folder = os.environ.get("FLOWMOTH_DATA")
    if not folder:
        sys.exit("Set FLOWMOTH_DATA to the folder of public data (see docs/data.md).")
    return Path(folder)


def best_time(
    work: Callable[[], object], repeats: int = 3, clock: Callable[[], float] = time.perf_counter
) -> float:
    """The shortest of several runs, in seconds: noise only ever adds time."""
    times = []
    for _ in range(repeats):
        start = clock()
        work()
        times.append(clock() - start)
    return min(times)


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


# A child's peak memory starts at its parent's size, so a small parent stands in between.
_WATCHER = """
import os, resource, subprocess, sys, time
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[1]) or None])
start = time.perf_counter()
done = subprocess.run(sys.argv[3:], stdout=open(sys.argv[2], "wb"))
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - start, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
sys.exit(done.returncode)
"""


def cost_of_flowmoth(
    arguments: Sequence[object],
    cores: int = 0,
    may_be_partial: bool = False,
    output: object = os.devnull,
) -> Cost:
    """Run one command on so many cores or on all."""
    watcher = [sys.executable, "-c", _WATCHER, cores, output]
    command = [*watcher, sys.executable, "-m", "flowmoth", *arguments]
    # Polars leaves its allocator's settings in the environment, and a user's shell has none.
    clean = {name: value for name, value in os.environ.items() if name != "_RJEM_MALLOC_CONF"}
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=clean)
    if done.returncode not in ((0, 3) if may_be_partial else (0,)):
        raise RuntimeError(done.stderr)
    return Cost(*map(float, done.stdout.split()))


def run_flowmoth(arguments: Sequence[object]) -> tuple[float, float]:
    """Seconds and peak memory in MB."""
    cost = cost_of_flowmoth(arguments)
    return cost.seconds, cost.megabytes


def parsed_by_pandas(log: Path) -> int:
    """The peer for Zeek's TSV files. Returns the number of records."""
    import pandas as pd

    with log.open() as file:
        names = next(line for line in file if line.startswith("#fields")).split()[1:]
    return len(pd.read_csv(log, sep="\t", names=names, comment="#", na_values="-"))
