"""Write and read the archive itself: atomically, with a version, and without pickle."""

import io
import os
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from .._data.stored import Arrays, from_json_array, to_json_array

FORMAT_VERSION = 4
VERSION_KEY = "sk_isrank_format"

_MOST_ATTEMPTS = 100

File = str | os.PathLike[str] | IO[bytes]

# What NumPy, zipfile and our own decoders raise on a file that is not what it claims to be.
_WRONG_CONTENT = ValueError, TypeError, LookupError, AttributeError, OverflowError, RuntimeError
_UNREADABLE = OSError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error


class FileRefused(ValueError):
    """A file that is whole, but not one that this class or this release can open."""


def _with_suffix(path: str | os.PathLike[str]) -> Path:
    name = os.fspath(path)
    return Path(name if name.endswith(".npz") else f"{name}.npz")


def _remove_drafts(folder: Path, prefix: str) -> None:
    """Remove what a killed save has left, which holds users who may since have been forgotten."""
    for draft in folder.glob(f".{prefix}*.tmp"):
        with suppress(OSError):
            draft.unlink()
    # Up to format 3, a draft's name did not say whose it was.
    for draft in folder.glob(f".{'[0-9a-f]' * 32}.tmp"):
        with suppress(OSError):
            with draft.open("rb") as stream:
                is_ours = VERSION_KEY.encode() in stream.read(64)
            if is_ours:
                draft.unlink()


def _copy_access(path: Path, draft: Path) -> None:
    """Give a draft the owner, group and permissions of a file, as far as the process may."""
    old = path.stat()
    for owner, group in ((-1, old.st_gid), (old.st_uid, -1)) if hasattr(os, "chown") else ():
        with suppress(OSError):
            os.chown(draft, owner, group)
    shutil.copystat(path, draft)
    if draft.stat().st_gid != old.st_gid:  # Another group gets only what anyone may do.
        draft.chmod(old.st_mode & 0o707 | (old.st_mode & 0o007) << 3)


def _write_draft(draft: Path, path: Path, contents: dict[str, Any]) -> None:
    is_replaced = path.exists()
    with open(draft, "xb", opener=partial(os.open, mode=0o600 if is_replaced else 0o666)) as stream:
        if is_replaced:
            _copy_access(path, draft)
        np.savez(stream, **contents)
        stream.flush()
        os.fsync(stream.fileno())


def archive_of(header: dict[str, Any], arrays: Arrays) -> dict[str, np.ndarray]:
    """Return all the arrays of a model's file."""
    return {VERSION_KEY: np.array(FORMAT_VERSION), "header": to_json_array(header), **arrays}


def write_archive(file: File, contents: dict[str, Any]) -> None:
    """Write a model. A path gets the suffix ``.npz``, and is replaced only by a whole file."""
    if not isinstance(file, str | os.PathLike):
        np.savez(file, **contents)
        return

    path = _with_suffix(file).resolve()
    prefix = f"sk_isrank-{zlib.crc32(os.fsencode(path.name)):08x}-"
    _remove_drafts(path.parent, prefix)
    for attempt in range(1, _MOST_ATTEMPTS + 1):
        draft = path.with_name(f".{prefix}{uuid.uuid4().hex}.tmp")
        try:
            _write_draft(draft, path, contents)
            draft.replace(path)
            return
        except FileNotFoundError:  # Another save of this file may have just removed the draft.
            if attempt == _MOST_ATTEMPTS or not path.parent.is_dir():
                raise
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
    if hasattr(file, "read") and not getattr(file, "seekable", bool)():
        file = io.BytesIO(file.read())  # An archive's index is at its end.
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
