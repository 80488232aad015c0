"""Counts of the records that an exporter could not deliver."""

from __future__ import annotations

import logging
import threading
import time

from spanreplay.otlp.signals import Batch

REPEAT_SECONDS = 60.0

log = logging.getLogger("spanreplay.exporter")


class Losses:
    def __init__(self) -> None:
        self.dropped = 0  # no copy is left
        self.refused = 0  # by the receiver or the store
        self.events = 0  # counts damage too, where the number of records is unknown
        self.reported = 0  # how many of the events a flush has reported
        self._lock = threading.RLock()
        self._said_at: dict[str, float] = {}

    def count(self, *, dropped: int = 0, refused: int = 0) -> None:
        with self._lock:
            self.dropped += dropped
            self.refused += refused
            self.events += 1

    def note_unencodable(self, batch: Batch) -> None:
        if batch.rejected:
            self.count(dropped=batch.rejected)
            log.warning("%s", batch.rejection)

    def none_since(self, reported: int) -> bool:
        """Whether nothing was lost since a flush read `reported`. So flushes that overlap all learn of a loss."""
        self.reported = events = self.events
        return events == reported

    def is_news(self, topic: str) -> bool:
        """Return True once a minute for each topic, so that a lasting fault does not flood the agent's log."""
        if (now := time.monotonic()) < self._said_at.get(topic, -REPEAT_SECONDS) + REPEAT_SECONDS:
            return False
        self._said_at[topic] = now
        return True
