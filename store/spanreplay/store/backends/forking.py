"""Keeps database connections from crossing a `fork`.

A child that inherits a PostgreSQL connection talks over its parent. One that inherits a SQLite connection believes it
holds file locks that it does not, even on connections it opens later, and can lose commits. So a fork waits for calls
in progress and closes every connection; both processes then open new ones as they need them.
"""

from __future__ import annotations

import os
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakSet

from spanreplay.store.backends.database import LOCK_TIMEOUT_SECONDS, Database


class ForkGate:
    def __init__(self) -> None:
        self._databases: WeakSet[Database] = WeakSet()
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=self._shut, after_in_parent=self._reopen, after_in_child=self._reset)

    def close_before_fork(self, database: Database) -> None:
        with self._changed:
            self._databases.add(database)

    @contextmanager
    def held_open(self) -> Iterator[None]:
        """Make any fork wait until the block ends."""
        thread = threading.get_ident()
        with self._changed:
            self._changed.wait_for(lambda: not self._forks or thread in self._users)
            self._users[thread] += 1
        try:
            yield
        finally:
            with self._changed:
                self._users -= Counter([thread])
                self._changed.notify_all()

    def _shut(self) -> None:
        self._changed.acquire()
        self._forks += 1
        self._changed.wait_for(lambda: not self._users, timeout=3 * LOCK_TIMEOUT_SECONDS)
        for database in self._databases:
            database.close()

    def _reopen(self) -> None:
        self._forks -= 1
        self._changed.notify_all()
        self._changed.release()

    def _reset(self) -> None:
        self._changed = threading.Condition()
        self._users: Counter[int] = Counter()
        self._forks = 0


fork_gate = ForkGate()
