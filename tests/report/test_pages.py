"""The pages in a browser. `open_report` fails a test on any console error or outside request."""

import pytest

from flowmoth.core.tally import Tally
from flowmoth.fuzzy.rulebase import RuleBase
from flowmoth.incidents.incident import Reason
from flowmoth.incidents.overview import Overview
from flowmoth.report.html.evaluation import write_evaluation
from flowmoth.report.html.findings import write_incidents, write_verdicts
from flowmoth.report.html.model import write_model, write_rules
from flowmoth.report.verdicts import VerdictSummary

MARKUP = '"></script><!--<img src=x.png onerror=alert(1)><u>u</u>{{7*7}}'
PHONE = {"width": 360, "height": 800}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "report.html"


@pytest.fixture
def incidents_page(path, open_report):
    def opened(incidents, about=(), tally=None, **options):
        write_incidents(
            path, Overview(incidents), with_model=False, about=about, tally=tally or Tally()
        )
        return open_report(path, **options)

    return opened


def ranks(page):
    return [int(rank) for rank in page.locator("summary > :first-child").all_text_contents()]


def assert_markup_is_text(page, mentions):
    assert page.inner_text("body").count(MARKUP) >= mentions
    assert page.locator("img, u").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


def test_sorting_filtering_and_details(incidents_page, incident):
    hosts = {"targets": ("10.0.0.9",), "filter": "tcp", "ports": (8022,), "port_count": 1}
    page = incidents_page(
        [
            incident(connections=900, sources=("10.1.0.10",), filter="udp"),
            incident(connections=80, sources=("10.1.0.1",), family="beacon", **hosts),
            incident(connections=10_000, sources=("10.1.0.9",), start=1709542000.0),
        ]
    )
    for title, order in [
        ("Connections", [3, 1, 2]),
        ("Connections", [2, 1, 3]),
        ("Source and target", [2, 3, 1]),
        ("Start (UTC)", [3, 1, 2]),
        ("#", [1, 2, 3]),
    ]:
        page.click(f"#sorters >> text={title}")
        assert ranks(page) == order
    for words, matching in [
        ("10.1.0.1", [2]),
        ("10.1.0.", [1, 2, 3]),
        ("22", [1, 3]),
        ("SCAN 10.1.0.9", [3]),
        ("(nothing", []),
    ]:
        page.fill("#search", words)
        assert ranks(page) == matching
        assert page.locator(".mark").count() == len(matching)
    assert page.is_visible("#no-match")
    page.fill("#search", "")
    page.select_option("#family", "beacon")
    assert (ranks(page), page.inner_text("#count")) == ([2], "1 of 3")

    page.click(".mark")
    details = page.inner_text("details[open] .detail")
    for expected in ("normal: 1 to 3", "seen: 996", "203.0.113.5:40000", "CAbc1"):
        assert expected in details
    page.click("text=Copy")
    assert page.evaluate("getSelection().toString()").strip() == "tcp"


def test_ten_thousand_incidents_are_drawn_a_page_at_a_time(incidents_page, incident):
    start = incident().start
    page = incidents_page(
        [incident(id=f"n{n}x", start=start + 9 * n, end=start + 9 * n + 5) for n in range(10_000)]
    )
    assert page.inner_text("h1") == "10,000 incidents"
    assert page.evaluate("document.querySelectorAll('*').length") < 3000
    page.click("#more")
    assert ranks(page) == list(range(1, 201))
    page.fill("#search", "n9999x")
    assert ranks(page) == [10_000]


def test_no_incidents_explains_itself_and_owns_up_to_a_partial_read(path):
    tally = Tally(unreadable=["b.pcap is damaged"])
    tally.add("read", "connections", 1234)
    write_incidents(path, Overview(), with_model=False, about=(), tally=tally)
    html = path.read_text()
    for expected in ("No incidents", "--assume-normal", "1,234 connections", "b.pcap is damaged"):
        assert expected in html


def test_markup_in_traffic_is_text(incidents_page, incident):
    marked = incident(
        {"service": MARKUP},
        family=MARKUP,
        sources=(MARKUP,),
        reasons=(Reason(MARKUP, MARKUP, 5, 0, 1, MARKUP),),
        filter=MARKUP,
    )
    tally = Tally(notes=[MARKUP], warnings=[MARKUP])
    page = incidents_page([marked], [("Input", f"{MARKUP}\udcff")], tally, viewport=PHONE)
    page.wait_for_selector(".detail")
    assert_markup_is_text(page, 7)
    assert r"\udcff" in page.inner_text("header")


