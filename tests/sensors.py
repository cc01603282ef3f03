"""Simulated connections as each kind of flow meter would log their packets."""

import json
from datetime import UTC, datetime

import polars as pl

from flowmoth.simulate.exchange import ACK, FIN, PSH, RST, SYN, packets_of

ENDS = ("source", "source_port", "target", "target_port", "proto")
_NUMBERS = {"icmp": 1, "tcp": 6, "udp": 17}
_ETHERNET, _SHORTEST_FRAME = 14, 60
_REPLY = pl.col("reply")
_SPAN = {"start": pl.col("time").min(), "end": pl.col("time").max()}


def packets(connections):
    """One row a packet, with its connection's ends, its `time` in seconds and its IP `length`."""
    ends = connections.select(
        source="id.orig_h",
        source_port="id.orig_p",
        target="id.resp_h",
        target_port="id.resp_p",
        proto="proto",
        service="service",
    )
    sent, tcp = packets_of(connections), pl.col("proto") == "tcp"
    syn_options = 20 * ((pl.col("flags") & SYN) != 0)
    length = 20 + pl.col("size") + pl.when(tcp).then(20 + syn_options).otherwise(8)
    return sent.hstack(ends[sent["connection"]]).with_columns(
        time=pl.col("time") / 1e6,
        flags=pl.when(tcp).then("flags").otherwise(0),
        length=length,
        frame=(length + _ETHERNET).clip(_SHORTEST_FRAME),
    )


