import pytest

from tests.io.logs.samples import ARGUS_REPORTS, NFDUMP_HEADER, netflow


def test_the_reports_of_one_connection_are_joined_and_no_others(parse):
    rows = parse(ARGUS_REPORTS).sort("proto", "ts")
    assert rows.select("ts", "duration", "conn_state", "orig_bytes").rows() == [
        (1000, 300.5, "S2", 1500),
        (1301, 0.5, "S1", 500),
        (1302, 0.5, "S1", 500),
        (1700, 0.5, "OTH", 500),
        (1000, 9.9, "SF", 1048),
        (1210, 0.1, "SF", 524),
        (1211, 0.1, "SF", 524),
    ]


def test_states_as_words(parse):
    words = ["CON", "CON", "FIN", "REQ", "REQ"]
    lines = (f"{5 * n},tcp,10.0.0.1,999,10.0.0.2,80,{word}\n" for n, word in enumerate(words))
    rows = parse("StartTime,Proto,SrcAddr,Sport,DstAddr,Dport,State\n" + "".join(lines))
    assert rows.select("ts", "conn_state").rows() == [(0, "SF"), (15, "S0"), (20, "S0")]


def test_netflow_is_joined_in_each_direction_and_then_paired(parse, tally):
    ends = "10.0.0.1:40000", "10.0.0.2:443"
    reports = (("...AP.S.", 10), ("...AP...", 30), ("...A...F", 50))
    flows = (netflow(*way, *report) for report in reports for way in (ends, ends[::-1]))
    rows = parse(NFDUMP_HEADER + "".join(flows))
    assert rows.select("duration", "conn_state", "orig_pkts", "resp_pkts").rows() == [
        (40, "SF", 3, 3)
    ]
    assert tally.counts["skipped"]["flows that continue an earlier one"] == 4


@pytest.mark.parametrize(
    "reports", [("FSPA_SPA", "A_FA"), ("S_", "PA_SPA", "FA_FA", "A_"), ("spa_fspa", "fa_", "_a")]
)
def test_an_opening_or_a_close_may_straddle_reports(parse, reports):
    lines = (f"{5 * n},tcp,10.0.0.1,999,10.0.0.2,80,{one}\n" for n, one in enumerate(reports))
    rows = parse("StartTime,Proto,SrcAddr,Sport,DstAddr,Dport,State\n" + "".join(lines))
    assert rows["conn_state"].to_list() == ["SF"]


def test_a_report_that_was_exported_twice_counts_once(parse, tally):
    reports = (("...AP.S.", 10), ("...AP..F", 30))
    flows = (
        2 * netflow("10.0.0.1:40000", "10.0.0.2:443", *one, packets=2, size=180) for one in reports
    )
    assert parse(NFDUMP_HEADER + "".join(flows)).select("orig_bytes").rows() == [(200,)]
    assert tally.counts["skipped"]["flows that were exported twice"] == 2


def test_a_flood_of_equal_packets_stays_whole(parse):
    syn = netflow("10.0.0.1:40000", "10.0.0.2:443", "......S.")
    assert parse(NFDUMP_HEADER + 50 * syn).height == 50
