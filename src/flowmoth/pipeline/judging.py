"""Judging what the rollups hold."""

from collections import deque

import polars as pl

from flowmoth.core.capabilities import CAPABILITIES, Capability
from flowmoth.core.finding import NO_FINDINGS, THRESHOLD
from flowmoth.core.tally import Tally
from flowmoth.detections.engine import WEAK, find
from flowmoth.features.rollups.store import RollupStore
from flowmoth.features.subjects.census import Census, take_census
from flowmoth.features.subjects.feed_hits import FEED_HITS
from flowmoth.pipeline.judgement import Judgement
from flowmoth.pipeline.setup import Setup
from flowmoth.triage.corroboration import corroborated
from flowmoth.triage.folding import Findings
from flowmoth.triage.grouper import without_hidden
from flowmoth.triage.summary import MAX_INCIDENTS

_FINDINGS_AT_ONCE = 150_000


def judge(
    store: RollupStore,
    setup: Setup,
    tally: Tally,
    most_leads: int = 100,
    n_jobs: int | None = None,
    *,
    last: bool = True,
) -> Judgement:
    """The `last` judgement of a job also goes into its tally."""
    census = take_census(store, setup.site)
    findings = hidden = NO_FINDINGS
    if census is not None:
        findings = _findings(store, setup, tally, n_jobs, census, most_leads)
    if setup.ignore is not None:
        hides = setup.ignore.hides(findings)
        hidden = findings.filter(hides)
        findings = without_hidden(findings, hides, setup.behaviours)
    judgement = Judgement(
        corroborated(findings), setup.behaviours, census.period if census else None
    )
    if last:
        _account(store, setup, tally, judgement, census, hidden)
    return judgement


def _findings(
    store: RollupStore,
    setup: Setup,
    tally: Tally,
    n_jobs: int | None,
    census: Census,
    most_leads: int,
) -> pl.DataFrame:
    sought = setup.detections, setup.behaviours, setup.feeds, most_leads, n_jobs
    # How many faint leads there are depends on the parts, and must not change the rest.
    firm = Findings(setup.behaviours, setup.ignore, tally)
    faint = Findings(setup.behaviours, setup.ignore, tally, faint=True)

    def keep(findings: pl.DataFrame) -> None:
        for some in findings.iter_slices(_FINDINGS_AT_ONCE):
            firm.add(some.filter(pl.col("confidence") >= WEAK))
            faint.add(some.filter(pl.col("confidence") < WEAK))

    # A loop's variable would hold one part's findings while the next part is judged.
    deque(map(keep, find(store, census, *sought)), maxlen=0)
    found = pl.concat([firm.gathered(), faint.gathered()], rechunk=True)
    for loss in sorted(store.losses):
        tally.lose(loss)
    if setup.detector is None or (usual := setup.detector.hours) is None:
        return found
    from flowmoth.pipeline.unusual_hours import unusual_hours

    return pl.concat([found, unusual_hours(store, census, usual, found)])


def _account(
    store: RollupStore,
    setup: Setup,
    tally: Tally,
    judgement: Judgement,
    census: Census | None,
    hidden: pl.DataFrame,
) -> None:
    alerts = hidden.filter(pl.col("confidence") >= THRESHOLD)
    alerts = alerts.unique(["family", "log", "source", "target", "port", "ts", "query"])
    tally.add("hidden", "alerts on the ignore list", int(alerts["connections"].sum()))
    if (surplus := judgement.grouped["id"].n_unique() - MAX_INCIDENTS) > 0:
        tally.add("evicted", "incidents of the lowest rank, for lack of room", surplus)
        tally.lose(f"there are over {MAX_INCIDENTS:,} incidents, and the lowest are left out")
    if census is not None:
        _note_what_cannot_run(store, setup, tally)
        if not setup.site.home:
            also = f" and {census.assumed_home}, which is one end of most connections"
            also = also if census.assumed_home else ""
            tally.note(f"home is taken to be the private ranges{also}; --home says otherwise")


def _note_what_cannot_run(store: RollupStore, setup: Setup, tally: Tally) -> None:
    rows = store.rows
    absent: dict[Capability, bool] = {
        "connections": not rows("flows") + rows("open_flows"),
        "dns": not rows("lookups") and "dns" not in tally.showing,
    }
    lacking = {need: "the input" for need in absent if absent[need]} | tally.lacking
    for detection in setup.detections:
        if detection.table == FEED_HITS.name and setup.feeds is None:
            continue
        if need := next((need for need in detection.needs if need in lacking), None):
            cause = f"{lacking[need]} has no {CAPABILITIES[need]}"
            tally.not_run.setdefault(detection.behaviour.family, cause)
