"""Sliding windows over a stream of rows, by group, at a constant cost for each row.

Rows are numbered from 0 as they come. A *ring* holds one value for each recent row, at the row's
number modulo the ring's length, which is a power of two. Every kernel takes a step of new rows,
numbered from `first`, and for each the number of the oldest row in its window (`starts`). `tail`
is the oldest row still counted from the step before. All sums are whole numbers, so a row that
leaves a window leaves no trace.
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
RHYTHM_SUMS = ("pauses", "log_pause", "evenness", "same_size", "same_port", "oldest_ts")

SLOT = np.dtype([("key", np.uint64), ("rows", np.int32), ("next", np.int32)])
"""A group in a chained hash table. Slot 0 ends every chain, and its fields manage the others:
`next` heads the chain of free slots and `rows` is the highest slot used so far."""

RHYTHM = np.dtype(
    [
        ("oldest", np.int64),
        ("newest", np.int64),
        ("pause_row", np.int64),  # the row after which the latest pause began
        ("rows", np.int32),
        ("pauses", np.int32),
        ("log_pause", np.int64),
        ("evenness", np.int32),
        ("same_size", np.int32),
        ("same_port", np.int32),
        ("on_timer", np.int32),
    ]
)
"""A group's sums over its consecutive rows."""

BEAT = np.dtype(
    [
        ("ts", np.float64),
        ("pause", np.float64),  # seconds to the group's next row; 0 within a burst
        ("size", np.float32),
        ("port", np.int32),
        ("ahead", np.int32),  # how many rows later that one came
        ("evenness", np.int16),
        ("same_size", np.int8),
        ("same_port", np.int8),
    ]
)
"""A row's part in those sums. A term that involves several rows is booked to the oldest of them,
so that it leaves the window as soon as any of them does."""


@kernel()
def assign_slots(
    keys: np.ndarray,
    first: int,
    tail: int,
    starts: np.ndarray,
    buckets: np.ndarray,
    slots: np.ndarray,
    ring: np.ndarray,
) -> None:
    """Write each row's slot to `ring`. Equal keys share a slot, which is freed once it is empty."""
    mask = len(ring) - 1
    bucket_mask = np.uint64(len(buckets) - 1)
    spare = slots[0]
    for i in range(len(keys)):
        while tail < starts[i]:
            slot = ring[tail & mask]
            tail += 1
            slots[slot]["rows"] -= 1
            if slots[slot]["rows"] == 0:
                bucket = slots[slot]["key"] & bucket_mask
                before = buckets[bucket]
                if before == slot:
                    buckets[bucket] = slots[slot]["next"]
                else:
                    while slots[before]["next"] != slot:
                        before = slots[before]["next"]
                    slots[before]["next"] = slots[slot]["next"]
                slots[slot]["next"] = spare["next"]
                spare["next"] = slot
        bucket = keys[i] & bucket_mask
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
        ring[(first + i) & mask] = slot


@kernel()
def slide_sum(
    groups: np.ndarray,
    values: np.ndarray,
    first: int,
    tail: int,
    starts: np.ndarray,
    totals: np.ndarray,
    out: np.ndarray,
) -> None:
    """The sum of `values` over the rows of each row's group in its window."""
    mask = len(groups) - 1
    for i in range(len(starts)):
        while tail < starts[i]:
            totals[groups[tail & mask]] -= values[tail & mask]
            tail += 1
        at = (first + i) & mask
        totals[groups[at]] += values[at]
        out[i] = totals[groups[at]]


@kernel()
def slide_distinct(
    groups: np.ndarray,
    parts: np.ndarray,
    flags: np.ndarray,
    first: int,
    tail: int,
    starts: np.ndarray,
    part_rows: np.ndarray,
    totals: np.ndarray,
    out: np.ndarray,
) -> None:
    """How many parts of each row's group have a flagged row in its window."""
    mask = len(groups) - 1
    for i in range(len(starts)):
        while tail < starts[i]:
            at = tail & mask
            tail += 1
            if flags[at]:
                part_rows[parts[at]] -= 1
                totals[groups[at]] -= part_rows[parts[at]] == 0
        at = (first + i) & mask
        if flags[at]:
            totals[groups[at]] += part_rows[parts[at]] == 0
            part_rows[parts[at]] += 1
        out[i] = totals[groups[at]]


