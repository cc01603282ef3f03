"""Writing a file so that a kill or a full disk leaves the previous one intact."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from flowmoth.errors import OutputError


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` only once it is whole and on disk."""
    try:
        if Path(path).exists() and not Path(path).is_file():
            # Renaming over a device or a pipe would destroy it.
            with Path(path).open("wb") as file:
                yield file
            return
        target = Path(path).resolve()
        partial = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.partial")
        try:
            with partial.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, partial)
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise OutputError(f"cannot write {path}: {error.strerror or error}") from error


def check_output(path: str | os.PathLike[str], inputs: Iterable[str | os.PathLike[str]]) -> None:
    """Refuse, before any work is done, an output that is an input or has nowhere to go."""
    target = Path(path).resolve()
    if target.is_dir():
        raise OutputError(f"cannot write {path}: it is a folder")
    if not target.parent.is_dir():
        raise OutputError(f"cannot write {path}: its folder does not exist")
    if not target.exists():
        return
    for given in inputs:
        source = Path(given).resolve()
        if source.exists() and (source.samefile(target) or source in target.parents):
            raise OutputError(f"{path} is one of the inputs; choose another name for the output")
