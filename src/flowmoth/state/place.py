"""Where state is kept when no folder is named."""

import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from flowmoth.errors import StateError
from flowmoth.state.database import NAME


def default_folder(followed: Sequence[Path]) -> Path:
    """Each set of followed paths has its own, so that two sensors' services do not share one."""
    paths = sorted(os.path.abspath(path) for path in followed)  # noqa: PTH100 (links may move)
    digest = hashlib.blake2b(os.fsencode("\0".join(paths)), digest_size=4).hexdigest()
    return _platform_folder() / f"{re.sub(r'[^A-Za-z0-9]', '-', Path(paths[0]).name)[:40]}-{digest}"


def named_or_only_folder(state: str | os.PathLike[str] | None) -> Path:
    if state is not None:
        return Path(state)
    found = sorted(path.parent for path in _platform_folder().glob(f"*/{NAME}"))
    if not found:
        raise StateError(f"there is no state in {_platform_folder()}: name a folder with --state")
    if len(found) > 1:
        raise StateError(f"choose a state with --state: {', '.join(map(str, found))}")
    return found[0]


def _platform_folder() -> Path:
    import platformdirs

    return platformdirs.user_state_path("flowmoth", appauthor=False)
