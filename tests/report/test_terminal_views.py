import io

import pytest
from rich.console import Console

from flowmoth.core.tally import Tally
from flowmoth.incidents.incident import Reason
from flowmoth.report.evaluation import evaluation_view, precision_by_attack_rate
from flowmoth.report.incidents import incidents_view, live_view, why_nothing
from flowmoth.report.outline import Bar
from flowmoth.report.terminal import render, table
from flowmoth.report.verdicts import KEPT_OF_A_FAMILY, VerdictSummary, verdicts_view

HOSTILE = "[/b][red]:smile:\x1b]0;x\x07"
SPELLED = r"[/b][red]:smile:\x1b]0;x\x07"


def summary_of(*frames):
    summary = VerdictSummary(0.01)
    for frame in frames:
        summary.add(frame)
    return summary


def test_an_incident_in_full(printed, incident):
    assert printed(incidents_view([incident()])).splitlines() == [
        "1 incident",
        "",
        "1. port scan  203.0.113.5 -> 10.0.0.12",
        "   2024-03-04 09:00:00 UTC, 1,200 connections, score 0.93, id a1b2c3",
        "   - 996 ports on one host in 23 s, 99% unanswered",
        "   - 996 ports tried in a minute",
        "   filter ip.addr == 203.0.113.5 && ip.addr == 10.0.0.12",
        "   uids   CAbc1",
    ]


def test_a_long_reason_wraps_but_a_filter_stays_in_one_piece(printed, incident):
    long_filter = " || ".join(["ip.addr == 10.0.0.1"] * 8)
    view = live_view(incident(filter=long_filter, reasons=(Reason("word " * 60),)))
    assert [line for line in printed(view).splitlines() if len(line) > 80] == [
        f"   filter {long_filter}"
    ]


def test_every_incident_is_listed_but_only_ten_in_full(printed, incident):
    many = [incident(sources=(f"10.1.0.{last}",)) for last in range(30)]
    text = printed(incidents_view(many))
    assert text.count("filter") == 10
    assert text.endswith("30. port scan  0.93  10.1.0.29 -> 10.0.0.12  996 tcp ports\n")


def test_no_incidents_says_what_was_sought_and_what_to_do(printed):
    text = " ".join(printed(incidents_view([], why_nothing(False, Tally()))).split())
    assert "no port scan" in text
    assert "flowmoth train --assume-normal" in text


@pytest.mark.parametrize("colours", [False, True])
def test_users_text_stays_text(colours, incident, verdicts, evaluation):
    marked = incident(
        family=HOSTILE, sources=(HOSTILE,), reasons=(Reason(HOSTILE),), filter=HOSTILE
    )
    views = {
        5: incidents_view([marked, incident()]),
        3: verdicts_view(summary_of(verdicts([HOSTILE], text=HOSTILE))),
        4: evaluation_view(evaluation({(HOSTILE, HOSTILE): 1})),
    }
    # Markup is on here, to show that the views do not rely on the console to refuse it.
    console = Console(file=io.StringIO(), force_terminal=colours, width=200)
    for mentions, view in views.items():
        text = render(console, view)
        assert text.count(SPELLED) == mentions
        assert "\x1b]" not in text


def test_summary_of_verdicts_does_not_depend_on_batches(verdicts):
    families = ["dos"] * 700 + ["normal"] * 1200 + ["probe", "normal"] * 50
    whole = summary_of(verdicts(families))
    pieces = summary_of(*(verdicts(families[at : at + 90], at + 1) for at in range(0, 2000, 90)))
    assert pieces.families == whole.families == {"dos": 700, "probe": 50}
    assert pieces.strongest.equals(whole.strongest)
    kept = pieces.strongest.filter(family="dos")["row"].to_list()
    assert kept == list(range(700, 700 - KEPT_OF_A_FAMILY, -1))
    for before, last, share in pieces.along_the_input():
        stretch = families[before:last]
        assert share == sum(family != "normal" for family in stretch) / len(stretch)
    assert last == 2000


def test_few_alerts_are_all_shown_and_many_by_their_strongest(printed, verdicts):
    few = printed(verdicts_view(summary_of(verdicts(["normal", "dos", "dos"]))))
    assert few.startswith("2 alerts in 3 rows")
    assert few.index("dos  row 3") < few.index("dos  row 2")
    many = printed(verdicts_view(summary_of(verdicts(["probe"] + ["dos"] * 50))))
    assert "probe  row 1 " in many
    assert "dos  row 2 " not in many
    assert printed(verdicts_view(summary_of(verdicts(["normal"])))).startswith("No alerts in 1 row")


def test_precision_follows_bayes_rule(evaluation):
    result = evaluation({("normal", "normal"): 99, ("normal", "dos"): 1, ("dos", "dos"): 10})
    assert precision_by_attack_rate(result).rows[1][:2] == ("1 row in 100", "50.3%")


def test_no_false_alarm_in_few_rows_promises_no_perfect_precision(evaluation):
    section = precision_by_attack_rate(evaluation({("normal", "normal"): 300, ("dos", "dos"): 9}))
    assert section.rows[1][1] == "50.3%"
    assert "assumes up to 1.0%" in section.note


def test_evaluation_of_many_families_fits_the_terminal(printed, evaluation):
    names = [f"a long family name {place}" for place in range(12)]
    text = printed(evaluation_view(evaluation({(name, name): 7 for name in names})))
    assert max(map(len, text.splitlines())) <= 80
    assert "a long family name 11 (unseen)" in text
    assert "7 a long family name 11" in text


def test_bars_give_way_before_a_name_is_broken(printed):
    def lines(name):
        return printed(table(["name", "", ">share"], [[name, Bar(0.5), "50%"]])).splitlines()

    assert lines("x" * 10)[1] == "xxxxxxxxxx  ■■■■■    50%"
    assert lines("x" * 70)[1] == "x" * 70 + "    50%"
