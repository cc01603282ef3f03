"""Small logs of each format, written for these tests."""

import json

FIELDS = (
    "ts uid id.orig_h id.orig_p id.resp_h id.resp_p proto service duration orig_bytes resp_bytes "
    "conn_state orig_pkts resp_pkts"
)
ROWS = (
    "1700000010.250000 Ca 10.0.0.1 40000 10.0.0.2 443 tcp ssl,http 1.500000 100 2000 SF 6 5",
    "1700000001.000000 Cb 10.0.0.3 5353 10.0.0.2 53 udp - - - - S0 1 0",
    "1700000005.000000 Cc 2001:db8::1 128 2001:db8::2 129 icmp - 30.000000 56 56 OTH 1 1",
)
_ENDS = [
    (1700000010.25, "Ca", "10.0.0.1", 40000, "10.0.0.2", 443),
    (1700000001.0, "Cb", "10.0.0.3", 5353, "10.0.0.2", 53),
    (1700000005.0, "Cc", "2001:db8::1", 128, "2001:db8::2", 129),
]
RECORDS = [
    (*_ENDS[0], "tcp", "ssl,http", 1.5, 100, 2000, "SF", 6, 5),
    (*_ENDS[1], "udp", None, None, None, None, "S0", 1, 0),
    (*_ENDS[2], "icmp", None, 30.0, 56, 56, "OTH", 1, 1),
]


def zeek_header(fields=FIELDS, path="conn"):
    return f"#separator \\x09\n#unset_field\t-\n#path\t{path}\n" + tabbed([f"#fields {fields}"])


def tabbed(rows):
    return "".join(row.replace(" ", "\t") + "\n" for row in rows)


def zeek_tsv(rows=ROWS, fields=FIELDS, path="conn"):
    return zeek_header(fields, path) + tabbed(rows)


def json_lines(objects):
    return "".join(json.dumps(one) + "\n" for one in objects)


def zeek_objects():
    pairs = (zip(FIELDS.split(), record, strict=True) for record in RECORDS)
    return [{name: value for name, value in pair if value is not None} for pair in pairs]


def flow_event(to_server="1b", to_client="1b", packets=(6, 5), sizes=(424, 2270), **fields):
    return {
        "timestamp": "2020-01-01T00:00:00.000000+0000",
        "flow_id": 1234567890123456,
        "event_type": "flow",
        "src_ip": "10.0.0.1",
        "src_port": 40000,
        "dest_ip": "10.0.0.2",
        "dest_port": 443,
        "proto": "TCP",
        "app_proto": "tls",
        "flow": {
            "pkts_toserver": packets[0],
            "pkts_toclient": packets[1],
            "bytes_toserver": sizes[0],
            "bytes_toclient": sizes[1],
            "start": "2023-11-15T00:13:30.250000+0200",
            "end": "2023-11-15T00:13:31.750000+0200",
        },
        "tcp": {"tcp_flags_ts": to_server, "tcp_flags_tc": to_client},
        **fields,
    }


DNS_LOG = zeek_tsv(
    ["1700000001.0 Cb 10.0.0.3 5353 10.0.0.2 53 udp example.org"],
    "ts uid id.orig_h id.orig_p id.resp_h id.resp_p proto query",
    path="dns",
)
ARGUS_HEADER = (
    "StartTime,Dur,Proto,SrcAddr,Sport,Dir,DstAddr,Dport,State,TotPkts,TotBytes,SrcBytes,Label\n"
)
ARGUS = ARGUS_HEADER + "".join(
    f"2023/11/14 22:13:{row}\n"
    for row in (
        "30.250000,1.5,tcp,10.0.0.1,40000,   ->,10.0.0.2,443,FSPA_FSPA,12,2748,424,flow=Normal-V1",
        "31.000000,0.0,tcp,10.0.0.1,40001,   ->,10.0.0.2,23,S_RA,2,134,74,flow=From-Botnet-V1-CC3",
        "32.000000,0.0,icmp,10.0.0.2,0x0d03,   ->,10.0.0.1,0x0000,URFIL,1,70,70,flow=Background",
        "33.000000,0.0,arp,10.0.0.2,,  who,10.0.0.1,,CON,2,120,60,flow=Background-ARP",
        "34.000000,0.0,man,0,0,,0,0,STA,0,0,0,",
    )
)
NFDUMP_HEADER = "ts,te,td,sa,da,sp,dp,pr,flg,ipkt,ibyt,opkt,obyt\n"
NFDUMP_TRAILER = "Summary\nflows,bytes,packets,avg_bps,avg_pps,avg_bpp\n4,2640,13,0,0,0\n"


