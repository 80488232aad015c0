"""Where an exporter's batches go."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Protocol
from weakref import WeakSet

from spanreplay.exporter.config import OtlpProtocol, endpoint_at
from spanreplay.exporter.losses import Losses
from spanreplay.otlp.signals import Batch, Signal


class ExportDestination(Protocol):
    losses: Losses

    def send(self, batch: Batch) -> bool:
        """Whether all of it is safely kept, if only on its way."""

    def flush(self, seconds: float) -> bool:
        """Whether all that was sent since the last flush has arrived."""

    def close(self, seconds: float) -> None: ...

    def after_fork(self) -> None:
        """Called in the child."""


def destination_at(
    signal: Signal, location: str | Path | None, token: str | None, protocol: OtlpProtocol | None
) -> ExportDestination:
    destination: ExportDestination
    if receiver := endpoint_at(signal, location, token, protocol):
        from spanreplay.exporter.remote import RemoteDestination

        destination = RemoteDestination(receiver)
    else:
        from spanreplay.exporter.direct import StoreDestination

        destination = StoreDestination(location)
    _destinations.add(destination)
    return destination


_destinations: WeakSet[ExportDestination] = WeakSet()


def _after_fork() -> None:
    for destination in _destinations:
        destination.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
