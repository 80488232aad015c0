"""Storing a rerun as a child of its original."""

from __future__ import annotations

import tempfile

from spanreplay.errors import SpanreplayError
from spanreplay.otlp.signals import TRACES, Batch
from spanreplay.receiver.ingest import ingest
from spanreplay.recording import Recording
from spanreplay.recording.native import write_requests
from spanreplay.store import Store


class NotStoredError(SpanreplayError):
    """The store refused a rerun. The message names the file that holds it instead."""


def write_back(recording: Recording, store: Store) -> None:
    """A rerun may have cost money, so one that the store refuses is kept in a file."""
    try:
        for request in write_requests(recording):
            ingest(store, Batch(TRACES, request), whole=True)
    except (Exception, KeyboardInterrupt) as error:  # a second Ctrl-C, too, comes while a busy store is waited for
        refusal = "Storing it was interrupted." if isinstance(error, KeyboardInterrupt) else str(error)
        try:
            with tempfile.NamedTemporaryFile(prefix="spanreplay-rerun-", suffix=".pb", delete=False) as file:
                file.writelines(request.SerializeToString() for request in write_requests(recording))
        except OSError as fault:
            raise NotStoredError(f"The rerun could be neither stored ({refusal}) nor saved ({fault}).") from error
        raise NotStoredError(
            f"The rerun was not stored: {refusal} Add it with: spanreplay import {file.name}"
        ) from error