def netflow(source, target, flags, second=30, proto="TCP", packets=1, size=40):
    (sa, sp), (da, dp) = source.split(":"), target.split(":")
    when = f"2023-11-14 22:13:{second}"
    return f"{when},{when},    0.000,{sa},{da},{sp},{dp},{proto},{flags},{packets:8},{size},0,0\n"


NFDUMP = (
    NFDUMP_HEADER
    + netflow("10.0.0.2:443", "10.0.0.1:40000", "...AP.SF", packets=5, size=2200)
    + netflow("10.0.0.1:40001", "10.0.0.2:23", "......S.", size=60)
    + netflow("10.0.0.1:40000", "10.0.0.2:443", "...AP.SF", packets=6, size=340)
    + netflow("10.0.0.2:23", "10.0.0.1:40001", "...A.R..")
    + NFDUMP_TRAILER
)
ARGUS_REPORTS = ARGUS_HEADER + "".join(
    f"{start},{lasted},{proto},10.0.0.1,{port},->,10.0.0.2,443,{state},4,1216,608,\n"
    for start, lasted, proto, port, state in (
        (1000, 0.5, "tcp", 40000, "SPA_SPA"),
        (1000, 4.9, "udp", 40001, "CON"),
        (1005, 4.9, "udp", 40001, "CON"),
        (1200, 0.5, "tcp", 40000, "PA_PA"),
        (1210, 0.1, "udp", 40001, "CON"),
        (1211, 0.1, "udp", 40001, "CON"),
        (1300, 0.5, "tcp", 40000, "FPA_PA"),
        (1301, 0.5, "tcp", 40000, "SPA_SPA"),
        (1302, 0.5, "tcp", 40000, "SPA_SPA"),
        (1700, 0.5, "tcp", 40000, "PA_PA"),
    )
)
AWS_HEADER = (
    "version account-id interface-id srcaddr dstaddr srcport dstport protocol packets bytes "
    "start end action log-status\n"
)
AWS_ROWS = "".join(
    f"2 123456789012 eni-0000000{row}\n"
    for row in (
        "a 10.0.0.2 10.0.0.1 8443 40000 6 5 2200 1700000000 1700000058 ACCEPT OK",
        "a 10.0.0.1 10.0.0.2 40000 8443 6 6 1240 1700000000 1700000058 ACCEPT OK",
        "b 10.0.0.1 10.0.0.2 40000 8443 6 6 1240 1699999980 1700000039 ACCEPT OK",
        "b 10.0.0.2 10.0.0.1 8443 40000 6 5 2200 1699999980 1700000039 ACCEPT OK",
        "a 203.0.113.9 10.0.0.1 40001 22 6 6 4000 1700000010 1700000058 REJECT OK",
        "a - - - - - - - 1700000060 1700000118 - NODATA",
        "a 203.0.113.9 10.0.0.1 0 0 1 2 168 1700000020 1700000058 ACCEPT OK",
        "a 10.0.0.1 203.0.113.9 0 0 1 2 168 1700000020 1700000058 ACCEPT OK",
    )
)


