import pytest

from flowmoth.errors import InputError
from tests.io.logs.samples import ARGUS

START = "StartTime,Proto,SrcAddr,Sport,DstAddr,Dport,State"


@pytest.mark.parametrize("separator", [",", "\t"])
def test_flows_in_zeeks_terms(parse, tally, separator):
    rows = parse(ARGUS.replace(",", separator))
    assert rows.select("ts", "duration", "id.orig_p", "id.resp_p", "proto", "family").rows() == [
        (1700000010.25, 1.5, 40000, 443, "tcp", "normal"),
        (1700000011.0, 0.0, 40001, 23, "tcp", "command and control"),
        (1700000012.0, 0.0, 3, 13, "icmp", None),
    ]
    assert rows.select(
        "conn_state", "orig_bytes", "resp_bytes", "orig_pkts", "resp_pkts"
    ).rows() == [
        ("SF", 100, 2000, None, None),
        ("REJ", 0, 0, 1, 1),
        ("OTH", 28, 0, 1, 0),
    ]
    assert tally.counts["skipped"] == {"flows that are not IP": 1, "Argus management records": 1}


def test_states_as_words(parse):
    flows = [("tcp", "REQ", 1, 0), ("tcp", "CON", 5, 4), ("tcp", "FIN", 5, 4), ("tcp", "RST", 1, 1)]
    flows += [("tcp", "RST", 5, 4), ("udp", "CON", 1, 1), ("rtp", "INT", 9, 0)]
    lines = (
        f"5.0,{p},10.0.0.1,999,10.0.0.{n},80,{word},{a},{b}\n"
        for n, (p, word, a, b) in enumerate(flows)
    )
    rows = parse(f"{START},SrcPkts,DstPkts\n" + "".join(lines))
    assert rows["conn_state"].to_list() == ["S0", "S1", "SF", "REJ", "RSTO", "SF", "S0"]


def test_exact_payload_sizes_and_last_times_are_used(parse):
    header = f"{START},LastTime,TotPkts,TotBytes,SrcBytes,SAppBytes,DAppBytes\n"
    rows = parse(header + "5.0,tcp,10.0.0.1,999,10.0.0.2,80,FIN,7.5,9,900,500,11,22\n")
    assert rows.select("duration", "orig_bytes", "resp_bytes").row(0) == (2.5, 11, 22)


def test_ports_by_name(parse, monkeypatch):
    monkeypatch.setattr("socket.getservbyname", {"domain": 53}.get)
    rows = parse(f"{START}\n5.0,udp,10.0.0.1,999,10.0.0.2,domain,CON\n")
    assert rows["id.resp_p"].to_list() == [53]


def test_payload_may_hold_separators_and_quotation_marks(parse, tally):
    line = '5.0,tcp,10.0.0.1,999,10.0.0.2,80,FIN,s[9]=a,b "c,d[3]=,",flow=Malware\n'
    assert parse(f"{START},srcUdata,dstUdata,Label\n{line}")["family"].to_list() == ["malware"]
    assert not tally.warnings


def test_times_of_day_alone_are_refused(parse):
    with pytest.raises(InputError, match="write it with `ra -u`"):
        parse(ARGUS.replace("2023/11/14 ", ""))


def test_ethernet_padding_is_no_payload(parse):
    header = f"{START},SrcPkts,DstPkts,SrcBytes,DstBytes\n"
    pings = (f"5.0,ICMP,10.0.0.1,0x0008,10.0.0.{n},0x0100,eco,2,2,{n},{n}\n" for n in (120, 196))
    assert parse(header + "".join(pings))["orig_bytes"].to_list() == [0, 112]
