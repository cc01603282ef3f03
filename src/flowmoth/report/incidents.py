"""Incidents in words, and in the terminal."""

from collections import Counter
from collections.abc import Iterable, Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from flowmoth.core.tally import Tally
from flowmoth.incidents.incident import Incident
from flowmoth.report.terminal import bullets, heading, indented, spaced, text, unbroken
from flowmoth.report.wording import counted, some_of, timestamp

TOLD_IN_FULL = 10
MOST_LISTED = 20_000
"""In a report. The terminal and JSON list all."""
_REASONS_SHOWN = 3
_UIDS_SHOWN = 3
_PORTS_NAMED = 2


def why_nothing(with_model: bool, tally: Tally) -> list[str]:
    """What an empty result does and does not mean."""
    limits = "Attacks inside payloads, and connections that are still open, are not seen."
    if tally.unreadable:
        limits = f"Not every file could be read. {limits}"
    if hidden := tally.total("hidden"):
        return [f"The ignore list hid {counted(hidden, 'alert')}, and no others remain. {limits}"]
    if with_model:
        return [f"Nothing in this traffic is above the model's threshold. {limits}"]
    return [
        "The built-in rules saw no port scan, host sweep, flood, password guessing or beacon. "
        + limits,
        "To also find what is merely unusual for this network, learn a baseline from clean "
        "traffic: flowmoth train --assume-normal.",
    ]


def family_counts(families: Iterable[str]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in Counter(families).most_common())


def parties(incident: Incident, arrow: str = "->") -> str:
    sources = some_of(incident.sources, incident.source_count, 1)
    return f"{sources} {arrow} {some_of(incident.targets, incident.target_count, 1)}"


def service(incident: Incident) -> str:
    """As in `22/tcp` or `996 tcp ports`."""
    if incident.port_count > _PORTS_NAMED:
        return f"{incident.port_count:,} {incident.protocol} ports"
    return ", ".join(f"{port}/{incident.protocol}" for port in incident.ports) or incident.protocol


def incidents_view(incidents: Sequence[Incident], nothing: Sequence[str] = ()) -> RenderableType:
    """The first few in full, and a line for each of the rest. With none, it says `nothing`."""
    if not incidents:
        return spaced([heading("No incidents"), *map(text, nothing)])
    title = heading(counted(len(incidents), "incident"))
    if len(incidents) > 1:
        title += text(f": {family_counts(incident.family for incident in incidents)}", "not bold")
    ranked = list(enumerate(incidents, 1))
    full = [_in_full(incident, f"{rank}.") for rank, incident in ranked[:TOLD_IN_FULL]]
    rest = ranked[TOLD_IN_FULL:]
    hint = f"{len(rest):,} more, with their scores. --report or --format json gives the reasons."
    return spaced([title, *full, Group(text(hint, "dim"), _in_brief(rest)) if rest else None])


def recap_view(leading: Sequence[Incident], total: int, nothing: Sequence[str]) -> RenderableType:
    """After live input, whose incidents came in order of time: the leading ones, ranked."""
    if not total:
        return incidents_view([], nothing)
    title = heading(f"{counted(total, 'incident')} in all")
    return Group(title, _in_brief(list(enumerate(leading[:TOLD_IN_FULL], 1))))


def live_view(incident: Incident) -> RenderableType:
    return Group(_in_full(incident, "started:" if incident.status == "open" else "ended:"), "")


def _in_full(incident: Incident, mark: str) -> RenderableType:
    title = Text.assemble(
        f"{mark} ",
        text(incident.family, "bold red"),
        "  ",
        text(parties(incident), "bold"),
        text(f"  {service(incident)}" if incident.port_count <= _PORTS_NAMED else ""),
    )
    extent = (
        f"{timestamp(incident.start)} UTC, {counted(incident.connections, 'connection')}, "
        f"score {incident.score:.2f}, id {incident.id}"
    )
    reasons = [reason.text for reason in incident.reasons[:_REASONS_SHOWN]]
    leads = {
        "filter": incident.filter,
        "uids": " ".join(incident.uids[:_UIDS_SHOWN]),
        "merged": some_of(incident.merged),
    }
    return Group(
        title,
        indented(Group(text(extent), bullets(reasons)), 3),
        *(unbroken(f"   {name:<7}{value}", "dim") for name, value in leads.items() if value),
    )


def _in_brief(ranked: Sequence[tuple[int, Incident]]) -> RenderableType:
    width = max(len(incident.family) for _, incident in ranked)
    digits = len(str(ranked[-1][0]))
    lines = (
        f"{rank:>{digits}}. {incident.family:<{width}}  {incident.score:.2f}  "
        f"{parties(incident)}  {service(incident)}"
        for rank, incident in ranked
    )
    return Group(*map(unbroken, lines))
