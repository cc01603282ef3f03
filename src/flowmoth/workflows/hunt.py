"""Hunting: the best leads of each kind, also those below an incident's threshold."""

from typing import Any

from flowmoth.core.schema import name_key
from flowmoth.core.site_options import FilePath, SiteOptions
from flowmoth.core.tally import Tally
from flowmoth.errors import InputError
from flowmoth.pipeline.analyzer import judge_traffic
from flowmoth.pipeline.inputs import Data
from flowmoth.pipeline.setup import Setup
from flowmoth.pipeline.site_file import site_options
from flowmoth.triage.overview import Lead

DEFAULT_TOP = 10


def hunt(
    inputs: Data,
    *,
    kind: str | list[str] | None = None,
    top: int = DEFAULT_TOP,
    site: FilePath | None = None,
    tally: Tally | None = None,
    **options: Any,
) -> list[Lead]:
    """The `top` leads of each kind, or of the kinds given. The other options are `detect`'s."""
    tally = Tally() if tally is None else tally
    return find_leads(inputs, kind, top, site_options(site, **options), tally)[0]


def find_leads(
    inputs: Data, kind: str | list[str] | None, top: int, options: SiteOptions, tally: Tally
) -> tuple[list[Lead], tuple[float, float] | None]:
    """The leads, and the period of the traffic."""
    if top < 1:
        raise InputError(f"--top must be 1 or more, not {top}")
    setup = Setup.load(tally, options)
    kinds = [_family(one, setup) for one in ([kind] if isinstance(kind, str) else kind or ())]
    # Several of a host's channels may go to one peer, and so be one lead.
    judgement = judge_traffic(inputs, setup, tally, most_leads=max(100, 5 * top))
    return judgement.leads(top, kinds), judgement.period


def _family(kind: str, setup: Setup) -> str:
    families = {name_key(family): family for _, family in setup.behaviours}
    if (key := name_key(kind.replace("-", " "))) not in families:
        raise InputError(f"{kind!r} is not a kind; choose from {', '.join(families.values())}")
    return families[key]
