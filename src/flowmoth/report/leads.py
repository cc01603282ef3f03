"""Leads in words, and in the terminal."""

from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from flowmoth.core.tally import Tally
from flowmoth.report.overview import caveat_lines, opening
from flowmoth.report.terminal import bullets, heading, indented, spaced, table, text
from flowmoth.report.wording import counted, since
from flowmoth.triage.overview import Lead

WHAT_LEADS_ARE = (
    "A lead is worth a look, and is often harmless. Its score comes from the factors below it, "
    "each from 0 to 1: the lowest is what speaks against it."
)
NO_LEADS = "Nothing in this traffic comes near a detection."
_REASONS_SHOWN = 3
_MARGIN = 3


def title(leads: Sequence[Lead]) -> str:
    return counted(len(leads), "lead") if leads else "No leads"


def by_kind(leads: Sequence[Lead]) -> dict[str, list[Lead]]:
    """The best lead first in each kind, and the kind with the best lead first."""
    kinds: dict[str, list[Lead]] = {}
    for lead in sorted(leads, key=lambda lead: -lead.score):
        kinds.setdefault(lead.kind, []).append(lead)
    return kinds


def parties(lead: Lead, arrow: str = "<->") -> str:
    """A lead does not say which end began, so the arrow points both ways."""
    others = lead.addresses or lead.names
    peer = lead.peer or _first_of(others, 1)
    return f"{lead.host} {arrow} {peer}" if peer else lead.host


def service(lead: Lead) -> str:
    return f"port{'s' * (len(lead.ports) > 1)} {_first_of(lead.ports, 2)}" if lead.ports else ""


def factors(lead: Lead) -> list[tuple[str, float]]:
    """The weakest first."""
    return sorted(lead.sub_scores.items(), key=lambda factor: factor[1])


def leads_view(
    leads: Sequence[Lead], period: tuple[float, float] | None = None, tally: Tally | None = None
) -> RenderableType:
    parts = [opening(title(leads), period), text(WHAT_LEADS_ARE if leads else NO_LEADS, "dim")]
    for kind, own in by_kind(leads).items():
        parts.append(text(kind, "bold red underline"))
        parts += [_lead_view(rank, lead) for rank, lead in enumerate(own, 1)]
    caveats = caveat_lines(tally) if tally else []
    return spaced([*parts, Group(*caveats) if caveats else None])


def _first_of(busiest: Sequence[object], most: int) -> str:
    """A lead lists only the busiest, so the rest cannot be counted."""
    return ", ".join(map(str, busiest[:most])) + " and others" * (len(busiest) > most)


def _lead_view(rank: int, lead: Lead) -> RenderableType:
    name = Text.assemble(f"{rank}. ", heading(parties(lead)), text(f"  {service(lead)}"))
    standing = f", in incident {lead.incident}" if lead.incident else ""
    body = [
        text(f"{since(lead.start, lead.end)}, score {lead.score:.2f}{standing}"),
        bullets(reason.text for reason in lead.reasons[:_REASONS_SHOWN]),
    ]
    if lead.sub_scores:
        rows = [(f"{value:.2f}", factor) for factor, value in factors(lead)]
        body.append(indented(table([">", ""], rows)))
    return Group(name, indented(Group(*body), _MARGIN))