@kernel()
def slide_rhythm(
    groups: np.ndarray,
    beats: np.ndarray,
    first: int,
    tail: int,
    starts: np.ndarray,
    rhythms: np.ndarray,
    wider: tuple[np.ndarray, ...],
    timers: tuple[np.ndarray, ...],
    out: np.ndarray,
) -> None:
    """Timing and likeness of consecutive rows in each row's group.

    New beats hold `ts`, `size` and `port`. Each ring in `wider` is a coarser grouping, whose
    entry in `timers` counts its groups that run on a timer. The rows of `out` are those of
    `RHYTHM_SUMS`, then these counts.
    """
    mask = len(groups) - 1
    for i in range(len(starts)):
        while tail < starts[i]:
            group = rhythms[groups[tail & mask]]
            _forget_beat(group, beats[tail & mask], tail)
            change = _update_timer(group)
            for k in range(len(wider)):
                timers[k][wider[k][tail & mask]] += change
            tail += 1
        row = first + i
        group = rhythms[groups[row & mask]]
        _add_beat(group, beats, row)
        change = _update_timer(group)
        out[0, i] = group["pauses"]
        out[1, i] = group["log_pause"] / FIXED_POINT
        out[2, i] = group["evenness"] / FIXED_POINT
        out[3, i] = group["same_size"]
        out[4, i] = group["same_port"]
        out[5, i] = beats[group["oldest"] & mask]["ts"]
        for k in range(len(wider)):
            timers[k][wider[k][row & mask]] += change
            out[6 + k, i] = timers[k][wider[k][row & mask]]


@kernel(inline="always")
def _forget_beat(group: Any, old: Any, row: int) -> None:
    group["rows"] -= 1
    group["oldest"] = row + old["ahead"]
    group["evenness"] -= old["evenness"]
    group["same_size"] -= old["same_size"]
    group["same_port"] -= old["same_port"]
    if old["pause"] > 0:
        group["pauses"] -= 1
        group["log_pause"] -= int(np.log(old["pause"]) * FIXED_POINT)


@kernel(inline="always")
def _add_beat(group: Any, beats: np.ndarray, row: int) -> None:
    mask = len(beats) - 1
    new = beats[row & mask]
    new["pause"] = new["ahead"] = new["evenness"] = new["same_size"] = new["same_port"] = 0
    if group["rows"] == 0:
        group["oldest"] = row
    else:
        last = beats[group["newest"] & mask]
        last["ahead"] = row - group["newest"]
        larger = max(new["size"], last["size"])
        last["same_size"] = abs(new["size"] - last["size"]) <= SIZE_TOLERANCE * larger
        last["same_port"] = new["port"] == last["port"]
        group["same_size"] += last["same_size"]
        group["same_port"] += last["same_port"]
        pause = abs(new["ts"] - last["ts"])
        if pause >= BURST_SECONDS:
            if group["pauses"] > 0:
                earlier = beats[group["pause_row"] & mask]
                ratio = min(pause, earlier["pause"]) / max(pause, earlier["pause"])
                earlier["evenness"] = int(ratio * FIXED_POINT)
                group["evenness"] += earlier["evenness"]
            last["pause"] = pause
            group["pause_row"] = group["newest"]
            group["pauses"] += 1
            group["log_pause"] += int(np.log(pause) * FIXED_POINT)
    group["newest"] = row
    group["rows"] += 1


@kernel(inline="always")
def _update_timer(group: Any) -> int:
    """Decide whether the group runs on a timer. Returns the change: -1, 0 or 1."""
    before = group["on_timer"]
    even = group["evenness"] >= TIMER_REGULARITY * FIXED_POINT * (group["pauses"] - 1)
    group["on_timer"] = even and group["pauses"] >= TIMER_PAUSES
    return group["on_timer"] - before
