"""Events in, judgements out: one implementation for files and for live input."""

from collections import deque
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import polars as pl

from flowmoth.core.capabilities import CAPABILITIES, Capability
from flowmoth.core.events import Events
from flowmoth.core.finding import NO_FINDINGS, THRESHOLD
from flowmoth.core.parallel import Spread
from flowmoth.core.schema import ReadOptions
from flowmoth.core.tally import Tally
from flowmoth.detections.engine import WEAK, find
from flowmoth.detections.measures import CONNECTIONS
from flowmoth.errors import InputError
from flowmoth.features.names.claims import ClaimMatcher
from flowmoth.features.rollups.records import roll_up
from flowmoth.features.rollups.store import RollupStore
from flowmoth.features.subjects.census import Census, take_census
from flowmoth.features.subjects.channels import all_channels
from flowmoth.features.subjects.feed_hits import FEED_HITS
from flowmoth.features.subjects.part import Part
from flowmoth.incidents.corroboration import corroborated
from flowmoth.incidents.folding import Findings
from flowmoth.incidents.grouper import without_hidden
from flowmoth.incidents.summary import MAX_INCIDENTS
from flowmoth.pipeline.inputs import Data, Inputs, open_inputs
from flowmoth.pipeline.judgement import Judgement
from flowmoth.pipeline.setup import Setup

if TYPE_CHECKING:
    from flowmoth.pipeline.flagging import Flagger

_FINDINGS_AT_ONCE = 150_000

Scored = tuple[pl.DataFrame, pl.DataFrame | None]
"""A step's window features, and the model's verdicts on them."""

NAMES_ALONE = "the input has TLS or HTTP records and no connections: give conn.log too"


def needs_exact_order(setup: Setup) -> bool:
    """Rollups merge in any order. Window features do not."""
    return setup.detector is not None or any(one.table == CONNECTIONS for one in setup.detections)


