"""Experiments through a service's API."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote

import msgspec
from msgspec import Meta, Struct

from spanreplay.store.experiments import (
    ExperimentEntry,
    ExperimentStart,
    ExperimentStore,
    ExperimentUpdate,
    StoredExperiment,
    WholeTraceId,
    checked_name,
)

if TYPE_CHECKING:
    from spanreplay.store.remote.connection import Connection


class ExperimentsQuery(Struct, frozen=True, forbid_unknown_fields=True):
    trace_id: Annotated[str | None, Meta(description="Only those that have an entry for this trace.")] = None


class EntriesQuery(Struct, frozen=True, forbid_unknown_fields=True):
    after_trace_id: Annotated[WholeTraceId | None, Meta(description="Of the previous page's last entry.")] = None
    after_key: str = ""


def experiment_path(name: str) -> str:
    return f"/experiments/{quote(checked_name(name), safe='')}"


class RemoteExperiments(ExperimentStore):
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def find(self, trace_id: str | None = None) -> list[StoredExperiment]:
        return self._connection.call("GET", "/experiments", list[StoredExperiment], query={"trace_id": trace_id})

    def get(self, name: str) -> StoredExperiment:
        return self._connection.call("GET", experiment_path(name), StoredExperiment)

    def begin(self, name: str, start: ExperimentStart) -> StoredExperiment:
        return self._send("PUT", experiment_path(name), start)

    def save(self, name: str, update: ExperimentUpdate) -> StoredExperiment:
        return self._send("POST", f"{experiment_path(name)}/entries", update)

    def entry_page(self, name: str, after: tuple[str, str] | None = None) -> list[ExperimentEntry]:
        query = msgspec.structs.asdict(EntriesQuery(*after)) if after else None
        return self._connection.call("GET", f"{experiment_path(name)}/entries", list[ExperimentEntry], query=query)

    def _send(self, method: str, path: str, body: Struct) -> StoredExperiment:
        # A run's text can hold half of a surrogate pair, which UTF-8 cannot.
        content = json.dumps(msgspec.to_builtins(body), ensure_ascii=False).encode(errors="replace")
        response = self._connection.send(method, path, None, content, {"Content-Type": "application/json"})
        return self._connection.read(response, StoredExperiment)
