"""The evidence for an incident or alert, as the data from which the page draws it."""

import math
from collections.abc import Sequence
from typing import Any

from flowmoth.core.finding import Reason
from flowmoth.core.units import time_text
from flowmoth.report.wording import number, printable, quantity, timestamp, value_range

SAMPLE_COLUMNS = (
    "start (UTC)",
    "source",
    "target",
    "protocol",
    "state",
    ">seconds",
    ">bytes sent",
    ">received",
)
_BINS_A_DECADE = 20
_LEAST_GAPS = 3


def texts(*values: object) -> list[str]:
    return [printable(value) for value in values]


def reason_data(
    reason: Reason, range_name: str = "normal", span: Sequence[float] = ()
) -> list[Any]:
    """The text and, where they are known, the places and labels of the value and normal range.

    The gauge also covers the values in `span`, so that gauges with one span share a scale.
    """
    observed, low, high, unit = reason.observed, reason.normal_low, reason.normal_high, reason.unit
    if observed is None or low is None or high is None or not math.isfinite(observed + low + high):
        return [printable(reason.text)]
    labels = f"seen: {quantity(observed, unit)}", f"{range_name}: {value_range(low, high, unit)}"
    places = gauge_places([observed, low, high, *span], unit)[:3]
    return [printable(reason.text), places, *texts(*labels)]


def gauge_places(values: Sequence[float], unit: str) -> list[int]:
    """The values from 0 to 100, on a scale that covers 0 to 1 at least.

    It is linear for shares and for values up to 1, and logarithmic for all else.
    """
    if unit != "share" and max(map(abs, values)) > 1:
        values = [math.copysign(math.log2(1 + abs(value)), value) for value in values]
    left, right = min(0, *values), max(1, *values)
    return [round(100 * (value - left) / (right - left)) for value in values]


def gap_histogram(gaps: Sequence[float]) -> dict[str, Any] | None:
    """Gaps on a log scale, from a tenth of their median to ten times it, the ends taking the rest.

    The scale is the same for every rhythm, so a narrow peak always means a steady one.
    """
    ordered = sorted(gap for gap in gaps if 0 < gap < math.inf)
    if len(ordered) < _LEAST_GAPS:
        return None
    low, median, high = (ordered[len(ordered) * quarter // 4] for quarter in (1, 2, 3))
    counts = [0] * (2 * _BINS_A_DECADE + 1)
    for gap in ordered:
        offset = round(_BINS_A_DECADE * math.log10(gap / median))
        counts[min(max(offset + _BINS_A_DECADE, 0), len(counts) - 1)] += 1
    middle = " to ".join(dict.fromkeys(map(time_text, (low, high))))
    return {
        "counts": counts,
        "ticks": [
            f"≤ {time_text(median / 10)}",
            time_text(median),
            f"≥ {time_text(median * 10)}",
        ],
        "note": f"half of {len(ordered):,} sampled: {middle}",
    }


def hour_counts(hours: Sequence[tuple[float, int]]) -> list[int]:
    """For each hour with connections, the hours since the one before (or 1970) and the count."""
    packed, last = [], 0
    for start, count in sorted(hours):
        hour = int(start // 3600)
        packed += [hour - last, count]
        last = hour
    return packed


def sample_cells(row: dict[str, Any]) -> list[str]:
    def endpoint(side: str) -> str:
        host, port = row.get(f"id.{side}_h") or "", row.get(f"id.{side}_p")
        if port is None or row.get("proto") not in ("tcp", "udp"):
            return host
        return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"

    amounts = [row.get(name) for name in ("duration", "orig_bytes", "resp_bytes")]
    return texts(
        timestamp(row["ts"]),
        endpoint("orig"),
        endpoint("resp"),
        " ".join(filter(None, [row.get("proto"), row.get("service")])),
        row.get("conn_state") or "-",
        *("-" if amount is None else number(round(amount, 3)) for amount in amounts),
    )
