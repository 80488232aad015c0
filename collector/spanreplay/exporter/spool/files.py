"""Private files and folders, and their sizes."""

from __future__ import annotations

import errno
import os
import stat
import sys
import time
from contextlib import suppress
from io import FileIO
from pathlib import Path

_BLOCK = 4096


def make_private_folder(folder: Path) -> None:
    folder.parent.mkdir(0o700, parents=True, exist_ok=True)
    folder.mkdir(0o700, exist_ok=True)
    check_private(folder)


def check_private(folder: Path) -> None:
    """Refuse another user's folder, whose files would be sent with this process's token."""
    found = folder.lstat()
    if sys.platform == "win32":  # the user's profile is private already
        return
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid():
        raise PermissionError(errno.EACCES, "It is not a folder of this user's", str(folder))
    if found.st_mode & 0o077:
        folder.chmod(0o700)


def open_private(path: Path) -> FileIO:
    return FileIO(path, "a", opener=lambda name, flags: os.open(name, flags, 0o600))


def append_whole(file: FileIO, data: bytes) -> None:
    """Append all of the data, or on a full disk leave the file as it was."""
    end, rest = file.tell(), memoryview(data)
    try:
        while rest:
            rest = rest[file.write(rest) :]
    except OSError:
        file.truncate(end)
        raise


def start_private(path: Path, data: bytes) -> FileIO:
    """Create a file and leave it open. On a full disk no file is left."""
    file = open_private(path)
    try:
        append_whole(file, data)
    except OSError:
        file.close()
        remove(path)
        raise
    return file


def write_private(path: Path, data: bytes) -> None:
    with start_private(path, data) as file:
        os.fsync(file.fileno())


def remove(path: Path) -> int:
    """Returns the bytes freed."""
    with suppress(OSError):
        size = path.stat().st_size
        path.unlink()
        return size
    return 0


def on_disk(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK


def bytes_in(folder: Path) -> int:
    total = 0
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(OSError):  # another process has sent it meanwhile
                total += on_disk(entry.stat().st_size) if entry.is_file() else 0
    return total


class FolderSize:
    """A folder's size. Other processes change it too, so it is measured again, in at most a hundredth of the time."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._good_until = 0.0
        self.bytes = 0

    def refresh(self) -> None:
        if (start := time.monotonic()) > self._good_until:
            cpu = time.thread_time()
            self.bytes = bytes_in(self._folder)
            self._good_until = start + 100 * (time.thread_time() - cpu)
