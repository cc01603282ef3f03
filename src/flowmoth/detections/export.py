"""Writing the built-in detections to a folder, with a guide to the tables, for a user to edit."""

import os
from collections.abc import Iterator
from pathlib import Path

from flowmoth.core.atomic import atomic_write
from flowmoth.core.templates import INCIDENT_FIELDS
from flowmoth.detections.library import BUILTIN_FOLDER
from flowmoth.detections.measures import CONNECTIONS, TABLE_NAMES, measures_of
from flowmoth.errors import OutputError
from flowmoth.features.subjects.catalog import TABLES

GUIDE = "tables.md"


def export_detections(folder: str | os.PathLike[str]) -> list[Path]:
    """Returns the detection files. One that is there and differs is never replaced."""
    folder = Path(folder)
    contents = {
        folder / path.name: path.read_bytes() for path in sorted(BUILTIN_FOLDER.glob("*.toml"))
    }
    for path, content in contents.items():
        if path.exists() and path.read_bytes() != content:
            raise OutputError(
                f"{path} exists and differs from the built-in one; name another folder"
            )
    folder.mkdir(parents=True, exist_ok=True)
    for path, content in {**contents, folder / GUIDE: "\n".join(_guide()).encode()}.items():
        with atomic_write(path) as file:
            file.write(content)
    return list(contents)


def _guide() -> Iterator[str]:
    yield "# Tables\n\nRules can test each measure that is not text, and wording can quote any."
    for name in TABLE_NAMES:
        single = "One connection with its window features. Using it makes `detect` much slower."
        yield f"\n## `{name}`\n\n{single if name == CONNECTIONS else TABLES[name].description}\n"
        yield "| Measure | Meaning | Unit or values |\n|---|---|---|"
        for measure in measures_of(name):
            values = ", ".join(measure.categories) or measure.unit
            yield f"| `{measure.name}` | {measure.description} | {values} |"
    yield "\n# An incident's fields\n\n`summary` and `story` can quote these too.\n"
    yield "| Field | Meaning |\n|---|---|"
    yield from (f"| `{name}` | {meaning} |" for name, meaning in INCIDENT_FIELDS.items())
    yield ""
