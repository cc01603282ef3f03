"""The results page: every experiment's tables and figures as one Markdown file."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from flowmoth import __version__
from flowmoth.core.atomic import atomic_write
from flowmoth.errors import OutputError
from flowmoth.papers.catalog import EXPERIMENTS
from flowmoth.papers.experiment import Experiment, Result, Settings
from flowmoth.papers.output import table_markdown

_TITLE = "# Results of `flowmoth reproduce`"
_OPENING = f"""{_TITLE}

Written by `flowmoth reproduce --data DIR --page FILE --figures DIR`, which replaces the sections of
the experiments that it runs and keeps the others. `±` is the standard deviation between runs, and p
is from Wilcoxon's signed-rank test."""


class ResultsPage:
    """A section for each experiment, so that one can be run again without the others."""

    def __init__(self, path: Path) -> None:
        self._path = path
        if path.is_dir() or not path.parent.is_dir():
            raise OutputError(f"cannot write {path}: name a file in a folder that exists")
        text = path.read_text("utf-8-sig", errors="replace") if path.exists() else ""
        if text and not text.startswith(_TITLE):
            raise OutputError(f"{path} is not a results page, and would be lost: name another file")
        sections = re.split(r"^## ", text, flags=re.MULTILINE)[1:]
        self._sections = {text.partition("\n")[0]: f"## {text.strip()}" for text in sections}

    def record(
        self, experiment: Experiment, settings: Settings, result: Result, figures: Sequence[Path]
    ) -> None:
        """Write the page with this result. `figures` are the files of `result.figures`."""
        run = f"A {settings.scale} run of flowmoth {__version__} with seed {settings.seed}."
        links = (Path(os.path.relpath(path, self._path.parent)).as_posix() for path in figures)
        parts = [
            f"## {experiment.name}",
            f"{experiment.title}. {run}",
            *map(table_markdown, result.tables),
            *(f"![{f.title}]({quote(at)})" for f, at in zip(result.figures, links, strict=True)),
        ]
        self._sections[experiment.name] = "\n\n".join(parts)
        names = dict.fromkeys([*EXPERIMENTS, *self._sections])
        sections = [self._sections[name] for name in names if name in self._sections]
        with atomic_write(self._path) as file:
            file.write(("\n\n".join([_OPENING, *sections]) + "\n").encode())
