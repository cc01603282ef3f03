"""The frame of every report: a template filled with escaped values, and written whole."""

import base64
import hashlib
import json
import os
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from flowmoth import __version__
from flowmoth.core.atomic import atomic_write
from flowmoth.core.tally import Tally
from flowmoth.report import wording
from flowmoth.report.outline import Bar, tally_lines


def write_page(
    path: str | os.PathLike[str],
    template: str,
    *,
    title: str,
    about: Sequence[tuple[str, str]] = (),
    tally: Tally | None = None,
    **values: Any,
) -> None:
    """Fill a template that extends `page.html`. `about` names the inputs under the title."""
    tally = Tally() if tally is None else tally
    page = _templates().get_template(template)
    html = page.render(
        title=title,
        about=about,
        account=tally_lines(tally),
        warnings=[*tally.warnings, *(f"Partial result: {cause}" for cause in tally.unreadable)],
        **values,
    )
    with atomic_write(path) as file:
        file.write(html.encode())


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=lambda value: value if isinstance(value, Markup) else wording.printable(value),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals |= {"version": __version__, "asset": _asset}
    templates.tests["bar"] = lambda cell: isinstance(cell, Bar)
    templates.filters |= {
        "number": wording.number,
        "percent": wording.percent,
        "counted": wording.counted,
        "sha256": _sha256,
        "script_data": _script_data,
    }
    return templates


def _asset(name: str) -> Markup:
    return Markup((files(__package__) / "templates" / name).read_text(encoding="utf-8"))


def _sha256(script: str) -> Markup:
    """The hash by which the page's content security policy admits its own script and no other."""
    return Markup(base64.b64encode(hashlib.sha256(script.encode()).digest()).decode())


def _script_data(data: Any) -> Markup:
    """JSON that cannot end the script element in which it stands."""
    return Markup(json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", r"\u003c"))
