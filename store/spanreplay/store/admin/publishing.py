"""A backup's file: it harms no other file, and has its name only once it is whole."""

from __future__ import annotations

import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from spanreplay.errors import SpanreplayError, UsageError

_SIDE_FILES = ("-wal", "-journal", "-shm")


def checked_destination(file: str, store: str, overwrite: bool) -> Path:
    if "://" in file or file.strip() in ("", "-"):
        raise UsageError("A backup is a file: give its path. To copy into a database, use `spanreplay db restore`.")
    path = Path(os.path.realpath(os.path.expanduser(file)))  # noqa: PTH111 - it does not raise for an unknown user
    if str(path) in (store + suffix for suffix in ("", *_SIDE_FILES)):
        raise UsageError(f"{path} belongs to the store itself. Name another file.")
    if os.path.lexists(path):
        if not path.is_file():
            raise UsageError(f"A backup must be a file, and {path} is not. Name one, such as {path / 'backup.db'}.")
        if not overwrite:
            raise _exists(path)
    for suffix in _SIDE_FILES[:2]:
        if os.path.lexists(f"{path}{suffix}"):  # SQLite would apply it to the new file
            raise UsageError(f"{path}{suffix} shows that a store of that name is or was in use. Name another file.")
    return path


def _exists(path: Path) -> UsageError:
    return UsageError(f"{path} exists. Name another file, or replace it with --force.")


@contextmanager
def published(destination: Path, overwrite: bool) -> Iterator[Path]:
    """A private file beside the destination, which gets that name only once it is whole and on the disk."""
    try:
        handle, partial = tempfile.mkstemp(prefix=f"{destination.name}.", suffix=".partial", dir=destination.parent)
    except OSError as error:
        raise UsageError(
            f"{destination} cannot be written: {error.strerror}. Name a folder you can write to."
        ) from None
    os.close(handle)
    try:
        yield Path(partial)
        _rename(Path(partial), destination, overwrite)
    except (OSError, sqlite3.Error) as error:
        raise SpanreplayError(f"{destination} could not be written: {error}") from None
    finally:
        for suffix in ("", *_SIDE_FILES):
            Path(partial + suffix).unlink(missing_ok=True)


def _rename(partial: Path, destination: Path, overwrite: bool) -> None:
    if overwrite:
        partial.replace(destination)
    else:
        try:
            destination.hardlink_to(partial)  # unlike a rename, it spares a file that has appeared meanwhile
        except OSError:
            if os.path.lexists(destination):
                raise _exists(destination) from None
            partial.replace(destination)  # a file system without links
    with suppress(OSError):  # not every system can sync a folder
        folder = os.open(destination.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
