"""Findings: what rules, models and feeds all emit, and all that the grouper takes."""

from dataclasses import dataclass
from typing import Literal

Direction = Literal["outbound", "inbound", "internal", "external"]


@dataclass(frozen=True)
class Reason:
    """One ground for an incident. `text` stands alone; the other fields are for programs."""

    text: str
    feature: str | None = None
    observed: float | None = None
    normal_low: float | None = None
    """With `normal_high`, the feature's usual range in the model's normal traffic."""
    normal_high: float | None = None
    unit: str = ""
    rule: str | None = None
    share: float | None = None
    """The part of the most telling finding's score that this accounts for, from 0 to 1."""


@dataclass(frozen=True)
class Signature:
    """How a SIEM knows a kind of incident."""

    id: int = 1_900_000
    """In the range that Suricata reserves for local rules, 1,000,000 to 1,999,999."""
    category: str = "Potentially Bad Traffic"
    """With `priority`, as in Suricata's classification.config. Priority 1 is the highest."""
    priority: int = 2
