"""The locks that tell which files of a spool belong to a live process.

A process appends only to files that bear its own name, and holds the lock of that name for as long as it lives. So a
name that can be locked is that of a process that has ended, and anyone may send its files. filelock closes a
forked child's copy of a lock, which would otherwise keep a dead parent's files busy.
"""

from __future__ import annotations

import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from spanreplay.exporter.spool import files

_SEGMENT = re.compile(r"\d{20}-(?P<writer>[0-9a-f]{16})\.pb\.zst")
_LOCK = re.compile(r"\.(?P<writer>[0-9a-f]{16})\.lock")


class WriterLocks:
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
                files.make_private_folder(self._folder)
                self._lock(self._writer)
            except (FileNotFoundError, Timeout):
                time.sleep(0.001)
        raise OSError(f"No lock can be taken in {self._folder}")

    def release(self) -> None:
        self._unlock(self._writer)

    def abandoned(self) -> dict[str, str]:
        """The names of the files that ended processes have left, each with its writer."""
        try:
            files.check_private(self._folder)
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
                files.remove(Path(lock.lock_file))
            lock.release()
