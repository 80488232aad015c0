"""A receiver as a destination. The agent's threads write to the spool, and a thread of our own sends from it."""

from __future__ import annotations

import logging
import random
import threading
import time
from contextlib import suppress

from opentelemetry.context import _SUPPRESS_INSTRUMENTATION_KEY, attach, set_value

from spanreplay.exporter.config import OtlpEndpoint
from spanreplay.exporter.losses import Losses
from spanreplay.exporter.sender import Sender
from spanreplay.exporter.spool.settings import adopt_stranded, spool_for
from spanreplay.exporter.transport import transport_to
from spanreplay.exporter.transport.answers import Retryable
from spanreplay.otlp.signals import Batch

POLL_SECONDS = 0.5
LONGEST_PAUSE_SECONDS = 30.0
LONGEST_RETRY_AFTER_SECONDS = 3600.0
CLOSING_SECONDS = 5.0  # how long a shutdown waits for the next answer
CLOSING_SECONDS_IN_OUTAGE = 1.0
_THREAD_NAME = "spanreplay-exporter"

log = logging.getLogger("spanreplay.exporter")
_chance = random.SystemRandom()  # leaves the agent's seeded sequence alone


def pause_after(failures: int) -> float:
    """Return the backoff, with jitter so that agents do not all return to a restarted receiver together."""
    longest: float = min(POLL_SECONDS * 2 ** min(failures - 1, 16), LONGEST_PAUSE_SECONDS)
    return longest * _chance.uniform(0.5, 1)


class RemoteDestination:
    def __init__(self, endpoint: OtlpEndpoint) -> None:
        self._endpoint = endpoint
        self._spool = spool_for(endpoint)
        self._closing = False
        self._start_afresh()
        self._started_sender()  # at once, for what an earlier run has left

    def _start_afresh(self) -> None:
        self.losses = Losses()
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None
        self._sender: Sender | None = None
        self._flushes_asked = self._flushes_done = 0
        self._retry: Retryable | None = None

    def after_fork(self) -> None:
        self._spool.after_fork()
        self._start_afresh()

    def send(self, batch: Batch) -> bool:
        """Spool a batch, also after a shutdown: what a late thread or exit handler ends waits for the next process."""
        self.losses.note_unencodable(batch)
        kept = self._started_sender().spool(batch)
        if kept and self._spool.bytes_in_memory:
            self._send_now()
        return kept and not batch.rejected

    def flush(self, seconds: float) -> bool:
        reported = self.losses.reported
        self._started_sender()
        with self._changed:
            if self._closing:
                done = self._spool.is_empty
            else:
                self._flushes_asked = mine = self._flushes_asked + 1
                self._changed.notify_all()
                done = self._changed.wait_for(lambda: self._flushes_done >= mine, min(seconds, threading.TIMEOUT_MAX))
        return done and self.losses.none_since(reported)

    def close(self, seconds: float) -> None:
        """Sends for as long as the receiver answers. What is left waits in the spool for the next process."""
        with self._changed:
            if self._closing:
                return
            self._closing = True
            self._changed.notify_all()
        thread, sender = self._thread, self._sender
        if not (thread and sender):
            return
        deadline, answered = time.monotonic() + seconds, -1
        while thread.is_alive() and sender.answered > answered and (left := deadline - time.monotonic()) > 0:
            answered = sender.answered
            thread.join(min(CLOSING_SECONDS_IN_OUTAGE if self._retry else CLOSING_SECONDS, left))
        sender.stopped = True
        sender.report_what_is_left(self._retry)

    def _send_now(self) -> None:
        """Send before returning, unless the receiver is down. A pool's worker can be ended without notice."""
        if self._retry or self._closing or self._thread in (None, threading.current_thread()):
            return
        with self._changed:
            self._flushes_asked = mine = self._flushes_asked + 1
            self._changed.notify_all()
            if not self._changed.wait_for(lambda: self._flushes_done >= mine or self._retry, CLOSING_SECONDS):
                self._retry = Retryable("it has not answered.")

    def _started_sender(self) -> Sender:
        if self._sender and self._thread:
            return self._sender
        with self._changed:
            endpoint = self._endpoint
            if not self._sender:
                self._sender = Sender(endpoint.signal, str(endpoint), transport_to(endpoint), self._spool, self.losses)
            if not (self._thread or self._closing):
                thread = threading.Thread(target=self._run, args=(self._sender,), name=_THREAD_NAME, daemon=True)
                with suppress(RuntimeError):  # no thread can start while Python exits; the spool has it all
                    thread.start()
                    self._thread = thread
            return self._sender

    def _run(self, sender: Sender) -> None:
        attach(set_value(_SUPPRESS_INSTRUMENTATION_KEY, True))  # or each request would make a span to send
        adopt_stranded(self._endpoint, self._spool)
        failures, asked, closing = 0, 0, False
        while not closing:
            with self._changed:
                hurried, asked, closing = asked != self._flushes_asked, self._flushes_asked, self._closing
            answered = sender.answered
            retry = self._deliver(sender)
            if hurried or sender.answered > answered:
                failures = 0
            if retry:
                failures += 1
                closing |= not self._rest(asked, pause_after(failures), retry.retry_after)
            else:
                with self._changed:
                    self._flushes_done = self._flushes_asked if closing else asked
                    self._changed.notify_all()
                self._rest(asked, POLL_SECONDS, 0)
        sender.close()
        self._spool.close()

    def _deliver(self, sender: Sender) -> Retryable | None:
        retry = sender.deliver()
        with self._changed:
            earlier, self._retry = self._retry, retry
            self._changed.notify_all()
        if retry and not self._closing and self.losses.is_news("outage"):
            log.warning("Cannot send to %s: %s Traces wait in %s.", self._endpoint, retry.reason, self._spool.folder)
        elif earlier and not retry:
            log.info("Sending to %s again.", self._endpoint)
        return retry

    def _rest(self, asked: int, pause: float, retry_after: float) -> bool:
        """Pause, and return whether to send again. A flush or shutdown cuts short our backoff but not a Retry-After."""
        retry_after = min(retry_after, LONGEST_RETRY_AFTER_SECONDS)
        with self._changed:
            if retry_after and self._changed.wait_for(lambda: self._closing, retry_after):
                return False
            self._changed.wait_for(lambda: self._closing or self._flushes_asked != asked, pause - retry_after)
        return True
