"""Takes what waits in a spool to the receiver, and acts on each answer."""

from __future__ import annotations

import logging
import shlex
from contextlib import closing
from dataclasses import dataclass, field

from spanreplay.exporter.config import OtlpEndpoint
from spanreplay.exporter.losses import Losses
from spanreplay.exporter.spool.frames import Record, read_frames, request_of
from spanreplay.exporter.spool.segments import SEGMENT_BYTES, Segment, Spool
from spanreplay.exporter.transport import transport_to
from spanreplay.exporter.transport.answers import Accepted, Refused, Retryable
from spanreplay.text.counting import counted

log = logging.getLogger("spanreplay.exporter")


@dataclass
class _Refusals:
    """Those of one segment, which are set aside as one file."""

    records: list[Record] = field(default_factory=list)
    count: int = 0  # less than the records, where the receiver does not say which it means
    reason: str = ""

    def add(self, records: list[Record], count: int, reason: str) -> None:
        self.records += records
        self.count += min(count, len(records))
        self.reason = self.reason or reason


class Sender:
    def __init__(self, endpoint: OtlpEndpoint, spool: Spool, losses: Losses) -> None:
        self._endpoint, self._spool, self._losses = endpoint, spool, losses
        self._transport = transport_to(endpoint)
        self.answered = 0  # requests that the receiver took or refused
        self.stopped = False

    def deliver(self) -> Retryable | None:
        """Go through the spool once. Returns what kept it from sending everything, if anything did."""
        self._transport.keep_alive()
        answered_before, unreadable = self.answered, None
        with closing(self._spool.waiting()) as segments:
            for segment in segments:
                try:
                    parts = [records] if (records := self._read(segment)) else []
                except OSError as error:  # it may pass, and need not hold up the others
                    unreadable = Retryable(f"{segment.path} cannot be read: {error.strerror}.")
                    continue
                refusals = _Refusals()
                retry = self._send(parts, refusals)
                # What fails where other requests pass may hold a record that the receiver chokes on. Halving it at
                # each turn frees the others.
                if retry and self.answered > answered_before:
                    parts += _halves(parts.pop())
                if refusals.count:
                    self._set_aside(refusals)
                self._spool.settle(segment, [request_of(part) for part in parts])
                if retry:
                    return retry
        return unreadable

    def close(self) -> None:
        self._transport.close()

    def _read(self, segment: Segment) -> list[Record]:
        try:
            records, damaged = read_frames(segment.read())
        except FileNotFoundError:
            self._losses.count()
            log.error("%s was removed before it could be sent.", segment.path)
            return []
        if damaged:
            self._losses.count()
            log.warning("%s is cut short or damaged. All but %s is sent.", segment.path, counted(damaged, "byte"))
        return records

    def _send(self, parts: list[list[Record]], refusals: _Refusals) -> Retryable | None:
        """Sends from the end of `parts`, and leaves there what is still to be sent."""
        while parts:
            if self.stopped:
                return Retryable("the exporter was shut down.")
            part = parts.pop()
            if len(request := request_of(part)) > SEGMENT_BYTES and len(part) > 1:
                parts += _halves(part)
                continue
            match self._transport.send(request):
                case Retryable() as retry:
                    parts.append(part)
                    return retry
                case Refused() if len(part) > 1:
                    parts += _halves(part)
                case Refused(reason):
                    refusals.add(part, 1, reason)
                case Accepted(rejected, message) if rejected:
                    refusals.add(part, rejected, f"{message or 'it gave no reason'}.")
                case Accepted(_, message) if message and self._losses.is_news("warning"):
                    log.warning("%s warns: %s.", self._endpoint, message)
            self.answered += 1
        return None

    def _set_aside(self, refusals: _Refusals) -> None:
        kept = self._spool.set_aside(request_of(refusals.records))
        self._losses.count(refused=refusals.count, dropped=0 if kept else refusals.count)
        if not self._losses.is_news("refused" if kept else "refused and dropped"):
            return
        folder = shlex.quote(str(self._spool.refused))
        fate = f"Once that is mended, run: spanreplay import {folder}" if kept else f"No copy fits in {folder}."
        total = counted(self._losses.refused, self._endpoint.signal.noun)
        log.error("%s has refused %s so far: %s %s", self._endpoint, total, refusals.reason, fate)


def _halves(part: list[Record]) -> list[list[Record]]:
    """The first half comes last, to be sent first."""
    return [half for half in (part[len(part) // 2 :], part[: len(part) // 2]) if half]
