"""Numbers, times and users' text as a person reads them, the same in every view."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from flowmoth.core.units import amount_text, time_text

# Control codes, line separators, direction overrides, and the bytes of an undecodable file name.
_BEYOND_ASCII = r"\x80-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff"
_UNPRINTABLE = re.compile(rf"[\x00-\x1f\x7f{_BEYOND_ASCII}]")
UNPRINTABLE_BEYOND_ASCII = re.compile(f"[{_BEYOND_ASCII}]")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LAST_SECOND = 253_402_300_799  # of the year 9999


def printable(text: object) -> str:
    """The text with whatever a terminal would obey spelled out, as in `\\x1b`."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def number(value: float | None) -> str:
    """Three significant digits, but every digit before the point: 0.0421, 23.5, 1,380,000."""
    if value is None:
        return "n/a"
    return f"{value:,.0f}" if 100 <= abs(value) < 1e15 else f"{value + 0.0:.3g}"


def quantity(value: float, unit: str = "") -> str:
    """A feature's value. A count goes without its unit, which the feature's name gives."""
    if unit == "share":
        return f"{number(100 * value)}%"
    if unit in ("s", "bytes"):
        return amount_text(value, unit) if value > 0 else number(value)
    is_count = not unit or (unit.isalpha() and len(unit) > 2)
    return number(value) if is_count or not value else f"{number(value)} {unit}"


def value_range(low: float, high: float, unit: str = "") -> str:
    return " to ".join(dict.fromkeys([quantity(low, unit), quantity(high, unit)]))


def percent(share: float | None) -> str:
    """A share with enough digits that a few in a million read as neither none nor all."""
    if share is None:
        return "n/a"
    if not 0 < share < 1:
        return f"{share:.0%}"
    # Two significant digits of a small share, and one of what a large share lacks.
    margin = min(share, 10 * (1 - share))
    digits = next((digits for digits in (1, 2, 3) if margin >= 10 ** -(digits + 1)), 4)
    return f"{share:.{digits}%}"


def rate(share: float) -> str:
    """A share that someone chose, without padding: 1%, 0.05%."""
    return f"{100 * share:g}%"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def duration(seconds: float) -> str:
    return "under 1 s" if seconds < 1 else time_text(seconds)


def moment(seconds: float) -> datetime:
    """Seconds since 1970 as a time in UTC. A damaged clock is held to the calendar's range."""
    return _EPOCH + timedelta(seconds=min(max(seconds, 0), _LAST_SECOND))


def timestamp(seconds: float) -> str:
    return f"{moment(seconds):%Y-%m-%d %H:%M:%S}"


def period_text(start: float, end: float) -> str:
    """As in `2024-03-04 09:00:00 to 10:00:00 UTC (60 min)`."""
    first, last = timestamp(start), timestamp(end)
    return f"{first} to {last.removeprefix(first[:11])} UTC ({duration(end - start)})"


def since(start: float, end: float) -> str:
    """As in `2024-03-04 09:00:00 UTC for 23 s`."""
    return f"{timestamp(start)} UTC" + (f" for {duration(end - start)}" if end >= start + 1 else "")


def some_of(items: Sequence[object], total: int | None = None, most: int = 3) -> str:
    """The first few of `total` items, and how many more there are."""
    shown = ", ".join(map(str, items[:most]))
    rest = (len(items) if total is None else total) - len(items[:most])
    return f"{shown} and {rest:,} more" if rest > 0 else shown


def about(inputs: Sequence[str], model: object | None) -> list[tuple[str, str]]:
    """What a report was made from."""
    names = ["standard input" if name == "-" else name for name in inputs]
    return [("Input", ", ".join(names)), *([("Model", str(model))] if model else [])]
