"""What the built-in detections find, on public and simulated traffic.

Run `python -m benchmarks.incidents`. The rules were written with these files and with other seeds
of these scenarios, so the figures show that they fit, not how they do on another network.
"""

from typing import NamedTuple

from benchmarks.harness import public_data
from benchmarks.scenarios.suite import SCENARIOS, families_found, is_right
from flowmoth.pipeline.incident_metrics import incident_metrics
from flowmoth.pipeline.inputs import open_inputs
from flowmoth.triage.stories import tell_stories
from flowmoth.workflows.detect import detect


class Answer(NamedTuple):
    """From the data's notes. Families, and answers that no publisher gives, are model-labelled."""

    path: str
    family: str
    host: str
    peer: str | None = None

    @property
    def name(self):
        return self.path.rpartition("/")[2].partition(".")[0]


_FOLDERS = "zeek/attacked/"
ANSWERS = (
    Answer(_FOLDERS + "zetaswitch", "beacon", "192.168.2.115", "172.208.51.75"),
    Answer(_FOLDERS + "comfoo", "beacon", "192.168.99.52", "68.183.138.51"),
    Answer(_FOLDERS + "trickbot", "beacon", "172.16.9.233"),
    Answer(_FOLDERS + "hancitor", "beacon", "10.0.0.113", "asinvotheir.com"),
    Answer(_FOLDERS + "proxy", "beacon", "10.136.0.18", "honestimnotevil.com"),
    Answer(_FOLDERS + "server-3-days", "beacon", "64.225.56.201", "73.54.23.243"),
    Answer(_FOLDERS + "simda", "domain generation", "fd77:48a1:c0bb:0:b96c:506d:6c7f:e8be"),
    Answer(_FOLDERS + "hydra", "password guessing", "192.168.16.132", "192.168.16.130"),
    Answer(_FOLDERS + "apt29-day1", "lateral movement", "10.0.1.4", "10.0.1.6"),
    Answer(_FOLDERS + "lsass-upload", "upload", "192.168.56.30", "10.0.5.14"),
    Answer("captures/dns/andiodine-mx.pcap.xz", "dns tunnel", "172.16.1.15", "ggy666.tk"),
    Answer("captures/dns/dns2tcp-key.pcap.xz", "dns tunnel", "192.168.68.114", "ggy666.tk"),
    Answer("captures/dns/dnscat2-txt.pcap.xz", "dns tunnel", "192.168.68.62", "ggy666.tk"),
    Answer("captures/dns/ozymandns.pcap.xz", "dns tunnel", "192.168.117.128", "ggy666.tk"),
    Answer("captures/guessing/ssh.pcap", "password guessing", "192.168.56.1"),
    Answer("captures/guessing/ftp.pcap", "password guessing", "192.168.56.1"),
    Answer("captures/guessing/rdp-spray.pcap", "password guessing", "51.235.163.75"),
    Answer("captures/scans/synscan.pcapng", "port scan", "172.16.0.8"),
    Answer("captures/scans/icmp-sweep.pcap", "host sweep", "192.168.1.109"),
    Answer("connections/unlabelled/vertical-scan.conn.json.gz", "port scan", "192.168.1.9"),
    Answer("connections/unlabelled/nmap-scans.conn.json.gz", "port scan", "172.16.1.11"),
    Answer("connections/unlabelled/nmap-scans.conn.json.gz", "host sweep", "172.16.1.11"),
    # Published as a port scan, but all of its 2,300 SYNs go to one port.
    Answer("connections/formats/nfdump-portscan.csv.gz", "flood", "147.32.80.119"),
    Answer(
        "connections/labelled/iot23-34-1.conn.log.labeled.gz",
        "flood",
        "192.168.1.195",
        "123.59.209.185",
    ),
    Answer("connections/labelled/iot23-34-1.conn.log.labeled.gz", "beacon", "192.168.1.195"),
    Answer(
        "connections/labelled/ctu-sme-11-win7-remcos.conn.log.labeled.gz", "beacon", "192.168.1.107"
    ),
    Answer("connections/formats/rotated", "beacon", "73.54.23.243"),
)
ORDINARY_LOGS = "connections/benign/*"
ORDINARY = ("zeek/benign/*", ORDINARY_LOGS, "captures/[lpu]*/*.pcap*", "captures/dns/benign*")
LABELLED_PCS = "connections/labelled/ctu-normal-*"
OFFICE_DAY = "connections/benign/m57-office-day18.conn.log.gz"
UNTUNED_SEEDS = range(100, 110)


def rank_of(incidents, answer):
    """From 1, or None if no incident has the answer's family, host and peer."""
    wanted = {answer.host, answer.peer} - {None}
    fits = [
        one.family == answer.family and wanted <= {*one.sources, *one.targets, one.peer}
        for one in incidents
    ]
    return fits.index(True) + 1 if any(fits) else None


def blaming(incidents):
    return [one for one in incidents if one.direction != "inbound"]


def print_attacks(data):
    print("| Input | Family | Rank | Host's rank | Incidents |\n|---|---|---|---|---|")
    for answer in ANSWERS:
        found = detect(data / answer.path)
        hosts = [story.host for story in tell_stories(found)]
        place = hosts.index(answer.host) + 1 if answer.host in hosts else "-"
        rank = rank_of(found, answer) or "missed"
        print(f"| {answer.name} | {answer.family} | {rank} | {place} | {len(found)} |")


def print_ordinary(data):
    print("\n| Ordinary traffic | Inputs | Incidents that blame a home host |\n|---|---|---|")
    for pattern in ORDINARY:
        counts = [len(blaming(detect(path))) for path in data.glob(pattern)]
        print(f"| {pattern} | {len(counts)} | {sum(counts)} |")
    print("\n| Exposed PC | Incidents | False | Sources found |\n|---|---|---|---|")
    for path in sorted(data.glob(LABELLED_PCS)):
        figures = incident_metrics(open_inputs(path).events_with_batches())
        row = "{incidents} | {false_incidents} | {attackers_found:,} of {attackers:,}"
        print(f"| {_short(path)} | {row.format(**figures)} |")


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
    for print_table in (print_attacks, print_ordinary):
        print_table(public_data())
    print_scenarios()
