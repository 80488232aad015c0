"""Disk that a SQLite store keeps back in a side file, because deleting needs room before it frees any."""

from __future__ import annotations

import errno
import os
import shutil
from contextlib import suppress
from pathlib import Path

_KIB, _MIB = 2**10, 2**20
_SMALLEST_STORE = _MIB  # below this, a sweep would free next to nothing
_STEP = 256 * _KIB
_MOST_FOR_THE_LOG = 64 * _MIB
_TO_OPEN = 64 * _KIB  # for the index of the write-ahead log


class Reserve:
    def __init__(self, store: Path) -> None:
        self._store = store
        self._path = store.with_name(f"{store.name}-reserve")

    def fill(self, store_bytes: int) -> bool:
        """Hold enough to move the write-ahead log into a store of this size and then delete a little.

        False if the disk has no room for that.
        """
        try:
            wanted, held = self._wanted(store_bytes), self._held()
            if held < wanted:
                with open(
                    self._path, "ab", buffering=0, opener=lambda path, flags: os.open(path, flags, 0o600)
                ) as file:
                    while held < wanted:
                        held += file.write(os.urandom(_STEP))  # a file system may store zeros in no space
        except OSError as error:
            return error.errno not in (errno.ENOSPC, errno.EDQUOT)  # any other trouble is no reason to refuse spans
        return True

    def trim(self) -> None:
        """Shrink the reserve to what is needed while the log is empty."""
        with suppress(OSError):
            self._cut_to(self._wanted(self._store.stat().st_size))

    def release(self) -> None:
        self._cut_to(0)

    def make_room_to_open(self) -> None:
        with suppress(OSError):
            if shutil.disk_usage(self._store).free < _TO_OPEN:
                self._cut_to(self._held() - _TO_OPEN)

    def _wanted(self, store_bytes: int) -> int:
        if store_bytes < _SMALLEST_STORE:
            return 0
        only_in_the_log = min(max(store_bytes - self._store.stat().st_size, 0), _MOST_FOR_THE_LOG)
        return only_in_the_log + min(max(store_bytes // 8, 2 * _STEP), 8 * _MIB)

    def _held(self) -> int:
        try:
            return self._path.stat().st_size
        except FileNotFoundError:
            return 0

    def _cut_to(self, size: int) -> None:
        with suppress(OSError):
            if size <= 0:
                self._path.unlink()
            elif size < self._held():
                os.truncate(self._path, size)
