"""Findings: what rules, models and feeds all emit, and all that the grouper takes."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

import polars as pl

from flowmoth.core.schema import CONNECTION_SCHEMA

Direction = Literal["outbound", "inbound", "internal", "external"]
DIRECTIONS: tuple[Direction, ...] = get_args(Direction)

THRESHOLD = 0.5
"""The confidence from which a finding belongs in an incident. Below it, it is a lead."""
NOISE_SEVERITY = 0.3
"""What outsiders do is noise up to this severity."""

SAMPLE_FIELDS = (
    *("ts", "uid", "id.orig_p", "id.resp_p", "service", "duration", "orig_bytes", "resp_bytes"),
    *("conn_state", "orig_pkts", "resp_pkts"),
)
TOTALS = ("connections", "failed", "refused", "sent", "received", "packets", "attacks", "normals")

_COLUMNS: dict[str, Any] = {
    "detection": pl.String,  # with `family`, the key of its `Behaviour`
    "family": pl.String,
    "subject": pl.UInt64,  # shared by the findings of one verdict, such as a channel's hours
    "confidence": pl.Float64,  # from 0 to 1
    "unexplained": pl.Float64,  # the factor in it that the exclusions left
    "severity": pl.Float64,
    "measures": pl.String,  # as JSON, what the behaviour words its reasons from
    "likeness": pl.Float64,  # the measure by which nameless peers are joined
    "support": pl.String,  # the other families that lifted it over the threshold
    "raised_by": pl.String,  # once grouped, every detection that found it, one a line
    "folded": pl.Boolean,  # whether its totals and times are those of many findings
    "log": pl.String,  # whose records it counts: conn, dns, ssh or alert
    "hour": pl.Int32,
    "source": pl.String,
    "target": pl.String,
    "port": pl.Int32,
    "proto": pl.String,
    "claimed": pl.String,  # with `empty` and `bulk`, the rest of the key of its row in the flows
    "empty": pl.Boolean,
    "bulk": pl.Boolean,
    "query": pl.String,
    "name": pl.String,  # the target's domain name
    "peer": pl.String,  # the target's registered domain or address; null among changing ones
    "direction": pl.String,
    "subnet": pl.UInt64,  # the target's
    "start": pl.Float64,
    "end": pl.Float64,
    "longest": pl.Float64,
    **dict.fromkeys(TOTALS, pl.Int64()),
    **{name: CONNECTION_SCHEMA[name] for name in SAMPLE_FIELDS},
}
FINDING_SCHEMA = pl.Schema(_COLUMNS)
"""One finding: a verdict on what one source did to one target's port in one hour."""

NO_FINDINGS = pl.DataFrame(schema=FINDING_SCHEMA)
_DEFAULTS = {"log": "conn", "unexplained": 1.0, "longest": 0.0, "folded": False}
_DEFAULTS |= dict.fromkeys(TOTALS, 0)

SCORE = (pl.col("confidence") * pl.col("severity")).round(4)
IS_NOISE = (pl.col("severity") <= NOISE_SEVERITY) & pl.col("direction").is_in(
    ["inbound", "external"]
)
_INBOUND = pl.col("direction") == "inbound"
HOST = pl.when(_INBOUND).then("target").otherwise("source")
"""The home end. With two or none, the source."""
OTHER_END = pl.when(_INBOUND).then("source").otherwise("peer")

GROUP_FIELDS = {
    "host": HOST,
    "peer": OTHER_END,
    # Sources that are not at home may be forged, and countless.
    "home source or target": pl.when(pl.col("direction").is_in(["outbound", "internal"]))
    .then("source")
    .otherwise("target"),
    **{name: pl.col(name) for name in ("source", "target", "subnet", "port")},
}
"""What the findings of one incident can be asked to share."""


def direction_of(source_home: pl.Expr, target_home: pl.Expr) -> pl.Expr:
    code = source_home.cast(pl.UInt8) * 2 + target_home.cast(pl.UInt8)
    return pl.lit(pl.Series(["external", "inbound", "outbound", "internal"])).gather(code)


def as_findings(rows: pl.DataFrame) -> pl.DataFrame:
    """The rows in `FINDING_SCHEMA`, with nothing for what their log does not have."""
    columns = []
    for name, dtype in FINDING_SCHEMA.items():
        default = _DEFAULTS.get(name)
        if name not in rows:
            columns.append(pl.Series(name, [default], dtype).new_from_index(0, rows.height))
            continue
        column = rows[name] if rows[name].dtype == dtype else rows[name].cast(dtype)
        lacks = default is not None and column.has_nulls()
        columns.append(column.fill_null(default) if lacks else column)
    return pl.DataFrame(columns)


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

    @staticmethod
    def of_family(family: str) -> "Signature":
        """For a family that was given no id, such as one that a model learned."""
        digest = hashlib.sha256(family.encode()).digest()
        return Signature(1_910_000 + int.from_bytes(digest[:6]) % 90_000, "Misc Attack")


@dataclass(frozen=True)
class Behaviour:
    """How one detection's or one model's findings are grouped and told."""

    name: str
    family: str
    explain: Callable[[Mapping[str, Any]], Sequence[Reason]]
    """The reasons, from a finding's `measures`."""
    values: Callable[[Mapping[str, Any]], Mapping[str, Any]] = lambda measures: {}
    """The measures as templates may quote them."""
    sub_scores: Callable[[Mapping[str, Any]], Mapping[str, float]] = lambda measures: {}
    severity: float = 0.7
    inbound_severity: float = 0.7
    group: tuple[str, ...] = ("host",)
    """The `GROUP_FIELDS` that an incident's findings share, beside family and direction."""
    join_nameless: str = ""
    """A measure. A host's nameless peers are one incident once three are alike in it."""
    idle: float = 3600.0
    """The pause, in seconds, that ends an incident."""
    yields_to: tuple[str, ...] = ()
    """Families that explain the same records better. "*" is any other."""
    summary: str = (
        "{connections:connection} to {targets:host}{service}{when}[, {data}][, {failures}]"
    )
    each: str = ""
    """A line for each of an incident's strongest subjects."""
    story: str = "made {family} connections to {peer}"
    inbound_story: str = "received {family} connections from {peer}"
    techniques: tuple[str, ...] = ()
    signature: Signature = field(default_factory=Signature)


Behaviours = Mapping[tuple[str, str], Behaviour]
"""By detection and family."""
