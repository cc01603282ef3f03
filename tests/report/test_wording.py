import pytest

from flowmoth.core.tally import Tally
from flowmoth.report.outline import tally_lines
from flowmoth.report.wording import (
    duration,
    number,
    percent,
    printable,
    some_of,
    timestamp,
    value_range,
)


@pytest.mark.parametrize(
    ("word", "value", "expected"),
    [
        (number, 0.04213, "0.0421"),
        (number, 1380000.4, "1,380,000"),
        (number, 2.75e27, "2.75e+27"),
        (number, -0.0, "0"),
        (percent, None, "n/a"),
        (percent, 1, "100%"),
        (percent, 0.835, "83.5%"),
        (percent, 0.000004, "0.0004%"),
        (percent, 0.99996, "99.996%"),
        (duration, 0.2, "under 1 s"),
        (duration, 23.4, "23 s"),
        (duration, 3000, "50 min"),
        (duration, 9000, "2.5 h"),
        (duration, 3 * 86400, "3 days"),
        (timestamp, 1709542800.9, "2024-03-04 09:00:00"),
        (timestamp, 1e30, "9999-12-31 23:59:59"),
        (printable, "a\x1b[2J\r\n\x9b\u202e\udcffé", r"a\x1b[2J\r\n\x9b\u202e\udcffé"),
        (lambda pair: value_range(*pair), (0, 15876, "bytes"), "0 to 16 kB"),
        (lambda pair: value_range(*pair), (0.45, 0.45, "share"), "45%"),
        (lambda pair: value_range(*pair), (0, 1500, "µs"), "0 to 1,500 µs"),
        (lambda pair: value_range(*pair), (1, 3, "ports"), "1 to 3"),
        (some_of, "abcde", "a, b, c and 2 more"),
    ],
)
def test_values_read_as_a_person_writes_them(word, value, expected):
    assert word(value) == expected


def test_tally_starts_with_what_was_read_and_never_says_1_rows():
    tally = Tally()
    tally.add("skipped", "packets that are not IP")
    tally.add("read", "packets", 2000)
    tally.add("read", "connections")
    tally.note("a column was left out")
    assert tally_lines(tally) == [
        ("read", "2,000 packets; 1 connection"),
        ("skipped", "packets that are not IP: 1"),
        ("note", "a column was left out"),
    ]
