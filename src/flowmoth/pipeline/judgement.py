"""One judgement of all the traffic in memory: from findings to incidents, stories and leads."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from flowmoth.core.finding import THRESHOLD, Behaviours
from flowmoth.triage.grouper import group
from flowmoth.triage.incident import Incident
from flowmoth.triage.leads import best_leads
from flowmoth.triage.overview import Lead, Overview
from flowmoth.triage.stories import tell_stories
from flowmoth.triage.summary import summarise, with_ids

_LEADS_OF_EACH_KIND = 5
_LEAST_SHOWN_CONFIDENCE = 0.2


@dataclass(frozen=True, eq=False)
class Judgement:
    findings: pl.DataFrame
    """Of any confidence, without those on the ignore list."""
    behaviours: Behaviours
    period: tuple[float, float] | None

    @cached_property
    def grouped(self) -> pl.DataFrame:
        """The findings that are in incidents, each with the incident's `id`."""
        return with_ids(group(self.findings, self.behaviours))

    @cached_property
    def incidents(self) -> list[Incident]:
        """The highest first, all as closed."""
        return summarise(self.grouped, self.behaviours)

    def leads(self, top: int, kinds: Sequence[str] = ()) -> list[Lead]:
        """The best of each kind, incidents among them."""
        wanted = pl.col("family").is_in(kinds) if kinds else pl.lit(True)
        return best_leads(
            self.findings.filter(wanted), self.grouped.filter(wanted), self.behaviours, top
        )

    def overview(self, incidents: Sequence[Incident] | None = None) -> Overview:
        """Of its own incidents, or of these."""
        incidents = self.incidents if incidents is None else incidents
        weak = self.findings.filter(
            pl.col("confidence").is_between(_LEAST_SHOWN_CONFIDENCE, THRESHOLD, "left")
        )
        leads = best_leads(
            weak, self.grouped, self.behaviours, _LEADS_OF_EACH_KIND, with_incidents=False
        )
        return Overview(tuple(incidents), tuple(tell_stories(incidents)), tuple(leads), self.period)
