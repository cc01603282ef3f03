"""A sliding window over a stream of rows, by group, at a constant cost for each row.

Every kernel takes one step of new rows. Its columns run from the oldest row that is still counted
to the last new one, and `starts` gives, for each new row, the place in them of the oldest row in
its window. So the rows before `starts[-1]` leave during the step. All sums are whole numbers, so a
row that leaves a window leaves no trace.
"""

from typing import Any

import numpy as np

from flowmoth.core.jit import kernel

BURST_SECONDS = 1.0
"""Connections that start closer together than this are one call."""
SIZE_TOLERANCE = 0.1
TIMER_PAUSES, TIMER_REGULARITY = 4, 0.8
"""Calls run on a timer from this many pauses of this regularity. Random calls seldom do."""
FIXED_POINT = 1024
RHYTHM_SUMS = ("pauses", "log_pause", "evenness", "same_size", "same_port", "span")

SLOT = np.dtype([("key", np.uint64), ("rows", np.uint32), ("next", np.uint32)])
"""A group in a chained hash table. Slot 0 ends every chain, and its fields manage the others:
`next` heads the chain of free slots and `rows` is the highest slot used so far."""

RHYTHM = np.dtype(
    [
        ("log_pause", np.int64),
        ("evenness", np.int64),
        ("oldest", np.uint32),  # rows are numbered as they come, modulo 2**32
        ("newest", np.uint32),
        ("pause_row", np.uint32),  # the row after which the latest pause began
        ("pauses", np.int32),
        ("same_size", np.int32),
        ("same_port", np.int32),
        ("size", np.float32),  # of the newest row
        ("port", np.int32),
    ]
)
"""A group's sums over its consecutive rows."""

BEAT = np.dtype(
    [
        ("ts", np.float64),
        ("ahead", np.int32),  # how many rows later the group's next one came; 0 until then
        ("evenness", np.int16),
        ("same_size", np.int8),
        ("same_port", np.int8),
    ]
)
"""A row's part in those sums. A term that involves several rows is booked to the oldest of them,
so that it leaves the window as soon as any of them does."""

_ROW_MASK = 2**32 - 1


@kernel()
def assign_slots(
    keys: np.ndarray,
    starts: np.ndarray,
    buckets: np.ndarray,
    slots: np.ndarray,
    groups: np.ndarray,
    sizes: np.ndarray,
    closes: np.ndarray,
) -> None:
    """Write each new row's slot to `groups`. Equal keys share a slot, which is freed once empty.

    `sizes` gets the rows in each new row's group, and `closes` marks the leaving rows that were
    the last of theirs.
    """
    first, tail, spare = len(groups) - len(keys), 0, slots[0]
    for i in range(len(keys)):
        while tail < starts[i]:
            slot = groups[tail]
            slots[slot]["rows"] -= 1
            closes[tail] = slots[slot]["rows"] == 0
            if closes[tail]:
                _free_slot(slot, buckets, slots)
            tail += 1
        bucket = _bucket(keys[i], buckets)
        slot = buckets[bucket]
        while slot != 0 and slots[slot]["key"] != keys[i]:
            slot = slots[slot]["next"]
        if slot == 0:
            slot = spare["next"]
            if slot == 0:
                spare["rows"] += 1
                slot = spare["rows"]
            else:
                spare["next"] = slots[slot]["next"]
            slots[slot]["key"] = keys[i]
            slots[slot]["next"] = buckets[bucket]
            buckets[bucket] = slot
        slots[slot]["rows"] += 1
        groups[first + i] = slot
        sizes[i] = slots[slot]["rows"]


@kernel()
def rehash(buckets: np.ndarray, slots: np.ndarray) -> None:
    """Chain the slots that are in use from new, empty buckets."""
    for slot in range(1, slots[0]["rows"] + 1):
        if slots[slot]["rows"]:
            bucket = _bucket(slots[slot]["key"], buckets)
            slots[slot]["next"] = buckets[bucket]
            buckets[bucket] = slot


@kernel(inline="always")
def _bucket(key: Any, buckets: np.ndarray) -> Any:
    """The hash's upper half, scaled to any number of buckets without a division."""
    return ((key >> np.uint64(32)) * np.uint64(len(buckets))) >> np.uint64(32)


@kernel(inline="always")
def _free_slot(slot: int, buckets: np.ndarray, slots: np.ndarray) -> None:
    bucket = _bucket(slots[slot]["key"], buckets)
    before = buckets[bucket]
    if before == slot:
        buckets[bucket] = slots[slot]["next"]
    else:
        while slots[before]["next"] != slot:
            before = slots[before]["next"]
        slots[before]["next"] = slots[slot]["next"]
    slots[slot]["next"] = slots[0]["next"]
    slots[0]["next"] = slot