class Watch:
    """Rolls traffic up as it comes. A judgement depends only on what the rollups then hold."""

    def __init__(
        self, setup: Setup, tally: Tally, store: RollupStore, n_jobs: int | None = None
    ) -> None:
        self.setup, self.store, self.claims = setup, store, ClaimMatcher(tally)
        self._tally, self._n_jobs = tally, n_jobs

    def take(self, events: Events, scored: Scored | None = None) -> None:
        """`scored` spares a caller who has scored the connections from having it done twice."""
        self.flag(self.roll_up(events), scored)

    def take_all(self, stream: Iterable[Events], spread: Spread) -> None:
        """As `take` for each step of a stream in exact order, with a model that runs elsewhere."""
        assert self._flagger is not None
        for named, scored in self._flagger.see_all(map(self.roll_up, stream), spread):
            self.flag(named, scored)

    def roll_up(self, events: Events) -> Events:
        """The half of `take` that needs no order. It returns the step with its claimed names."""
        named = self.claims.named(events)
        self.store.add(roll_up(named))
        return named

    def flag(self, named: Events, scored: Scored | None = None) -> None:
        """The half of `take` that needs the connections in exact order."""
        if self._flagger is not None:
            features, verdicts = scored or self._flagger.see(named)
            if (alerts := self._flagger.roll_up(named.conn, features, verdicts)).height:
                self.store.add({"alerts": alerts})

    def restart_windows(self) -> None:
        """For connections that go back in time."""
        if self._flagger is not None:
            self._flagger.finish()
            del self._flagger

    def judge(self, most_leads: int = 100, *, last: bool = True) -> Judgement:
        """The `last` judgement of a job also goes into its tally."""
        setup = self.setup
        census = take_census(self.store, setup.site)
        findings = hidden = NO_FINDINGS
        if census is not None:
            findings = self._findings(census, most_leads)
        if setup.ignore is not None:
            hides = setup.ignore.hides(findings)
            hidden = findings.filter(hides)
            findings = without_hidden(findings, hides, setup.behaviours)
        judgement = Judgement(
            corroborated(findings), setup.behaviours, census.period if census else None
        )
        if last:
            self._account(judgement, census, hidden)
        return judgement

    def _findings(self, census: Census, most_leads: int) -> pl.DataFrame:
        setup, store = self.setup, self.store
        sought = setup.detections, setup.behaviours, setup.feeds, most_leads, self._n_jobs
        # How many faint leads there are depends on the parts, and must not change the rest.
        firm = Findings(setup.behaviours, setup.ignore, self._tally)
        faint = Findings(setup.behaviours, setup.ignore, self._tally, faint=True)

        def keep(findings: pl.DataFrame) -> None:
            for some in findings.iter_slices(_FINDINGS_AT_ONCE):
                firm.add(some.filter(pl.col("confidence") >= WEAK))
                faint.add(some.filter(pl.col("confidence") < WEAK))

        # A loop's variable would hold one part's findings while the next part is judged.
        deque(map(keep, find(store, census, *sought)), maxlen=0)
        found = pl.concat([firm.gathered(), faint.gathered()], rechunk=True)
        for loss in sorted(store.losses):
            self._tally.lose(loss)
        if setup.detector is None or (usual := setup.detector.hours) is None:
            return found
        from flowmoth.pipeline.unusual_hours import unusual_hours

        return pl.concat([found, unusual_hours(store, census, usual, found)])

    @cached_property
    def _flagger(self) -> "Flagger | None":
        if not needs_exact_order(self.setup):
            return None
        from flowmoth.pipeline.flagging import Flagger

        return Flagger(self.setup, self._tally, self._n_jobs)

    def _account(self, judgement: Judgement, census: Census | None, hidden: pl.DataFrame) -> None:
        tally = self._tally
        if self._flagger is not None:
            self._flagger.finish()
        alerts = hidden.filter(pl.col("confidence") >= THRESHOLD)
        alerts = alerts.unique(["family", "log", "source", "target", "port", "ts", "query"])
        tally.add("hidden", "alerts on the ignore list", int(alerts["connections"].sum()))
        if (surplus := judgement.grouped["id"].n_unique() - MAX_INCIDENTS) > 0:
            tally.add("evicted", "incidents of the lowest rank, for lack of room", surplus)
            tally.lose(f"there are over {MAX_INCIDENTS:,} incidents, and the lowest are left out")
        if census is not None:
            self._note_what_cannot_run()
            if not self.setup.site.home:
                also = f" and {census.assumed_home}, which is one end of most connections"
                also = also if census.assumed_home else ""
                tally.note(f"home is taken to be the private ranges{also}; --home says otherwise")

    def _note_what_cannot_run(self) -> None:
        rows = self.store.rows
        absent: dict[Capability, bool] = {
            "connections": not rows("flows") + rows("open_flows"),
            "dns": not rows("lookups") and "dns" not in self._tally.showing,
        }
        lacking = {need: "the input" for need in absent if absent[need]} | self._tally.lacking
        for detection in self.setup.detections:
            if detection.table == FEED_HITS.name and self.setup.feeds is None:
                continue
            if need := next((need for need in detection.needs if need in lacking), None):
                cause = f"{lacking[need]} has no {CAPABILITIES[need]}"
                self._tally.not_run.setdefault(detection.behaviour.family, cause)


def judge_all(
    stream: Iterable[Events],
    setup: Setup,
    tally: Tally,
    n_jobs: int | None = None,
    most_leads: int = 100,
) -> Judgement:
    """Read a stream to its end, and judge it once."""
    with RollupStore() as store:
        watch = Watch(setup, tally, store, n_jobs)
        for events in stream:
            watch.take(events)
        judgement = watch.judge(most_leads)
    if judgement.period is None and watch.claims.met_records:
        raise InputError(NAMES_ALONE)
    return judgement


def judge_traffic(inputs: Data, setup: Setup, tally: Tally, most_leads: int = 100) -> Judgement:
    """Open inputs that must be traffic, and judge them once."""
    options = ReadOptions(spec=None if setup.detector is None else setup.detector.spec)
    source = open_inputs(inputs, options, tally, exact_order=needs_exact_order(setup))
    if source.kind != "traffic":
        raise InputError("the input is a table, and this needs captures or a sensor's logs")
    return judge_all(source.events(), setup, tally, most_leads=most_leads)


def channel_tables(source: Inputs, setup: Setup, tally: Tally) -> Iterator[pl.DataFrame]:
    """Every channel in the traffic with its measures, some hosts at a time."""
    with RollupStore() as store:
        watch = Watch(Setup(setup.site), tally, store)
        for events in source.events():
            watch.take(events)
        if census := take_census(store, setup.site):
            yield from (all_channels(Part(rollups, census)) for rollups in store.by_source())
