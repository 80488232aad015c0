"""The spool's private files and folders, and the locks that tell which files belong to a live process."""

from __future__ import annotations

import errno
import os
import re
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

_BLOCK = 4096

_SEGMENT = re.compile(r"\d{20}-(?P<writer>[0-9a-f]{16})\.pb\.zst")
_LOCK = re.compile(r"\.(?P<writer>[0-9a-f]{16})\.lock")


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
    """Remove a file if it exists, and return the bytes freed."""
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


class WriterLocks:
    """The locks of the processes that write to one folder.

    A process appends only to files that bear its own name, and holds the lock of that name for as long as it lives. So
    a name that can be locked is that of a process that has ended, and anyone may send its files. filelock closes a
    forked child's copy of a lock, which would otherwise keep a dead parent's files busy.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._writer = os.urandom(8).hex()
        self._locks: dict[str, BaseFileLock] = {}
        self._last_stamp = 0

    def new_name(self) -> str:
        """Return a name for a new file of this process. Names sort by age."""
        self._last_stamp = max(time.time_ns(), self._last_stamp + 1)
        return f"{self._last_stamp:020}-{self._writer}.pb.zst"

    def claim(self) -> None:
        """Take this process's lock. It may take several attempts, since others remove unused folders and locks."""
        for _ in range(100):
            lock = self._locks.get(self._writer)
            if lock and lock.is_locked and Path(lock.lock_file).exists():  # if removed, others would lock a new one
                return
            self.release()
            try:
                make_private_folder(self._folder)
                self._lock(self._writer)
            except (FileNotFoundError, Timeout):
                time.sleep(0.001)
        raise OSError(f"No lock can be taken in {self._folder}")

    def release(self) -> None:
        self._unlock(self._writer)

    def abandoned(self) -> dict[str, str]:
        """The names of the files that ended processes have left, each with its writer."""
        try:
            check_private(self._folder)
            names = os.listdir(self._folder)  # noqa: PTH208 (thousands, twice a second)
        except OSError:
            return {}
        by_writer: dict[str, set[str]] = {match["writer"]: set() for match in map(_LOCK.fullmatch, names) if match}
        for match in filter(None, map(_SEGMENT.fullmatch, names)):
            by_writer.setdefault(match["writer"], set()).add(match.string)
        by_writer.pop(self._writer, None)
        found: dict[str, str] = {}
        for writer, segments in by_writer.items():
            with self.borrowed(writer) as has_ended:
                found |= dict.fromkeys(segments if has_ended else (), writer)
        return found

    @contextmanager
    def borrowed(self, writer: str) -> Iterator[bool]:
        """Whether another writer's files are this process's to send, for the length of the block."""
        with suppress(OSError):
            self._lock(writer)
        try:
            yield writer in self._locks
        finally:
            self._unlock(writer)

    def _lock(self, writer: str) -> None:
        lock = FileLock(self._folder / f".{writer}.lock", mode=0o600, thread_local=False)
        lock.acquire(blocking=False)
        self._locks[writer] = lock

    def _unlock(self, writer: str) -> None:
        if lock := self._locks.pop(writer, None):
            if sys.platform != "win32":  # where an open file cannot be removed, and filelock removes it afterwards
                remove(Path(lock.lock_file))
            lock.release()
