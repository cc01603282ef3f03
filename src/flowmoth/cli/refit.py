"""`flowmoth refit`."""

from pathlib import Path
from typing import Annotated

import typer

from flowmoth.cli import options


def refit(
    peers: Annotated[
        list[str],
        typer.Argument(
            metavar="PEERS...",
            help="Tables from extract --log peers, with a label column: normal, malicious or none.",
        ),
    ],
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="DIR", help="Your folder of detections."),
    ],
    quiet: options.Quiet = False,
) -> None:
    """Adapt the weights of the signs to your own labelled peers.

    \b
    Examples:
      flowmoth extract logs/ --log peers -o peers.csv
      flowmoth refit peers.csv -o mine
      flowmoth refit january.csv february.csv -o mine
      flowmoth detect logs/ --detections mine
    """
    from flowmoth.cli.job import running

    with running(reads=peers, writes=[], quiet=quiet) as job:
        job.progress("fitting")
        from flowmoth.workflows.refit import refit as refit_weights

        done = refit_weights(peers, output, tally=job.tally)
        for count, word, (before, after) in (
            (done.malicious, "malicious", done.found),
            (done.normal, "normal", done.false),
        ):
            job.say(f"Of {count:,} {word} peers, {after:,} now reach an incident; {before:,} did.")
        job.say(f"Wrote {done.path}. Use it with detect --detections {output}")
