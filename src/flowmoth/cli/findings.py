"""Sending what `detect` finds to stdout and to a report."""

from bisect import insort
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from flowmoth.cli.job import Job
from flowmoth.errors import InputError
from flowmoth.incidents.incident import Incident
from flowmoth.report.incidents import (
    MOST_LISTED,
    TOLD_IN_FULL,
    incidents_view,
    live_view,
    recap_view,
    why_nothing,
)
from flowmoth.report.json_output import json_line, verdict_lines
from flowmoth.report.siem import ecs_event, eve_alert
from flowmoth.report.verdicts import VerdictSummary, verdicts_view
from flowmoth.report.wording import counted
from flowmoth.workflows.detect import Detections

if TYPE_CHECKING:
    from flowmoth.models.detector import Detector

_RECORDS: dict[str, Callable[[Incident], Any]] = {
    "json": Incident.to_dict,
    "eve": eve_alert,
    "ecs": ecs_event,
}


@dataclass(frozen=True)
class Printer:
    job: Job
    output_format: str
    report: Path | None
    about: Sequence[tuple[str, str]]
    detector: "Detector | None"

    def print(self, found: Detections) -> None:
        if found.kind == "table" and self.detector is not None:
            self._verdicts(found, self.detector)
            return
        incidents, total = self._live(found) if found.live else self._ranked(list(found))
        if self.report:
            from flowmoth.report.html.findings import write_incidents

            write_incidents(
                self.report,
                incidents,
                total=total,
                with_model=self.detector is not None,
                about=self.about,
                tally=self.job.tally,
            )

    def _ranked(self, incidents: list[Incident]) -> tuple[list[Incident], int]:
        if self.output_format == "text":
            self.job.show(incidents_view(incidents, self._why_nothing()))
        else:
            self.job.write(b"".join(map(self._line, incidents)))
            self._count(len(incidents))
        return incidents, len(incidents)

    def _live(self, incidents: Iterable[Incident]) -> tuple[list[Incident], int]:
        """Print each as it opens and closes, and keep only as many as will be listed at the end."""
        leading: list[Incident] = []
        closed, most = 0, MOST_LISTED if self.report else TOLD_IN_FULL
        self.job.progress.close()
        with self.job.stopping_gently():
            self.job.say("Reading until the input ends or Ctrl-C.")
            for incident in incidents:
                if self.output_format == "text":
                    self.job.show(live_view(incident))
                else:
                    self.job.write(self._line(incident))
                if incident.status == "closed":
                    closed += 1
                    insort(leading, incident, key=lambda kept: -kept.score)
                    del leading[most:]
        if self.output_format == "text":
            self.job.show(recap_view(leading, closed, self._why_nothing()))
        else:
            self._count(closed)
        return leading, closed

    def _why_nothing(self) -> list[str]:
        return why_nothing(self.detector is not None, self.job.tally)

    def _line(self, incident: Incident) -> bytes:
        return json_line(_RECORDS[self.output_format](incident))

    def _count(self, incidents: int) -> None:
        self.job.say(counted(incidents, "incident") if incidents else "No incidents")

    def _verdicts(self, frames: Iterable[pl.DataFrame], detector: "Detector") -> None:
        if self.output_format not in ("text", "json"):
            raise InputError(
                f"--format {self.output_format} needs the addresses and times of a capture or a "
                "connection log; for a table use --format json"
            )
        summary = VerdictSummary(detector.calibration.false_alarm_rate)
        for verdicts in frames:
            summary.add(verdicts)
            if self.output_format == "json":
                self.job.write(verdict_lines(verdicts))
        if self.output_format == "text":
            self.job.show(verdicts_view(summary))
        else:
            self.job.say(summary.title)
        if self.report:
            from flowmoth.report.html.findings import write_verdicts

            write_verdicts(
                self.report, summary, detector.normal_range, about=self.about, tally=self.job.tally
            )