def _since_start(seconds):
    return ((pl.col("time") - pl.col("time").min().over("connection")) // seconds).alias("report")


def _two_way(sent, report, size="frame"):
    sides = {}
    for side, own in (("out", ~_REPLY), ("back", _REPLY)):
        sides[f"packets_{side}"] = own.sum()
        sides[f"bytes_{side}"] = (pl.col(size) * own).sum()
        sides[f"flags_{side}"] = (pl.col("flags") * own).bitwise_or()
    flows = sent.group_by("connection", report, maintain_order=True)
    flows = flows.agg(pl.col(*ENDS, "service").first(), **_SPAN, **sides)
    return flows.sort("end", maintain_order=True).iter_rows(named=True)


def _one_way(sent, report):
    def either(own, other):
        return pl.when(_REPLY).then(other).otherwise(own).alias(own)

    flows = sent.group_by("connection", "reply", report, maintain_order=True).agg(
        pl.col(ENDS).first(),
        pl.col("flags").bitwise_or(),
        **_SPAN,
        packets=pl.len(),
        bytes=pl.col("length").sum(),
    )
    pairs = ("source", "target"), ("source_port", "target_port")
    flows = flows.with_columns(either(*pair[::way]) for pair in pairs for way in (1, -1))
    return flows.sort("end", maintain_order=True).iter_rows(named=True)


def _date(seconds, between=" "):
    return datetime.fromtimestamp(seconds, UTC).isoformat(between, "milliseconds")[:-6]


def _letters(flags, blank=""):
    named = {"A": ACK, "P": PSH, "R": RST, "S": SYN, "F": FIN}
    return "".join(letter if flags & bit else blank for letter, bit in named.items())


def _lines(header, rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in [header.split(), *rows])


def eve(sent):
    def event(flow):
        ports = ("icmp_type", "icmp_code") if flow["proto"] == "icmp" else ("src_port", "dest_port")
        counts = {
            f"{name}_to{end}": flow[f"{unit}_{side}"]
            for name, unit in (("pkts", "packets"), ("bytes", "bytes"))
            for end, side in (("server", "out"), ("client", "back"))
        }
        times = {name: _date(flow[name], "T") + "000+0000" for name in ("start", "end")}
        flags = {"tcp_flags_ts": flow["flags_out"], "tcp_flags_tc": flow["flags_back"]}
        return {
            "timestamp": times["end"],
            "flow_id": flow["connection"],
            "event_type": "flow",
            "src_ip": flow["source"],
            "dest_ip": flow["target"],
            ports[0]: flow["source_port"],
            ports[1]: flow["target_port"],
            "proto": flow["proto"].upper(),
            "app_proto": {"ssl": "tls", None: "failed"}.get(flow["service"], flow["service"]),
            "flow": counts | times,
            "tcp": {name: f"{bits:02x}" for name, bits in flags.items()},
        }

    flows = _two_way(sent, _since_start(1e9))
    return "".join(json.dumps(event(flow), separators=",:") + "\n" for flow in flows)


def argus(sent):
    """With a status report every five seconds."""

    def row(flow):
        source, source_port, target, target_port, proto = (flow[name] for name in ENDS)
        state = f"{_letters(flow['flags_out'])}_{_letters(flow['flags_back'])}"
        if proto == "icmp":
            source_port, target_port, state = f"{source_port:#06x}", "0x0000", "ECO"
        elif proto == "udp":
            state = "CON" if flow["packets_back"] else "INT"
        counts = (
            flow[f"{unit}_{side}"] for unit in ("packets", "bytes") for side in ("out", "back")
        )
        times = f"{flow['start']:.6f}", f"{flow['end'] - flow['start']:.6f}"
        return *times, proto, source, source_port, target, target_port, state, *counts

    header = (
        "StartTime Dur Proto SrcAddr Sport DstAddr Dport State SrcPkts DstPkts SrcBytes DstBytes"
    )
    return _lines(header, map(row, _two_way(sent, _since_start(5))))


def _netflow(sent):
    """With an active timeout of a minute, under the names of nfdump's JSON."""
    for flow in _one_way(sent, _since_start(60)):
        ports = flow["source_port"], flow["target_port"]
        if flow["proto"] == "icmp":
            ports = 0, 0 if flow["reply"] else 256 * flow["source_port"]
        yield {
            "first": _date(flow["start"], "T"),
            "last": _date(flow["end"], "T"),
            "proto": _NUMBERS[flow["proto"]],
            "src4_addr": flow["source"],
            "src_port": ports[0],
            "dst4_addr": flow["target"],
            "dst_port": ports[1],
            "in_packets": flow["packets"],
            "in_bytes": flow["bytes"],
            "tcp_flags": "..." + _letters(flow["flags"], "."),
        }


def nfdump(sent, fields=10):
    header = "firstSeen lastSeen proto srcAddr srcPort dstAddr dstPort packets bytes flags"
    rows = (list(flow.values())[:fields] for flow in _netflow(sent))
    return _lines(" ".join(header.split()[:fields]), rows)


def nfdump_json(sent):
    return json.dumps(list(_netflow(sent)), indent="\t")


def firewall(sent):
    """A row at set-up and one at teardown, with payload bytes and no packets or flags."""

    def rows(flow):
        source, source_port, target, target_port, proto = (flow[name] for name in ENDS)
        ports = (0, 256 * source_port) if proto == "icmp" else (source_port, target_port)
        ends = _date(flow["start"]), source, target, *ports, proto, "......"
        yield flow["start"], (*ends, 0, 0, 0, 0, 0)
        lasted = round(flow["end"] - flow["start"], 3)
        yield flow["end"], (*ends, lasted, 0, flow["bytes_out"], 0, flow["bytes_back"])

    events = [one for flow in _two_way(sent, _since_start(1e9), "size") for one in rows(flow)]
    events.sort(key=lambda event: event[0])
    return _lines("ts sa da sp dp pr flg td ipkt ibyt opkt obyt", (row for _, row in events))


def aws(sent, with_flags=False, exact=True):
    """With an interval of a minute. Unless `exact`, a row has the times of its whole interval."""

    def row(flow):
        ports = (0, 0) if flow["proto"] == "icmp" else (flow["source_port"], flow["target_port"])
        times = int(flow["start"]), int(flow["end"])
        times = times if exact else (times[0] // 60 * 60, times[0] // 60 * 60 + 58)
        shown = FIN | SYN | RST | (ACK if flow["reply"] and flow["flags"] & SYN else 0)
        return (
            *(2 + with_flags, 123456789012, "eni-0000000a", flow["source"], flow["target"], *ports),
            *(_NUMBERS[flow["proto"]], flow["packets"], flow["bytes"]),
            *(*times, "ACCEPT", "OK"),
            *[flow["flags"] & shown] * with_flags,
        )

    header = "version account-id interface-id srcaddr dstaddr srcport dstport protocol packets "
    header += "bytes start end action log-status" + " tcp-flags" * with_flags
    return _lines(header, map(row, _one_way(sent, pl.col("time").alias("report") // 60)), " ")


def azure(sent):
    """A virtual network's log, with a report every five minutes."""
    flows, tuples = list(_two_way(sent, _since_start(300))), []
    last = {flow["connection"]: flow["report"] for flow in flows}
    for flow in flows:
        ends = "{source},{target},{source_port},{target_port},".format(**flow)
        ends += f"{_NUMBERS[flow['proto']]},O"
        counts = "{packets_out},{bytes_out},{packets_back},{bytes_back}".format(**flow)
        if flow["report"] == 0:
            tuples.append(f"{flow['start'] * 1000:.0f},{ends},B,NX,0,0,0,0")
        stage = "E" if flow["report"] == last[flow["connection"]] else "C"
        tuples.append(f"{(flow['end'] + 1) * 1000:.0f},{ends},{stage},NX,{counts}")
    groups = [{"rule": "AllowAll", "flowTuples": sorted(tuples)}]
    record = {"flowLogVersion": 4, "flowRecords": {"flows": [{"flowGroups": groups}]}}
    return json.dumps({"records": [record]}, separators=",:")


WRITERS = {
    "eve": eve,
    "argus": argus,
    "nfdump": nfdump,
    "nfdump-no-flags": lambda sent: nfdump(sent, fields=9),
    "nfdump-json": nfdump_json,
    "firewall": firewall,
    "aws": aws,
    "aws-flags": lambda sent: aws(sent, with_flags=True),
    "azure": azure,
}
