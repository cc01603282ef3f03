"""What the built-in rules and a baseline find, on public and simulated traffic.

Run `python -m benchmarks.incidents`. The rules were tuned on these files and on other seeds of
these scenarios, so the figures show that they fit, not how they do on another network.
"""

from dataclasses import replace

import numpy as np
import polars as pl

from benchmarks.harness import public_data
from benchmarks.scenarios.suite import SCENARIOS, families_found, is_right
from flowmoth.core.events import END_TIME
from flowmoth.core.tally import Tally
from flowmoth.features.windows.counter import WindowFeatures
from flowmoth.io.ordering.external_sort import by_end
from flowmoth.pipeline.baseline import train_baseline
from flowmoth.pipeline.incident_metrics import incident_metrics
from flowmoth.pipeline.inputs import open_inputs, read
from flowmoth.simulate.network import simulate_connections
from flowmoth.workflows.detect import detect

# The attackers are those that the publishers name. The families are model-labelled.
ATTACKS = (
    ("captures/scans/synscan.pcapng", "172.16.0.8", "port scan"),
    ("captures/scans/icmp-sweep.pcap", "192.168.1.109", "host sweep"),
    ("connections/unlabelled/vertical-scan.conn.json.gz", "192.168.1.9", "port scan"),
    ("connections/unlabelled/nmap-scans.conn.json.gz", "172.16.1.11", "port scan"),
    ("connections/unlabelled/nmap-scans.conn.json.gz", "172.16.1.11", "host sweep"),
    # Published as a port scan, but all of its 2,300 SYNs go to one port.
    ("connections/formats/nfdump-portscan.csv.gz", "147.32.80.119", "flood"),
    ("connections/labelled/iot23-34-1.conn.log.labeled.gz", "192.168.1.195", "flood"),
    ("connections/labelled/iot23-34-1.conn.log.labeled.gz", "192.168.1.195", "beacon"),
    ("connections/labelled/ctu-sme-11-win7-remcos.conn.log.labeled.gz", "192.168.1.107", "beacon"),
    ("connections/formats/rotated", "73.54.23.243", "beacon"),
)
ORDINARY_LOGS = "connections/benign/*"
ORDINARY_CAPTURES = "captures/[lpu]*/*.pcap*"
LABELLED_PCS = "connections/labelled/ctu-normal-*"
OFFICE_DAY = "connections/benign/m57-office-day18.conn.log.gz"
UNTUNED_SEEDS = range(100, 110)


def rank_of(incidents, source, family):
    """From 1, or None if the source has no incident of this family."""
    fits = [found.family == family and source in found.sources for found in incidents]
    return fits.index(True) + 1 if any(fits) else None


def halves(path):
    """A log's connections before and after the middle of its time."""
    connections = read(path).context.with_columns(label=pl.lit(None, pl.String))
    early = END_TIME.lt((END_TIME.min() + END_TIME.max()) / 2)
    return connections.filter(early), connections.filter(~early)


def with_upload(connections, seed):
    """The connections, and a simulated upload from the busiest of their sources."""
    start = float(np.median(connections["ts"]))
    upload = simulate_connections(seed, 0.5, ["upload"], hosts=1, start=start)
    source = pl.lit(connections["id.orig_h"].mode().min()).alias("id.orig_h")
    upload = upload.filter(label="upload").with_columns(source)
    return by_end([connections, upload]), upload["id.resp_h"][0]


def batches_of(connections):
    return [replace(WindowFeatures(Tally()).push(connections), labels=None, families=None)]


def against_baseline(detector, connections):
    return detect(connections, detector)


def print_attacks(data):
    print("| File | Attacker | Family | Rank | Incidents |\n|---|---|---|---|---|")
    for name, source, family in ATTACKS:
        found = detect(data / name)
        rank = rank_of(found, source, family) or "missed"
        print(f"| {_short(data / name)} | {source} | {family} | {rank} | {len(found)} |")


def print_ordinary(data):
    print("\n| Ordinary traffic | Incidents |\n|---|---|")
    for path in sorted(data.glob(ORDINARY_LOGS)):
        print(f"| {_short(path)} | {len(detect(path))} |")
    counts = [len(detect(path)) for path in data.glob(ORDINARY_CAPTURES)]
    print(f"| {len(counts)} ordinary captures | {sum(counts)} |")
    print("\n| Exposed PC | Incidents | False | Sources found |\n|---|---|---|---|")
    for path in sorted(data.glob(LABELLED_PCS)):
        figures = incident_metrics(open_inputs(path).events_with_batches())
        row = "{incidents} | {false_incidents} | {attackers_found:,} of {attackers:,}"
        print(f"| {_short(path)} | {row.format(**figures)} |")


def print_baselines(data):
    print("\n| Log | Incidents in the second half | Uploads found | With one in the baseline |")
    print("|---|---|---|---|")
    for path in sorted(data.glob(ORDINARY_LOGS)):
        first, second = halves(path)
        detectors = [
            train_baseline(batches_of(rows), tally=Tally())
            for rows in (first, with_upload(first, seed=9)[0])
        ]
        trials = [with_upload(second, seed) for seed in range(3)]
        found = [
            sum(any(to in i.targets for i in against_baseline(one, rows)) for rows, to in trials)
            for one in detectors
        ]
        ordinary = len(against_baseline(detectors[0], second))
        print(f"| {_short(path)} | {ordinary} | {found[0]} of 3 | {found[1]} of 3 |")


def print_scenarios():
    print("\n| Simulated | Runs | Right | Wrong |\n|---|---|---|---|")
    for family in dict.fromkeys(family for family, _, _ in SCENARIOS):
        places = [place for place, scenario in enumerate(SCENARIOS) if scenario[0] == family]
        runs = [(place, seed) for place in places for seed in UNTUNED_SEEDS]
        wrong = [SCENARIOS[run[0]][1] for run in runs if not is_right(run[0], families_found(*run))]
        listed = "; ".join(f"{name} ({wrong.count(name)})" for name in dict.fromkeys(wrong))
        print(f"| {family} | {len(runs)} | {len(runs) - len(wrong)} | {listed} |")


def _short(path):
    return path.name.partition(".")[0]


if __name__ == "__main__":
    for print_table in (print_attacks, print_ordinary, print_baselines):
        print_table(public_data())
    print_scenarios()
