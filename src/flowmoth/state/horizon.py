"""How far back traffic is kept."""

import math
from collections import Counter
from collections.abc import Iterable
from statistics import median

from flowmoth.features.rollups.parts import Segment
from flowmoth.features.rollups.rollup import HOUR

KEPT_DAYS = 7
DAY = 24 * HOUR

_STRAY_SHARE = 0.05  # of a usual hour's rows


def horizon(segments: Iterable[Segment], present: float) -> float:
    """The midnight before which traffic may be pruned: seven to eight days before the present.

    The last day is counted in hours that have traffic. A clock that jumps ahead must therefore run
    on for a whole day before anything is lost to it.
    """
    rows: Counter[int] = Counter()
    for segment in segments:
        rows.update(segment.rows_by_hour)
    if not rows:
        return -math.inf
    least = _STRAY_SHARE * median(rows.values())
    hours = sorted(hour for hour in rows if hour * HOUR <= present and rows[hour] >= least)
    if len(hours) < 25:
        return -math.inf
    return float((hours[-25] * HOUR // DAY - KEPT_DAYS + 1) * DAY)
