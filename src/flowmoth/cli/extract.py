"""`flowmoth extract`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from flowmoth.cli import options


class Log(StrEnum):
    conn = "conn"
    dns = "dns"
    ssl = "ssl"
    http = "http"
    ssh = "ssh"


def extract(
    inputs: Annotated[
        list[str],
        typer.Argument(
            metavar="INPUT...",
            help="Captures or logs: files, folders, or - for standard input.",
        ),
    ],
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="FILE", help="The .csv or .parquet file to write."),
    ],
    log: Annotated[Log, typer.Option(help="The records to write, under Zeek's names.")] = Log.conn,
    quiet: options.Quiet = False,
) -> None:
    """Write connections with their window features, or another log, as a table.

    \b
    Examples:
      flowmoth extract capture.pcap -o connections.csv
      flowmoth extract logs/ -o connections.parquet
      flowmoth extract capture.pcap --log dns -o lookups.csv
    """
    from flowmoth.cli.job import running

    with running(reads=inputs, writes=[output], quiet=quiet) as job:
        job.progress("extracting")
        from flowmoth.report.wording import counted
        from flowmoth.workflows.extract import extract as extract_table

        rows = extract_table(inputs, output, log=log.value, tally=job.tally)
        noun = "connection" if log is Log.conn else f"{log} record"
        job.say(f"{counted(rows, noun)} written to {output}")