def azure(*tuples, **options):
    groups = [{"rule": "Allow", "flowTuples": tuples}]
    record = {"time": "2023-11-14T22:14:00Z", "flowRecords": {"flows": [{"flowGroups": groups}]}}
    return json.dumps({"records": [record]}, **options)


AZURE_TUPLES = (
    "1700000000250,10.0.0.1,10.0.0.2,40000,443,6,O,B,NX,0,0,0,0",
    "1700000001000,203.0.113.9,10.0.0.1,40001,22,6,I,D,NX,0,0,0,0",
    "1700000002000,203.0.113.9,10.0.0.1,40001,22,6,I,D,NX,0,0,0,0",
    "1700000300250,10.0.0.1,10.0.0.2,40000,443,6,O,C,NX,4,1216,3,2162",
    "1700000400250,10.0.0.1,10.0.0.2,40000,443,6,O,E,NX,2,108,2,108",
    "1700000401000,10.0.0.1,10.0.0.2,40000,443,6,O,B,NX,0,0,0,0",
)
SAMPLES = {
    "aws": AWS_HEADER + AWS_ROWS,
    "azure": azure(*AZURE_TUPLES, indent=1) + "\n",
    "zeek-tsv": zeek_tsv() + "#close\t2023\n" + DNS_LOG + zeek_tsv(),
    "zeek-json": json_lines(zeek_objects() * 2),
    "eve": json_lines([flow_event(), {"event_type": "dns"}, flow_event("02", "14")]),
    "argus": ARGUS + ARGUS_REPORTS,
    "nfdump": NFDUMP + NFDUMP,
}

ENDS = "ts uid id.orig_h id.orig_p id.resp_h id.resp_p"
_CLIENT = (1700000010.5, "Ca", "10.0.0.1", 40000, "10.0.0.2", 443)
OTHER_RECORDS = {
    "dns": (*_CLIENT, "udp", "www.example.org", "TXT", "NOERROR", r"a\x2cb,10.0.0.9"),
    "ssl": (*_CLIENT, None, "Example.org", "TLSv12", "t13", r"O=A\,B", "CN=C", "f1,f2", "ok"),
    "http": (
        *(*_CLIENT, "tcp", "GET", "example.org:8080", "/a,b\\c;=1", 'Café "1.0"'),
        *("http://a.org/from", 12, 404, "text/html,image/png"),
    ),
    "ssh": (*_CLIENT, "tcp", 3, False),
}
_AS_LOGGED = {  # each value in TSV and in JSON
    "dns": {
        "proto": ("udp", "udp"),
        "query": ("WWW.Example.org.", "WWW.Example.org."),
        "qtype_name": ("TXT", "TXT"),
        "rcode_name": ("NOERROR", "NOERROR"),
        "answers": (r"a\x2cb,10.0.0.9", ["a,b", "10.0.0.9"]),
    },
    "ssl": {
        "cipher": ("x", "x"),
        "server_name": ("Example.org", "Example.org"),
        "version": ("TLSv12", "TLSv12"),
        "ja4": ("t13", "t13"),
        "subject": (r"O=A\\,B", r"O=A\,B"),
        "issuer": ("CN=C", "CN=C"),
        "cert_chain_fps": ("f1,f2", ["f1", "f2"]),
        "validation_status": ("ok", "ok"),
    },
    "http": {
        "method": ("GET", "GET"),
        "host": ("example.org:8080", "example.org:8080"),
        "uri": (r"/a\x2cb\\c;=1", "/a,b\\c;=1"),
        "user_agent": (r'Caf\xc3\xa9\x20"1.0"', 'Café "1.0"'),
        "referrer": ("http://me:secret@a.org/from?key=secret",) * 2,
        "request_body_len": ("12", 12),
        "status_code": ("404", 404),
        "resp_mime_types": ("text/html,image/png", ["text/html", "image/png"]),
    },
    "ssh": {"auth_success": ("F", False), "auth_attempts": ("3", 3)},
}


