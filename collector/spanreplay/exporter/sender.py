"""Putting batches into a spool, sending them from there, and acting on each answer."""

from __future__ import annotations

import logging
import shlex
from contextlib import closing
from dataclasses import dataclass, field

from spanreplay.exporter.losses import Losses
from spanreplay.exporter.spool.frames import SpooledRecord, read_frames, request_of
from spanreplay.exporter.spool.segments import SEGMENT_BYTES, Segment, Spool
from spanreplay.exporter.transport import OtlpTransport
from spanreplay.exporter.transport.answers import Accepted, Refused, Retryable
from spanreplay.otlp.signals import Batch, Signal
from spanreplay.text.counting import counted

log = logging.getLogger("spanreplay.exporter")


@dataclass
class _Refusals:
    """The refused records of one segment, which are set aside as one file."""

    records: list[SpooledRecord] = field(default_factory=list)
    count: int = 0  # less than the records, where the receiver does not say which it means
    reason: str = ""

    def add(self, records: list[SpooledRecord], count: int, reason: str) -> None:
        self.records += records
        self.count += min(count, len(records))
        self.reason = self.reason or reason


class Sender:
    """Sends a spool's records to a destination. `name` is what the log calls the receiver or the store."""

    def __init__(self, signal: Signal, name: str, transport: OtlpTransport, spool: Spool, losses: Losses) -> None:
        self._signal, self._name, self._transport = signal, name, transport
        self._spool, self._losses = spool, losses
        self.answered = 0  # requests that the receiver took or refused
        self.stopped = False

    def spool(self, batch: Batch) -> bool:
        """Keep a batch until it can be sent. Any thread may call this. Returns False if there is no room."""
        count = batch.signal.count(batch.request)
        kept = not count or self._spool.append(batch.request.SerializeToString())
        if not kept:
            self._losses.count(dropped=count)
            if self._losses.is_news("full"):
                self._report_drops()
        if (fault := self._spool.disk_fault) and self._losses.is_news("disk"):
            log.warning("Traces wait in memory, where a crash loses them: %s. Check SPANREPLAY_SPOOL.", fault)
        return kept

    def deliver(self) -> Retryable | None:
        """Go through the spool once. Returns what kept it from sending everything, if anything did."""
        try:
            return self._deliver()
        except Exception as error:  # tracing must not break what it traces, and the records stay in the spool
            return Retryable(f"{type(error).__name__}: {error}.")

    def report_what_is_left(self, retry: Retryable | None) -> None:
        losses, noun = self._losses, self._signal.noun
        if self._spool.bytes_in_memory:
            log.error("Some %ss for %s are lost: they could be neither sent nor spooled.", noun, self._name)
        elif not self._spool.is_empty:
            reason = retry.reason if retry else "it has not answered."
            advice = f"The next run sends them, and `spanreplay import` reads them, from {self._spool.folder}"
            log.warning("Some %ss have not reached %s: %s %s", noun, self._name, reason, advice)
        if losses.dropped or losses.refused:
            log.error("Of the %ss for %s, %d dropped, %d refused.", noun, self._name, losses.dropped, losses.refused)

    def close(self) -> None:
        self._transport.close()

    def _report_drops(self) -> None:
        dropped = counted(self._losses.dropped, self._signal.noun)
        advice = "SPANREPLAY_SPOOL" if self._spool.disk_fault else "SPANREPLAY_SPOOL_SIZE"
        log.error("The spool for %s has no room: %s dropped so far. Check %s.", self._name, dropped, advice)

    def _deliver(self) -> Retryable | None:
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

    def _read(self, segment: Segment) -> list[SpooledRecord]:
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

    def _send(self, parts: list[list[SpooledRecord]], refusals: _Refusals) -> Retryable | None:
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
                    log.warning("%s warns: %s.", self._name, message)
            self.answered += 1
        return None

    def _set_aside(self, refusals: _Refusals) -> None:
        kept = self._spool.set_aside(request_of(refusals.records))
        self._losses.count(refused=refusals.count, dropped=0 if kept else refusals.count)
        if not self._losses.is_news("refused" if kept else "refused and dropped"):
            return
        folder = shlex.quote(str(self._spool.refused))
        fate = f"Once that is mended, run: spanreplay import {folder}" if kept else f"No copy fits in {folder}."
        total = counted(self._losses.refused, self._signal.noun)
        log.error("%s has refused %s so far: %s %s", self._name, total, refusals.reason, fate)


def _halves(part: list[SpooledRecord]) -> list[list[SpooledRecord]]:
    """Split records in two. The first half comes last, since parts are sent from the end."""
    return [half for half in (part[len(part) // 2 :], part[: len(part) // 2]) if half]
