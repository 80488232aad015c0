"""Choosing between a receiver and a store as an exporter's destination, and handling forks for both."""

from __future__ import annotations

import os
from multiprocessing import parent_process
from multiprocessing.util import Finalize, register_after_fork
from pathlib import Path
from typing import Protocol
from weakref import WeakSet

from spanreplay.exporter.config import OtlpProtocol, endpoint_at
from spanreplay.exporter.losses import Losses
from spanreplay.otlp.signals import Batch, Signal

SHUTDOWN_SECONDS = 30.0


class ExportDestination(Protocol):
    losses: Losses

    def send(self, batch: Batch) -> bool:
        """Return whether the whole batch is stored or spooled."""

    def flush(self, seconds: float) -> bool:
        """Return whether everything sent since the last flush has arrived."""

    def close(self, seconds: float) -> None: ...

    def after_fork(self) -> None:
        """Reset the state that a forked child has inherited."""


def destination_at(
    signal: Signal, location: str | Path | None, token: str | None, protocol: OtlpProtocol | None
) -> ExportDestination:
    destination: ExportDestination
    if receiver := endpoint_at(signal, location, token, protocol):
        from spanreplay.exporter.remote import RemoteDestination

        destination = RemoteDestination(receiver)
    else:
        from spanreplay.exporter.direct import StoreDestination

        destination = StoreDestination(signal, location)
    _destinations.add(destination)
    register_after_fork(destination, _close_when_worker_ends)
    if parent_process():
        _close_when_worker_ends(destination)
    return destination


_destinations: WeakSet[ExportDestination] = WeakSet()


def _close_when_worker_ends(destination: ExportDestination) -> None:
    """Close at the end of a `multiprocessing` worker, which leaves by `os._exit` and skips the SDK's shutdown."""
    Finalize(None, destination.close, args=(SHUTDOWN_SECONDS,), exitpriority=0)


def _after_fork() -> None:
    for destination in _destinations:
        destination.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