def other_tsv(log):
    cells = [*map(str, _CLIENT), *(tsv for tsv, _ in _AS_LOGGED[log].values())]
    return zeek_tsv([" ".join(cells)], " ".join([ENDS, *_AS_LOGGED[log]]), log)


def other_object(log):
    own = {name: value for name, (_, value) in _AS_LOGGED[log].items()}
    return dict(zip(ENDS.split(), _CLIENT, strict=True)) | own


def eve_event(kind, second=0.0, backwards=False, ports=(40000, 53), **fields):
    ends = [("10.0.0.1", ports[0]), ("10.0.0.2", ports[1])]
    source, target = ends[::-1] if backwards else ends
    return {
        "timestamp": f"2023-11-14T22:13:{20 + second:09.6f}+0000",
        "flow_id": 7,
        "event_type": kind,
        **dict(zip(("src_ip", "src_port", "dest_ip", "dest_port"), source + target, strict=True)),
        "proto": "UDP" if kind == "dns" else "TCP",
        **fields,
    }


_QUESTION = {"rrname": "WWW.example.org", "rrtype": "A"}
_ANSWERS = [
    {"rrname": "WWW.example.org", "rrtype": "CNAME", "rdata": "cdn.example.net"},
    {"rrname": "cdn.example.net", "rrtype": "A", "rdata": "192.0.2.1"},
]
_ASKED = eve_event("dns", dns={"type": "query", "id": 5, **_QUESTION})
_ANSWER = {"type": "answer", "id": 5, "rcode": "NOERROR"}
_GROUPED = {"A": ["192.0.2.1"], "CNAME": ["cdn.example.net"]}
_THIRD = {"version": 3, "id": 5, "rcode": "NOERROR", "queries": [_QUESTION]}
EVE_LOOKUPS = {
    "1": [_ASKED, *(eve_event("dns", 1, True, dns=_ANSWER | record) for record in _ANSWERS)],
    "2": [
        _ASKED,
        eve_event("dns", 1, dns={"version": 2, **_ANSWER, **_QUESTION, "answers": _ANSWERS}),
    ],
    "2, grouped": [
        _ASKED,
        eve_event("dns", 1, True, dns={"version": 2, **_ANSWER, **_QUESTION, "grouped": _GROUPED}),
    ],
    "3": [
        eve_event("dns", dns=_THIRD | {"type": "request"}),
        eve_event("dns", 1, dns=_THIRD | {"type": "response", "answers": _ANSWERS}),
    ],
}
SIGNATURE = {"signature": "Test", "signature_id": 9, "category": "Misc", "severity": 2}
REQUEST = {"hostname": "a.org", "http_port": 81, "url": "/", "http_method": "GET"}
_RESPONSE = {"status": 200, "http_content_type": "Text/HTML; charset=utf-8"}
_HANDSHAKE = {"version": "TLS 1.2", "ja4": "t13", "subject": "C=US, O=A, Inc.", "issuerdn": "CN=C"}
EVE_OTHERS = [
    eve_event("tls", tls={"sni": "example.org"} | _HANDSHAKE),
    eve_event("http", http=REQUEST | _RESPONSE | {"http_user_agent": "curl", "http_refer": "/b?c"}),
    eve_event("ssh", ssh={"client": {"proto_version": "2.0"}}),
    eve_event("alert", alert=SIGNATURE),
]
_ANOTHER_LOOKUP = [event | {"flow_id": 8, "src_port": 40001} for event in EVE_LOOKUPS["3"]]
MIXED = {
    "zeek-tsv": "".join(map(other_tsv, OTHER_RECORDS)) + zeek_tsv(),
    "zeek-json": json_lines([*map(other_object, OTHER_RECORDS), *zeek_objects()]),
    "eve": json_lines([*EVE_LOOKUPS["1"], *_ANOTHER_LOOKUP, *EVE_OTHERS, flow_event()]),
}
