"""`detect --cluster local` on a rotated archive of a busy network: two workers against one."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from benchmarks.copies import busy_network, write_rotated
from benchmarks.harness import Measurement

RATE, HOURS = 200, 4
_MILLIONS = RATE * HOURS * 3600 / 1e6
_LOOK_SECONDS = 0.1


@dataclass
class Run:
    seconds: float = 0.0
    own_cpu: float = 0.0
    worker_cpu: dict[psutil.Process, float] = field(default_factory=dict)
    incidents: bytes = b""


def run_detect(archive: Path, workers: int = 0, kill_after: float = float("inf")) -> Run:
    """After `kill_after` seconds, the busiest worker is killed."""
    cluster = ["--cluster", "local", "--jobs", str(workers)] if workers else []
    command = [sys.executable, "-m", "flowmoth", "detect", archive, "--format=json", *cluster]
    run, start = Run(), time.perf_counter()
    with tempfile.TemporaryFile() as output:
        job = psutil.Popen(command, stdout=output, stderr=subprocess.DEVNULL)
        while job.poll() is None:
            with suppress(psutil.NoSuchProcess):
                run.own_cpu = sum(job.cpu_times()[:2])
                run.worker_cpu |= {child: sum(child.cpu_times()[:2]) for child in job.children()}
            if time.perf_counter() - start > kill_after:
                max(run.worker_cpu, key=run.worker_cpu.get).kill()
                kill_after = float("inf")
            time.sleep(_LOOK_SECONDS)
        run.seconds = time.perf_counter() - start
        output.seek(0)
        run.incidents = output.read()
    if job.returncode or not run.incidents:
        raise RuntimeError(f"{command} ended with {job.returncode} and {len(run.incidents)} bytes")
    return run


def measure() -> Iterator[Measurement]:
    with tempfile.TemporaryDirectory() as folder:
        archive = Path(folder)
        write_rotated(busy_network(RATE, HOURS * 3600), archive)
        alone, one, two = (run_detect(archive, workers) for workers in range(3))
        killed = run_detect(archive, 2, kill_after=two.seconds / 3)
    if any(run.incidents != alone.incidents for run in (one, two, killed)):
        raise RuntimeError("a cluster gave other incidents than one process")
    work = f"{_MILLIONS:.1f} million connections with their names"
    for what, ours, name, peer in (
        ("two workers", two, "one worker", one),
        ("two workers", two, "no cluster", alone),
        ("two workers, one of them killed", killed, "one worker", one),
    ):
        times = f"{ours.seconds:.1f} s", f"{name}: {peer.seconds:.1f} s"
        yield Measurement(f"{work}, {what}", *times, peer.seconds / ours.seconds)
    workers, own = sum(two.worker_cpu.values()) / _MILLIONS, two.own_cpu / _MILLIONS
    yield Measurement(
        "CPU for a million of them", f"{workers:.1f} s in the workers, {own:.1f} s in the command"
    )
