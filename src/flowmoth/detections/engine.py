"""Running detections over the rollups: each table is built once, each detection scored alone."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import polars as pl

from flowmoth.core.finding import FINDING_SCHEMA, NO_FINDINGS, SCORE, Behaviours, as_findings
from flowmoth.core.groups import looked_up
from flowmoth.core.memory import detached
from flowmoth.core.parallel import frame_threads, map_threads
from flowmoth.detections.detection import Detection
from flowmoth.detections.measures import CONNECTIONS
from flowmoth.features.names.feeds import Feeds
from flowmoth.features.rollups.store import RollupStore
from flowmoth.features.rollups.tables import Rollups
from flowmoth.features.subjects.catalog import TABLES
from flowmoth.features.subjects.census import Census
from flowmoth.features.subjects.part import Part
from flowmoth.features.subjects.table import Subjects, subject_of

WEAK = 0.3
"""Every finding from this confidence on is kept, since others may bear it out."""
_FEWEST_ROWS_FOR_THREADS = 20_000
_MOST_THREADS = 3  # each holds a table of its own
_FAINTEST = 0.002
_FAINT_LEADS = 100
_EXTERNAL = 0.9  # with neither end at home, it is less clear whose problem it is
CONFIDENCE_DIGITS = 6
_OF_EVIDENCE = {*FINDING_SCHEMA, "flow", "proxied", "source_home", "target_home"}
_LONG_TEXTS = ("source", "target", "claimed", "query", "name", "peer", "uid", "service")
"""Those that would keep a whole part's memory alive. Many findings soon go to a file."""
_FEW_FINDINGS = 40_000


def find(
    store: RollupStore,
    census: Census,
    detections: Sequence[Detection],
    behaviours: Behaviours,
    feeds: Feeds | None = None,
    most_leads: int = _FAINT_LEADS,
    n_jobs: int | None = None,
) -> Iterator[pl.DataFrame]:
    """Each part's findings, with each detection's `most_leads` best faint ones."""
    readers: defaultdict[str, list[Detection]] = defaultdict(list)
    for detection in detections:
        if detection.table != CONNECTIONS:
            readers[detection.table].append(detection)
    judge = _Judge(readers, census, behaviours, feeds, most_leads, store.is_one_part, n_jobs)
    yield from store.map_sources(judge.sources)
    if not judge.whole:
        yield from store.map_hours(judge.hours, "flows")


@dataclass(frozen=True)
class _Judge:
    """Gives the findings in parts of the rollups. It may travel to another machine."""

    readers: dict[str, list[Detection]]
    census: Census
    behaviours: Behaviours
    feeds: Feeds | None
    most_leads: int
    whole: bool
    """Whether one part holds everything, and so serves the tables that go by the hour too."""
    n_jobs: int | None

    def sources(self, rollups: Rollups) -> pl.DataFrame:
        part = Part(rollups, self.census, self.feeds)
        tables = [name for name in self.readers if self.whole or not TABLES[name].by_hour]
        return _lowered([*self._in(part, tables), _flagged(part, self.behaviours)])

    def hours(self, parts: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        earlier: dict[str, pl.DataFrame] = {}
        tables = [name for name in self.readers if TABLES[name].by_hour]
        for flows in parts:
            yield _lowered(self._in(Part({"flows": flows}, self.census, earlier=earlier), tables))

    def _in(self, part: Part, tables: list[str]) -> list[pl.DataFrame]:
        def findings(name: str) -> list[pl.DataFrame]:
            if not (subjects := TABLES[name].build(part)):
                return []
            return [_findings(one, subjects, part, self.most_leads) for one in self.readers[name]]

        is_large = sum(map(len, part.rollups.values())) >= _FEWEST_ROWS_FOR_THREADS
        threads = min(frame_threads(self.n_jobs), _MOST_THREADS) if is_large else 1
        return list(chain.from_iterable(map_threads(findings, tables, threads)))


def _lowered(found: list[pl.DataFrame]) -> pl.DataFrame:
    factor = pl.when(direction="external").then(_EXTERNAL).otherwise(1)
    rows = pl.concat([NO_FINDINGS, *filter(len, found)])
    return rows.with_columns(pl.col("severity") * factor)


def _findings(
    detection: Detection, subjects: Subjects, part: Part, most_leads: int
) -> pl.DataFrame:
    table = TABLES[detection.table]
    measures = subjects.measures.select(measure.name for measure in table.measures)
    scores = detection.score(measures)
    verdicts = (
        measures.hstack(scores)
        .with_columns(subjects.measures["subject"])
        .filter(pl.col("confidence") >= _FAINTEST)
        .sort(SCORE, "subject", descending=True)
        .filter((pl.col("confidence") >= WEAK) | (pl.int_range(pl.len()) < most_leads))
        .select(
            "subject",
            "confidence",
            "unexplained",
            "severity",
            likeness=detection.behaviour.join_nameless or pl.lit(None),
            measures=pl.struct(
                pl.exclude("subject", "confidence", "unexplained", "severity")
            ).struct.json_encode(),
        )
    )
    if verdicts.is_empty():
        return NO_FINDINGS
    rows = _as_evidence(subjects.evidence)
    rows = rows.filter(pl.col("subject").is_in(verdicts["subject"].implode()))
    if "flow" in rows:
        rows = _as_evidence(part.flows)[rows["flow"]].with_columns(rows["subject"])
    if rows.height and "peer" not in rows:
        rows = part.named(rows, by_anyones_answers=table.by_hour)
    if rows.height < _FEW_FINDINGS:
        rows = rows.with_columns(detached(rows.select(one for one in _LONG_TEXTS if one in rows)))
    return as_findings(
        rows.with_columns(
            *looked_up(rows, verdicts, "subject"),
            pl.col("subject").hash() ^ pl.lit(detection.name).hash(),
            detection=pl.lit(detection.name),
            family=pl.lit(detection.behaviour.family),
        )
    )


def _as_evidence(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.select(name for name in rows.columns if name in _OF_EVIDENCE)


def _flagged(part: Part, behaviours: Behaviours) -> pl.DataFrame:
    """The findings of what was judged a connection at a time."""
    if part.rollup("alerts").is_empty():
        return NO_FINDINGS
    severities = pl.DataFrame(
        [(*key, one.severity, one.inbound_severity) for key, one in behaviours.items()],
        {
            "detection": pl.String,
            "family": pl.String,
            "severity": pl.Float64,
            "inbound": pl.Float64,
        },
        orient="row",
    )
    rows = part.rollup("alerts").join(severities, ["detection", "family"])
    if rows.height:
        rows = part.named(part.located(rows)).with_columns(
            subject_of("detection", "family", "source", "target", "port", "hour"),
            severity=pl.when(direction="inbound").then("inbound").otherwise("severity"),
            measures=pl.col("telling").str.slice(CONFIDENCE_DIGITS),
        )
    return as_findings(rows)
