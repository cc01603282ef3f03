"""The container of a model file: a versioned zip of one JSON document and plain arrays."""

import hashlib
import io
import json
import lzma
import os
import zipfile
import zlib
from typing import Any

import numpy as np

from flowmoth.core.atomic import atomic_write
from flowmoth.errors import ModelError
from flowmoth.models.migration import upgrade

FORMAT_NAME = "flowmoth-model"
FORMAT_VERSION = 2
MAX_UNPACKED_BYTES = 2**30
MAX_JSON_BYTES = 2**26

_MANIFEST, _DOCUMENT = "manifest.json", "model.json"
# What zipfile, json and NumPy raise on bytes that are not what they claim to be.
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError),
    *(ValueError, KeyError, TypeError, AttributeError, OverflowError, MemoryError),
)


def write_archive(
    path: str | os.PathLike[str], document: dict[str, Any], arrays: dict[str, np.ndarray]
) -> None:
    """Write atomically. Equal contents give equal bytes."""
    members = {_DOCUMENT: json.dumps(document, indent=1, allow_nan=False).encode()}
    for name, array in arrays.items():
        buffer = io.BytesIO()
        np.save(buffer, array, allow_pickle=False)
        members[f"{name}.npy"] = buffer.getvalue()
    _check_sizes({name: len(content) for name, content in members.items()})
    manifest = {
        "format": FORMAT_NAME,
        "version": FORMAT_VERSION,
        "sha256": {name: hashlib.sha256(content).hexdigest() for name, content in members.items()},
    }
    members = {_MANIFEST: json.dumps(manifest, indent=1).encode(), **members}
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            # A bare ZipInfo carries a fixed date in place of the time of writing.
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, compresslevel=3)


def read_archive(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The document and arrays in today's format, once version, sizes and checksums are good."""
    try:
        with open(path, "rb") as file:  # noqa: PTH123
            starts_as_zip = file.read(2) == b"PK"
    except OSError as error:
        raise ModelError(error.strerror or str(error)) from error
    if not starts_as_zip:
        raise ModelError("it is not a flowmoth model; `flowmoth train` makes one")
    try:
        with zipfile.ZipFile(path) as archive:
            version, members = _verified_members(archive)
        document = json.loads(members.pop(_DOCUMENT))
        arrays = {
            name.removesuffix(".npy"): np.lib.format.read_array(io.BytesIO(content))
            for name, content in members.items()
        }
        upgrade(version, document, arrays)
    except ModelError:
        raise
    except _DAMAGE as error:
        raise ModelError(f"it is damaged or cut short ({error})") from error
    return document, arrays


def _verified_members(archive: zipfile.ZipFile) -> tuple[int, dict[str, bytes]]:
    sizes = {member.filename: member.file_size for member in archive.infolist()}
    if _MANIFEST not in sizes:
        raise ModelError("it is a zip file, but not a flowmoth model")
    _check_sizes(sizes)

    def read(name: str) -> bytes:
        # Asking for the stated size bounds the unpacking of a member that understates it.
        with archive.open(name) as member:
            return member.read(sizes[name])

    manifest = json.loads(read(_MANIFEST))
    if manifest.get("format") != FORMAT_NAME:
        raise ModelError("it is a zip file, but not a flowmoth model")
    if manifest["version"] > FORMAT_VERSION:
        raise ModelError(
            f"it has format version {manifest['version']}, from a newer flowmoth; "
            f"this one reads up to version {FORMAT_VERSION}, so upgrade it"
        )
    if manifest["version"] not in range(1, FORMAT_VERSION + 1):
        raise ModelError(f"no release has written its format version, {manifest['version']}")
    members = {name: read(name) for name in manifest["sha256"]}
    for name, content in members.items():
        if hashlib.sha256(content).hexdigest() != manifest["sha256"][name]:
            raise ModelError(f"its {name} was damaged or edited after the model was saved")
    return int(manifest["version"]), members


def _check_sizes(sizes: dict[str, int]) -> None:
    if sum(sizes.values()) > MAX_UNPACKED_BYTES:
        raise ModelError(f"it unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 20:,} MB")
    if any(size > MAX_JSON_BYTES for name, size in sizes.items() if name.endswith(".json")):
        raise ModelError(f"its JSON is larger than the limit of {MAX_JSON_BYTES >> 20} MB")