@kernel()
def slide_sum(
    groups: np.ndarray,
    entering: np.ndarray,
    leaving: np.ndarray,
    starts: np.ndarray,
    totals: np.ndarray,
    out: np.ndarray,
) -> None:
    """Each new row's group total, to which new rows add and from which leaving rows take."""
    first, tail = len(groups) - len(starts), 0
    for i in range(len(starts)):
        while tail < starts[i]:
            totals[groups[tail]] -= leaving[tail]
            tail += 1
        totals[groups[first + i]] += entering[i]
        out[i] = totals[groups[first + i]]


@kernel()
def mark_ends(
    groups: np.ndarray,
    flags: np.ndarray,
    starts: np.ndarray,
    flagged: np.ndarray,
    opens: np.ndarray,
    closes: np.ndarray,
) -> None:
    """Mark the new rows that are their group's first flagged row, and the leaving last ones."""
    first, tail = len(groups) - len(starts), 0
    for i in range(len(starts)):
        while tail < starts[i]:
            if flags[tail]:
                flagged[groups[tail]] -= 1
                closes[tail] = flagged[groups[tail]] == 0
            tail += 1
        if flags[first + i]:
            opens[i] = flagged[groups[first + i]] == 0
            flagged[groups[first + i]] += 1


@kernel()
def slide_rhythm(
    groups: np.ndarray,
    beats: np.ndarray,
    news: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    origin: int,
    starts: np.ndarray,
    rhythms: np.ndarray,
    timers: tuple[np.ndarray, np.ndarray],
    out: np.ndarray,
) -> None:
    """Timing and likeness of consecutive rows in each row's group, as `RHYTHM_SUMS`.

    `news` holds each new row's start, size and source port, and whether it opens its group.
    `origin` is the number of the row at place 0. `timers` gets, for new and for leaving rows,
    the terms of a `slide_sum` that counts the groups which run on a timer.
    """
    first, tail = len(groups) - len(starts), 0
    (ts, sizes, ports, opens), (started, stopped) = news, timers
    for i in range(len(starts)):
        while tail < starts[i]:
            group = rhythms[groups[tail]]
            before = _on_timer(group)
            _forget_beat(group, beats, tail)
            stopped[tail] = before - _on_timer(group)
            tail += 1
        at = first + i
        group, new = rhythms[groups[at]], beats[at]
        before = _on_timer(group)
        new["ts"] = ts[i]
        new["ahead"] = new["evenness"] = new["same_size"] = new["same_port"] = 0
        if opens[i]:
            group["oldest"] = origin + at
        else:
            _compare(group, beats[(group["newest"] - origin) & _ROW_MASK], sizes[i], ports[i])
            _add_pause(group, beats, origin, at)
        group["newest"], group["size"], group["port"] = origin + at, sizes[i], ports[i]
        started[i] = _on_timer(group) - before
        out[0, i] = group["pauses"]
        out[1, i] = group["log_pause"] / FIXED_POINT
        out[2, i] = group["evenness"] / FIXED_POINT
        out[3, i] = group["same_size"]
        out[4, i] = group["same_port"]
        out[5, i] = abs(ts[i] - beats[(group["oldest"] - origin) & _ROW_MASK]["ts"])


@kernel(inline="always")
def _pause_after(beats: np.ndarray, at: int) -> float:
    return abs(beats[at + beats[at]["ahead"]]["ts"] - beats[at]["ts"])


@kernel(inline="always")
def _forget_beat(group: Any, beats: np.ndarray, at: int) -> None:
    old, pause = beats[at], _pause_after(beats, at)
    group["oldest"] += old["ahead"]
    group["evenness"] -= old["evenness"]
    group["same_size"] -= old["same_size"]
    group["same_port"] -= old["same_port"]
    if pause >= BURST_SECONDS:
        group["pauses"] -= 1
        group["log_pause"] -= int(np.log(pause) * FIXED_POINT)


@kernel(inline="always")
def _compare(group: Any, last: Any, size: float, port: int) -> None:
    last["same_size"] = abs(size - group["size"]) <= SIZE_TOLERANCE * max(size, group["size"])
    last["same_port"] = port == group["port"]
    group["same_size"] += last["same_size"]
    group["same_port"] += last["same_port"]


@kernel(inline="always")
def _add_pause(group: Any, beats: np.ndarray, origin: int, at: int) -> None:
    last = (group["newest"] - origin) & _ROW_MASK
    beats[last]["ahead"] = at - last
    pause = _pause_after(beats, last)
    if pause >= BURST_SECONDS:
        if group["pauses"] > 0:
            earlier = (group["pause_row"] - origin) & _ROW_MASK
            other = _pause_after(beats, earlier)
            beats[earlier]["evenness"] = int(min(pause, other) / max(pause, other) * FIXED_POINT)
            group["evenness"] += beats[earlier]["evenness"]
        group["pause_row"] = group["newest"]
        group["pauses"] += 1
        group["log_pause"] += int(np.log(pause) * FIXED_POINT)


@kernel(inline="always")
def _on_timer(group: Any) -> int:
    even = group["evenness"] >= TIMER_REGULARITY * FIXED_POINT * (group["pauses"] - 1)
    return int(even and group["pauses"] >= TIMER_PAUSES)