def test_alerts_on_a_table(path, open_report, verdicts):
    summary = VerdictSummary(0.01)
    summary.add(verdicts(["dos", "normal", MARKUP, "dos"], text=MARKUP))
    write_verdicts(path, summary, lambda feature: (0, 10), about=(), tally=Tally())
    page = open_report(path, viewport=PHONE, color_scheme="dark")
    assert page.inner_text("h1") == "3 alerts in 4 rows"
    assert "normal: 0 to 10" in page.inner_text(".detail")
    assert_markup_is_text(page, 4)
    page.click("#sorters >> text=Row")
    assert ranks(page) == [3, 2, 1]


def test_evaluation(path, open_report, evaluation):
    cells = {("normal", "normal"): 990, ("normal", "dos"): 10, ("dos", "dos"): 60}
    write_evaluation(path, evaluation(cells | {(MARKUP, "normal"): 40}), about=(), tally=Tally())
    page = open_report(path, viewport=PHONE)
    assert "60.0% detected at 1.0% false alarms" in page.inner_text("#curve")
    assert page.get_attribute(".plot .ring", "style") == "left:33.33%;bottom:60.0%"
    assert page.locator("#confusion td").all_text_contents() == ["990", "10", "", "60", "40", ""]
    assert f"{MARKUP} (unseen)" in page.inner_text("main")
    assert_markup_is_text(page, 3)


def test_evaluation_without_attacks_has_no_curve(path, evaluation):
    write_evaluation(path, evaluation({("normal", "normal"): 5}), about=(), tally=Tally())
    assert "needs both normal and attack rows" in path.read_text()
    assert "<polyline" not in path.read_text()


def test_rules_are_drawn_in_raw_units(path, open_report):
    rules = [
        {"name": MARKUP, "if": [{"input": MARKUP, "about": [100, 200, 300]}], "then": 2},
        {"name": "rest", "if": [], "then": {"constant": 1, "slopes": {"other": 3}}},
    ]
    inputs = [{"name": MARKUP, "range": [0, 1000]}, {"name": "other", "range": [0, 1]}]
    document = {"format": "flowmoth-rules", "version": 1, "inputs": inputs, "rules": rules}
    write_rules(path, RuleBase.from_dict(document), about=())
    page = open_report(path, viewport=PHONE)
    assert page.locator(".condition figcaption span").all_text_contents() == ["0", "500", "1,000"]
    points = [point.split(",") for point in page.get_attribute("polyline", "points").split()]
    highest = [int(x) for x, y in points if int(y) == min(int(y) for _, y in points)]
    assert 20 in highest
    assert "1 + 3 * other" in page.inner_text("main")
    assert_markup_is_text(page, 2)


def test_model_shows_its_search_and_weights(path, open_report):
    def weights(*shares):
        return [{"name": name, "weight": share} for name, share in zip(names, shares, strict=True)]

    names = [MARKUP, "for trees only", "unused"]
    normal = {"kind": "number", "unit": "bytes", "normal_low": 0, "normal_high": 2000}
    search = {
        "kept": "swarm",
        "validation": {"equal": 0.2, "swarm": 0.1},
        "mask_curves": [[0.5, 0.4], [0.6, 0.3]],
        "weight_curves": [[0.3, 0.2]],
        "frequencies": [1, 0.5, 0],
    }
    neighbors = {"normal_rows": 9, "attack_rows": 3, "features": weights(1, 0, 0), "search": search}
    model = {
        "kind": "labelled",
        "input": "table",
        "families": [MARKUP],
        "features": [{"name": name, **normal} for name in names],
        "calibration": {"rows": 100, "threshold": 1.5, "false_alarm_rate": 0.01},
        "provenance": {},
        "scorers": [
            {"name": "trees", "weight": 1, "trees": 5, "features": weights(0.75, 0.25, 0)},
            {"name": "neighbors", "weight": 1, **neighbors},
        ],
    }
    write_model(path, model, about=())
    page = open_report(path, viewport=PHONE)
    assert page.locator("polyline").count() == 3
    last_row = page.locator("tr").last.locator("td").all_text_contents()
    assert last_row == ["for trees only", "", "25%", "-", "50%", "0 to 2 kB"]
    assert "Given no weight: unused." in page.inner_text("main")
    assert_markup_is_text(page, 2)
