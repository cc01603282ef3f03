"""The options that say how traffic is judged, and the site file that can hold them."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

Traffic = Annotated[
    list[str],
    typer.Argument(
        metavar="INPUT...",
        help="Captures or a sensor's logs: files, folders, or - for standard input.",
    ),
]
Home = Annotated[
    list[str] | None,
    typer.Option(
        "--home",
        metavar="NET",
        help="A network of your own. May be repeated.  [default: the private ranges]",
    ),
]
Domain = Annotated[
    list[str] | None,
    typer.Option(
        "--domain", metavar="NAME", help="A domain to treat as well known. May be repeated."
    ),
]
Feed = Annotated[
    list[Path] | None,
    typer.Option(
        "--feed",
        metavar="FILE",
        help="A list of hostile addresses, networks or domains. May be repeated.",
    ),
]
Detections = Annotated[
    Path | None,
    typer.Option(
        "--detections", metavar="DIR", help="Detections that replace or add to the built-in ones."
    ),
]
Ignore = Annotated[
    Path | None,
    typer.Option(
        "--ignore",
        metavar="FILE",
        help="A TOML list of addresses, networks, domains, ports and families not to report.",
    ),
]
StoredState = Annotated[
    Path | None,
    typer.Option(
        "--state", metavar="DIR", help="The state's folder.  [default: that of your one --follow]"
    ),
]
By = Annotated[
    Literal["host", "incident"] | None,
    typer.Option("--by", help="List hosts or incidents.  [default: host for text, else incident]"),
]

JUDGING = ("home", "domain", "feed", "detections", "ignore")


def _defaults_from_file(keys: Collection[str] | None) -> Callable[..., Any]:
    def read(context: typer.Context, path: Path | None) -> Path | None:
        if path is not None:
            from flowmoth.errors import FlowmothError
            from flowmoth.pipeline.site_file import read_site_file

            try:
                stored = read_site_file(path)
            except FlowmothError as error:
                raise typer.BadParameter(str(error)) from None
            wanted = (key for key in stored if keys is None or key in keys)
            context.default_map = {
                key.replace("format", "output_format"): stored[key] for key in wanted
            }
        return path

    return read


def site_option(keys: Collection[str] | None = None) -> Any:
    """`--site`, of whose options a command takes these, or all."""
    return typer.Option(
        "--site",
        metavar="FILE",
        is_eager=True,
        callback=_defaults_from_file(keys),
        help="A TOML file of detect's options. Those on the command line replace its own.",
    )
