import gzip
import struct

import pytest

import flowmoth
from flowmoth.core.tally import Tally
from flowmoth.errors import InputError
from tests.commands import run_flowmoth
from tests.io.logs.samples import ARGUS_HEADER, AWS_HEADER, json_lines, zeek_tsv
from tests.io.packets import traces

WRITERS = {
    "Zeek's names": (
        "ts,id.orig_h,id.orig_p,id.resp_h,id.resp_p,proto,conn_state\n",
        "{time},10.0.0.1,{port},10.0.0.2,443,tcp,SF\n",
    ),
    "Zeek's JSON": (
        "",
        '{{"ts":{time},"id.orig_h":"10.0.0.1","id.orig_p":{port},"id.resp_h":"10.0.0.2",'
        '"conn_state":"SF"}}\n',
    ),
    "Argus": (ARGUS_HEADER, "{time},1,tcp,10.0.0.1,{port},->,10.0.0.2,443,FIN,9,900,500,\n"),
    "nfdump": (
        "ts,sa,da,sp,dp,pr,flg,ipkt,ibyt,opkt,obyt\n",
        "{time},10.0.0.1,10.0.0.2,{port},443,TCP,.AP.SF,5,500,5,900\n",
    ),
    "AWS": (AWS_HEADER, "2 1 eni-1 10.0.0.1 10.0.0.2 {port} 443 6 5 500 {time} {time} ACCEPT OK\n"),
}
each_format = pytest.mark.parametrize("format", WRITERS)


def log(format, times):
    header, line = WRITERS[format]
    return header + "".join(line.format(time=t, port=40000 + n) for n, t in enumerate(times))


def table(fields, *rows):
    lines = (f"{5 + n}.5 10.0.0.1 10.0.0.2 {row}" for n, row in enumerate(rows))
    return zeek_tsv(lines, f"ts id.orig_h id.resp_h {fields}")


def test_the_protocol_is_inferred(parse, tally):
    protocols = {
        "40000 53 - REJ 0 1": "tcp",
        "40000 8053 DNS SF 30 3": "udp",
        "40000 123 - S0 - 1": "udp",
        "40000 9999 - SF 30 1": "udp",
        "40000 9999 - S0 - 1": "tcp",
        "40000 443 ssl SF 500 8": "tcp",
        "8 0 - OTH 56 1": "icmp",
    }
    rows = parse(table("id.orig_p id.resp_p service conn_state orig_bytes orig_pkts", *protocols))
    assert rows["proto"].to_list() == list(protocols.values())
    assert tally.counts["repaired"] == {"connections whose protocol was inferred": len(protocols)}


@pytest.mark.parametrize(
    ("fields", "states"),
    [
        (
            "proto orig_pkts resp_pkts orig_bytes resp_bytes",
            {
                "TCP 1 0 - -": "S0",
                "Tcp 1 1 0 0": "REJ",
                "6 2 1 0 0": "RSTO",
                "tcp 4 2 0 0": "SF",
                "tcp 8 8 500 900": "SF",
                "tcp 8 0 500 0": "OTH",
                "UDP 1 0 30 0": "S0",
                "udp 1 1 30 90": "SF",
                "icmp 1 1 56 56": "OTH",
            },
        ),
        ("proto orig_pkts resp_pkts", {"tcp 3 0": "S0", "tcp 1 1": "REJ", "tcp 8 8": "SF"}),
        ("proto orig_bytes resp_bytes", {"tcp 5 9": "SF", "tcp 0 0": "S0", "tcp - -": "S0"}),
        ("proto conn_state resp_pkts", {"tcp rej 1": "REJ", "tcp Sf 0": "SF", "tcp what 0": "S0"}),
    ],
)
def test_the_state_is_inferred(parse, fields, states):
    assert parse(table(fields, *states))["conn_state"].to_list() == list(states.values())


@pytest.mark.parametrize(
    ("fields", "row", "lacking"),
    [
        ("conn_state", "S0", {"ports"}),
        ("id.resp_p conn_state", "22 SF", {"sizes", "durations"}),
        ("id.resp_p orig_bytes duration", "22 5 1", {"outcomes"}),
        ("id.resp_p orig_bytes resp_bytes duration", "22 5 5 1", set()),
        ("proto conn_state", "icmp OTH", set()),
    ],
)
def test_what_cannot_be_inferred_is_recorded(parse, tally, tmp_path, fields, row, lacking):
    parse(table(fields, row))
    assert tally.lacking == dict.fromkeys(lacking, str(tmp_path / "log"))


