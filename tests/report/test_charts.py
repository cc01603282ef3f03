import re

import pytest

from flowmoth.report.html.charts import Axis, convergence_chart, dated_ticks, linear_axis, time_axis
from flowmoth.report.html.evidence import gap_histogram, gauge_places
from flowmoth.report.html.search_index import search_index


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        ([0, 22544], ["0", "5,000", "10,000", "15,000", "20,000", "25,000"]),
        ([0.013, 0.042, float("inf")], ["0.01", "0.02", "0.03", "0.04", "0.05"]),
        ([0, 0], ["0", "0.2"]),
        ([], ["0", "0.2"]),
    ],
)
def test_linear_axis_ends_on_round_values(values, labels):
    ticks = linear_axis("", values).ticks
    assert [label for _, label in ticks] == labels
    assert (ticks[0][0], ticks[-1][0]) == (0, 100)


def test_close_values_get_distinct_labels():
    labels = [label for _, label in linear_axis("", [0.10001, 0.10004]).ticks]
    assert len(set(labels)) == len(labels) > 1


def test_log_axis_holds_zero_at_its_end():
    axis = Axis("", 0.01, 1, [], log=True)
    assert [axis.place(value) for value in (0, 0.1, 1)] == [0, 50, 100]


@pytest.mark.parametrize(
    ("seconds", "form"),
    [(0, r"0.:..:.."), (3600, r"..:[0134][05]"), (20 * 86400, r".. Mar"), (1e9, r".. ...")],
)
def test_time_axis_has_a_few_round_marks(seconds, form):
    ticks = time_axis(1709542800, 1709542800 + seconds).ticks
    assert 2 <= len(ticks) <= 6
    assert all(re.fullmatch(form, label) for _, label in ticks)


def test_convergence_starts_at_the_first_finite_loss():
    chart = convergence_chart([[float("inf"), 1.0, 0.0]])
    assert chart.path(chart.lines[0]) == "66.67,0 100,100"


def test_gauge_is_logarithmic_for_amounts_and_linear_for_shares():
    assert gauge_places([9999, 9, 99], "bytes") == [100, 25, 50]
    assert gauge_places([0.9, 0, 0.25], "share") == [90, 0, 25]
    assert gauge_places([0.07, 0, 0], "") == [7, 0, 0]
    assert gauge_places([0, 0, 0], "") == [0, 0, 0]


def test_ticks_have_the_date_first_and_where_it_changes():
    ticks = dated_ticks(time_axis(1709542800, 1709542800 + 86_400))
    assert [tick[1:] for tick in ticks] == [
        ("12:00", "2024-03-04"),
        ("18:00", ""),
        ("00:00", "2024-03-05"),
        ("06:00", ""),
    ]


def test_gaps_far_from_the_median_are_counted_at_the_ends():
    counts = gap_histogram([0.1, 60, 60, 61, 190, 40_000])["counts"]
    assert {at: count for at, count in enumerate(counts) if count} == {0: 1, 20: 3, 30: 1, 40: 1}
    assert gap_histogram([0, 0, 0, 5]) is None


def test_a_swept_network_is_one_run():
    swept = [f"0.1.{high}.{low}" for high in range(256) for low in range(256)]
    assert search_index([*swept, "0.2.0.3"]) == {"v4": [65_536, 65_536, 3, 1]}
