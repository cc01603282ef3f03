"""Which state a run of `detect` keeps, and the ways of running that keep one."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from flowmoth.core.tally import Tally
from flowmoth.errors import InputError
from flowmoth.pipeline.inputs import Inputs
from flowmoth.pipeline.setup import FilePath, Setup
from flowmoth.triage.incident import Incident
from flowmoth.triage.overview import Overview

if TYPE_CHECKING:
    from flowmoth.pipeline.incremental import Increment
    from flowmoth.pipeline.live import LiveRun
    from flowmoth.state.folder import State

Live = tuple[Callable[[], Iterator[Incident]], Callable[[], Overview]]
"""The events, and once they have ended, the overview."""


@dataclass(frozen=True)
class Keeping:
    """The state is opened only once the inputs have been found, so a slip never empties it."""

    paths: list[str]
    folder: FilePath | None
    fresh: bool
    setup: Setup
    tally: Tally
    n_jobs: int | None

    def check(self) -> None:
        """Refuse what does not fit input that is not followed."""
        if self.folder is None:
            if self.fresh:
                raise InputError("--fresh empties a state: give --state or --follow as well")
            return
        folder = Path(self.folder).resolve()
        for given in (Path(path).resolve() for path in self.paths):
            inside = folder.relative_to(given).parts if folder.is_relative_to(given) else (".",)
            if not any(part.startswith(".") for part in inside):
                raise InputError(f"the state {self.folder} lies in the input: choose another place")

    def follow(self, stop: threading.Event) -> Live:
        from flowmoth.io.live.log_finder import followable

        if not self.paths:
            raise InputError("--follow needs a log, such as conn.log, or its folder")
        paths = followable(self.paths)
        if self.folder is not None and Path(self.folder).resolve() in map(Path.resolve, paths):
            raise InputError(f"the state {self.folder} is the input: choose another place")
        watch = self._live(self._default_state(paths) if self.folder is None else self._state())
        return lambda: watch.follow(paths, stop), watch.overview

    def read_live(self, pipe: Inputs) -> Live:
        watch = self._live(self._state())
        return lambda: watch.read(pipe.events()), watch.overview

    def read_new(self, source: Inputs) -> "Increment":
        from flowmoth.pipeline.incremental import judge_increment

        with self._state() as state:
            return judge_increment(source, state, self.setup, self.tally, self.n_jobs)

    def _state(self) -> "State":
        from flowmoth.state.folder import State

        return State(None if self.folder is None else Path(self.folder), fresh=self.fresh)

    def _default_state(self, followed: list[Path]) -> "State":
        """A service without a home folder has nowhere to keep one, and must still run."""
        from flowmoth.state.folder import State
        from flowmoth.state.place import default_folder

        folder = default_folder(followed)
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
        except OSError as error:
            self.tally.warn(
                f"nothing is kept over a restart, since {folder} cannot be made "
                f"({error.strerror}): name a folder with --state"
            )
            return State(None)
        self.tally.note(f"the state is kept in {folder}")
        return State(folder, fresh=self.fresh)

    def _live(self, state: "State") -> "LiveRun":
        from flowmoth.pipeline.live import LiveRun

        with ExitStack() as on_failure:
            on_failure.push(state)
            watch = LiveRun(state, self.setup, self.tally, self.n_jobs)
            on_failure.pop_all()
        return watch
