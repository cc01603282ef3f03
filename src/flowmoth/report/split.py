"""What `split` wrote, in the terminal."""

from pathlib import Path

from rich.console import Group, RenderableType

from flowmoth.report.terminal import heading, indented, spaced, table, text
from flowmoth.report.wording import counted
from flowmoth.workflows.split import Split


def split_view(result: Split, train: Path, test: Path) -> RenderableType:
    title = (
        f"{counted(result.train_rows, 'row')} written to {train}, {result.test_rows:,} to {test}"
    )
    rows = [
        (family, f"{counts['train']:,}", f"{counts['test']:,}")
        for family, counts in result.families.items()
    ]
    return spaced(
        [
            Group(heading(title), text(f"They were divided {result.method}.")),
            indented(table(["family", ">train", ">test"], rows)),
        ]
    )
