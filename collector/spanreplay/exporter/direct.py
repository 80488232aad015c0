"""A store as a destination, written to by the agent's own threads."""

from __future__ import annotations

import logging
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

from spanreplay.errors import SpanreplayError, UsageError
from spanreplay.exporter.losses import Losses
from spanreplay.otlp.signals import Batch
from spanreplay.receiver.ingest import ingest
from spanreplay.store import Store, StoreUnavailableError, open_store
from spanreplay.text.counting import counted

BACKLOG_BYTES = 64 * 2**20
PAUSE_SECONDS = 10.0

log = logging.getLogger("spanreplay.exporter")


class StoreDestination:
    """Commits each batch before it returns.

    While the store is unavailable, batches wait in memory, and it is tried only now and then, so that the program does
    not sit out the store's timeout for every span.
    """

    def __init__(self, location: str | Path | None) -> None:
        self._location = location
        self._store: Store | None = None
        self._start_afresh()
        with suppress(StoreUnavailableError):  # a wrong location is an error now; an outage is waited out
            self._open()

    def _start_afresh(self) -> None:
        self._lock = threading.RLock()
        self._backlog: deque[tuple[Batch, int]] = deque()
        self._backlog_bytes = 0
        self._writing = False
        self.losses = Losses()
        self._paused_until = 0.0

    def after_fork(self) -> None:
        """The backlog stays the parent's, and a lock may be held by a thread that the child does not have."""
        self._start_afresh()

    def send(self, batch: Batch) -> bool:
        with self._lock:
            self._backlog.append((batch, size := batch.request.ByteSize()))
            self._backlog_bytes += size
            if time.monotonic() >= self._paused_until and self._write_backlog():
                return not batch.rejected
            self._trim_backlog()
            return False

    def flush(self, seconds: float) -> bool:
        """Makes one attempt, which the store's own time-out bounds."""
        reported = self.losses.reported
        with self._lock:
            return self._write_backlog() and self.losses.none_since(reported)

    def close(self, seconds: float) -> None:
        with self._lock:
            if not self._write_backlog():
                self.losses.count(dropped=self._waiting)
                log.error("%s could not be stored before shutdown", counted(self._waiting, "record"))
            self._backlog.clear()
            self._backlog_bytes = 0
            if self._store:
                self._store.close()
                self._store = None

    @property
    def _waiting(self) -> int:
        return sum(batch.signal.count(batch.request) for batch, _ in self._backlog)

    def _open(self) -> Store:
        self._store = self._store or open_store(self._location)
        return self._store

    def _write_backlog(self) -> bool:
        if self._writing:  # the write itself logged something, or ended a span
            return False
        self._writing = True
        try:
            while self._backlog:
                self._write(self._backlog[0][0])
                self._backlog_bytes -= self._backlog.popleft()[1]
        except Exception as error:
            self._paused_until = time.monotonic() + PAUSE_SECONDS
            log.warning("%s Traces wait in memory.", error, exc_info=not isinstance(error, SpanreplayError))
            return False
        finally:
            self._writing = False
        self._paused_until = 0.0
        return True

    def _write(self, batch: Batch) -> None:
        store = self._open()
        try:
            ingest(store, batch)
        except UsageError as error:  # it would block all that come after it
            batch.reject(str(error))
        if batch.rejected:
            self.losses.count(refused=batch.rejected)
            log.warning("%s", batch.rejection)

    def _trim_backlog(self) -> None:
        while self._backlog_bytes > BACKLOG_BYTES and not self._writing:
            batch, size = self._backlog.popleft()
            self._backlog_bytes -= size
            self.losses.count(dropped=batch.signal.count(batch.request))
            if self.losses.is_news("full"):
                log.error("The store has been unavailable for too long, and the oldest waiting spans are dropped.")
