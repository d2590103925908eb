"""Write and read the archive itself: atomically, with a version, and without pickle."""

import os
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from .._data.stored import Arrays, from_json_array, to_json_array

FORMAT_VERSION = 4
VERSION_KEY = "sk_isrank_format"

File = str | os.PathLike[str] | IO[bytes]

# What NumPy, zipfile and our own decoders raise on a file that is not what it claims to be.
_WRONG_CONTENT = ValueError, TypeError, LookupError, AttributeError, OverflowError, RuntimeError
_UNREADABLE = OSError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error


class FileRefused(ValueError):
    """A file that is whole, but not one that this class or this release can open."""


def _with_suffix(path: str | os.PathLike[str]) -> Path:
    name = os.fspath(path)
    return Path(name if name.endswith(".npz") else f"{name}.npz")


def write_archive(file: File, header: dict[str, Any], arrays: Arrays) -> None:
    """Write a model. A path gets the suffix ``.npz``, and is replaced only by a whole file."""
    contents: dict[str, Any] = {
        VERSION_KEY: FORMAT_VERSION,
        "header": to_json_array(header),
        **arrays,
    }
    if not isinstance(file, str | os.PathLike):
        np.savez(file, **contents)
        return
    path = _with_suffix(file).resolve()
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as stream:
            np.savez(stream, **contents)
            stream.flush()
            os.fsync(stream.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def open_archive(file: File) -> Iterator[Arrays]:
    """Yield an archive's arrays, and report any failure to decode them as a damaged file."""
    if isinstance(file, str | os.PathLike):
        suffixed = _with_suffix(file)
        path = suffixed if suffixed.exists() else Path(file)
        with path.open("rb") as stream, open_archive(stream) as arrays:
            yield arrays
        return
    try:
        with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            yield arrays
    except FileRefused:
        raise
    except (*_WRONG_CONTENT, *_UNREADABLE) as error:
        raise ValueError(
            f"The file is truncated, damaged or not a model file ({type(error).__name__}: {error})."
        ) from error


def read_header(arrays: Arrays, kind: str) -> tuple[int, dict[str, Any]]:
    """Return the version and the header of a file that holds a model of the named class."""
    if VERSION_KEY not in arrays:
        raise FileRefused(f"The file is not a model file that {kind} can open: it has no version.")
    version = int(arrays[VERSION_KEY])
    if version > FORMAT_VERSION:
        raise FileRefused(
            f"The file has the newer format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade sk-isrank."
        )
    header = from_json_array(arrays["header"])
    if header["class"] != kind:
        raise FileRefused(f"The file holds a {header['class']!r}. Open it with that class's load.")
    return version, dict(header)