def test_addresses_have_one_form(parse):
    forms = {
        "2001:0DB8:0:0:0:0:0:1": "2001:db8::1",
        "::ffff:10.0.0.1": "10.0.0.1",
        "fe80::1%eth0": "fe80::1",
        "010.000.000.001": "10.0.0.1",
        "gateway": "gateway",
    }
    for form, short in forms.items():
        record = {"ts": 5, "id.orig_h": form, "id.resp_h": form, "conn_state": "S0"}
        assert parse(json_lines([record])).select("^id.*_h$").row(0) == (short, short)


@each_format
@pytest.mark.parametrize("unit", [10**3, 10**6, 10**9])
def test_times_in_smaller_units(parse, format, unit):
    assert parse(log(format, [1_700_000_001 * unit]))["ts"].to_list() == [1_700_000_001]


def test_whole_seconds_with_thousands_separators(parse):
    times = ['"1,700,000,001"', "1.700.000.002", "1 700 000 003", '"1,700,000,004.5"']
    assert (parse(log("nfdump", times))["ts"] - 1.7e9).to_list() == [1, 2, 3, 4.5]


@each_format
def test_a_log_without_real_times_is_refused(parse, format):
    with pytest.raises(InputError, match="every time is the same"):
        parse(log(format, [0] * 12))
    with pytest.raises(InputError, match=r"the column .* holds a spreadsheet's day numbers"):
        parse(log(format, [45235.9260069444, 45235.9267361111]))


def test_look_ups_and_captures_need_times_too(tmp_path):
    lookups = (f"0.0 10.0.0.1 10.0.0.2 {n}.example.org" for n in range(20))
    (tmp_path / "dns").write_text(zeek_tsv(lookups, "ts id.orig_h id.resp_h query", path="dns"))
    packet = traces.ip(17, traces.udp())
    record = struct.pack("<4I", 0, 0, len(packet), len(packet)) + packet
    (tmp_path / "capture").write_bytes(traces.pcap([]) + 200 * record)
    for name in ("dns", "capture"):
        assert "nothing can be judged" in run_flowmoth("detect", tmp_path / name, status=2).stderr


def test_detections_that_lack_their_fields_are_named(tmp_path):
    (tmp_path / "log").write_text(table("id.resp_p", "22", "23"))
    flowmoth.detect(tmp_path / "log", tally=(tally := Tally()))
    assert "no sign of whether connections were answered" in tally.not_run["port scan"]
    assert "beacon" not in tally.not_run


def test_many_conversations_cannot_share_a_time_and_a_scan_can(parse):
    for times in ([1_700_000_001] * 60, ["1.70001E+09", "1.70002E+09"] * 60):
        with pytest.raises(InputError, match="nothing can be judged"):
            parse(log("Zeek's names", times))
    assert parse(log("Zeek's names", [1_700_000_001] * 60).replace("SF", "S0")).height == 60


@each_format
def test_times_may_run_from_1970(parse, format):
    assert parse(log(format, [0, 0, 7.5, 45235.926007])).height == 4
    assert parse(log(format, [45235.926007, 47235.5])).height == 2


@each_format
def test_losing_much_of_a_log_is_a_partial_result(parse, tally, format):
    times = range(1_700_000_000, 1_700_000_300)
    parse(log(format, [*times, '"never"', '"never"']))
    assert not tally.partial
    parse(log(format, [*times, *['"never"'] * 30]))
    assert tally.partial
    assert "30 of 330 records could not be read" in tally.losses[0]


def test_a_partial_result_exits_with_3(tmp_path):
    text = log("Zeek's names", range(1_700_000_000, 1_700_003_000))
    (tmp_path / "cut.log.gz").write_bytes(gzip.compress(text.encode())[:-900])
    (tmp_path / "damaged.log").write_text(text.replace("17000001", "never"))
    assert "cut short" in run_flowmoth("detect", tmp_path / "cut.log.gz", status=3).stderr
    assert "100 of 3,000" in run_flowmoth("detect", tmp_path / "damaged.log", status=3).stderr
