"""A store as a destination. The agent's own threads write to it, and to a spool while it is unavailable."""

from __future__ import annotations

import logging
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

from spanreplay.errors import SpanreplayError, UsageError
from spanreplay.exporter.config import named_location
from spanreplay.exporter.losses import Losses
from spanreplay.exporter.sender import Sender
from spanreplay.exporter.spool.settings import spool_for_store
from spanreplay.exporter.transport.answers import Accepted, Answer, Refused, Retryable
from spanreplay.otlp.signals import Batch, Signal
from spanreplay.receiver.ingest import ingest
from spanreplay.store import Store, StoreUnavailableError, open_store
from spanreplay.store.location import database_at
from spanreplay.store.sql.store import SqlStore

QUICK_SECONDS = 0.25  # a failed attempt that took no longer is repeated with the next span
PAUSE_SECONDS = 10.0

log = logging.getLogger("spanreplay.exporter")


class StoreTransport:
    """Commits requests to a store, and answers as a receiver would."""

    def __init__(self, signal: Signal, location: str | Path | None) -> None:
        self._signal, self._location = signal, location
        self._store: Store | None = None
        self.waits_for_locks = True
        self.name = named_location(location)
        with suppress(StoreUnavailableError):  # a wrong location is an error now; an outage is waited out
            with closing(database_at(location)) as database:
                self.name = database.location
            self._open()

    def commit(self, batch: Batch) -> Answer:
        try:
            store = self._open()
        except SpanreplayError as error:
            return Retryable(str(error))
        try:
            ingest(store, batch)
        except UsageError as error:
            return Refused(str(error))
        except SpanreplayError as error:
            return Retryable(str(error))
        return Accepted(batch.rejected, batch.rejection)

    def send(self, request: bytes) -> Answer:
        return self.commit(Batch(self._signal, self._signal.request.FromString(request)))

    def keep_alive(self) -> None:
        """Do nothing, since a store needs no pings."""

    def close(self) -> None:
        if self._store:
            self._store.close()
            self._store = None

    def _open(self) -> Store:
        self._store = self._store or open_store(self._location)
        if isinstance(self._store, SqlStore):
            self._store.wait_for_locks(self.waits_for_locks)
        return self._store


class StoreDestination:
    """Commits each batch before it returns, or else spools it.

    After a failure, later batches do not wait for the store's lock, so the program is held up once and not for every
    span. The first that gets through brings the spool along, with what ended processes have left there.
    """

    def __init__(self, signal: Signal, location: str | Path | None) -> None:
        self._signal = signal
        self._transport = StoreTransport(signal, location)
        self._spool = spool_for_store(signal, self._transport.name)
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.losses = Losses()
        self._sender = Sender(self._signal, "the store", self._transport, self._spool, self.losses)
        self._lock = threading.RLock()
        self._writing = False
        self._spool_is_due = True  # at first, for what an earlier run has left
        self._retry: Retryable | None = None
        self._paused_until = 0.0

    def after_fork(self) -> None:
        """Leave the waiting records to the parent, and replace locks that one of its threads may hold."""
        self._spool.after_fork()
        self._start_afresh()

    def send(self, batch: Batch) -> bool:
        with self._lock:
            self.losses.note_unencodable(batch)
            whole = Batch(batch.signal, batch.request)
            may_try = not self._writing and time.monotonic() >= self._paused_until
            answer = self._commit(whole) if may_try else None
            if isinstance(answer, Accepted):
                if answer.rejected:
                    self.losses.count(refused=answer.rejected)
                    log.warning("%s", answer.message)
                if self._spool_is_due:
                    self._deliver_spool(wait=False)
                return not (batch.rejected or answer.rejected)
            # One that was refused is spooled too: the sender finds the span at fault, and stores the others.
            kept = self._sender.spool(whole)
            self._spool_is_due = True
            if isinstance(answer, Refused):
                self._deliver_spool(wait=True)
                return False
            return kept and not batch.rejected

    def flush(self, seconds: float) -> bool:
        """Try once to store what waits. The store's own time-out bounds the attempt."""
        reported = self.losses.reported
        with self._lock:
            return self._deliver_spool(wait=True) and self.losses.none_since(reported)

    def close(self, seconds: float) -> None:
        with self._lock:
            self._deliver_spool(wait=True)
            self._sender.report_what_is_left(self._retry)
            self._sender.close()
            self._spool.close()

    def _commit(self, batch: Batch) -> Answer:
        was_failing, started_at = self._retry is not None, time.monotonic()
        self._transport.waits_for_locks = not was_failing
        self._writing = True  # the write itself may log something, or end a span
        try:
            answer = self._transport.commit(batch)
            self._note(answer if isinstance(answer, Retryable) else None)
        finally:
            self._writing = False
        if was_failing and self._retry and time.monotonic() - started_at > QUICK_SECONDS:  # a database that is silent
            self._paused_until = time.monotonic() + PAUSE_SECONDS
        return answer

    def _deliver_spool(self, *, wait: bool) -> bool:
        if self._writing:
            return False
        self._transport.waits_for_locks = wait
        self._writing = True
        try:
            self._note(self._sender.deliver())
        finally:
            self._writing = False
        self._spool_is_due = self._retry is not None or not self._spool.is_empty
        return self._retry is None

    def _note(self, retry: Retryable | None) -> None:
        self._retry = retry
        if not retry:
            self._paused_until = 0.0
        elif self.losses.is_news("outage"):
            log.warning("%s Traces wait in %s.", retry.reason, self._spool.folder)
