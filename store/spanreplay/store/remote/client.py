"""The `Store` whose location is a service's URL."""

from __future__ import annotations

import gzip
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime

import httpx2
from google.protobuf.message import DecodeError, EncodeError
from msgspec.structs import asdict

from spanreplay.errors import UsageError
from spanreplay.otlp.signals import TOO_DEEP, TRACES, OtlpError, OtlpRequest
from spanreplay.otlp.trace import Trace, trace_from_parts
from spanreplay.otlp.values import encodable
from spanreplay.store.interface import Digester, KnownNames, Pin, Store, TraceFilter, TraceSummary, Written
from spanreplay.store.remote.connection import Connection
from spanreplay.store.remote.contract import (
    MAX_PAGE,
    TRACE_ID_HEADER,
    Links,
    Page,
    PinRequest,
    PinState,
    StandInRequest,
    decode_trace,
    trace_path,
    write_cursor,
)
from spanreplay.store.remote.experiments import RemoteExperiments
from spanreplay.store.tools import CallQuery, SeenTool, StoredCall, ToolSetting

_WORTH_COMPRESSING = 2**16


class RemoteStore(Store):
    def __init__(self, url: str, token: str | None = None) -> None:
        self.connection = Connection(url, token)

    @property
    def location(self) -> str:
        return self.connection.url

    @property
    def experiments(self) -> RemoteExperiments:
        return RemoteExperiments(self.connection)

    def write(self, request: OtlpRequest) -> Written:
        try:
            body = request.SerializeToString()
        except EncodeError:
            raise UsageError(TOO_DEEP) from None
        headers = {"Content-Type": "application/x-protobuf"}
        if len(body) > _WORTH_COMPRESSING:
            body, headers["Content-Encoding"] = gzip.compress(body, 1), "gzip"
        path = "/spans" if isinstance(request, TRACES.request) else "/logs"
        return self.connection.read(self.connection.send("POST", path, None, body, headers), Written)

    def require_writable(self) -> None:
        self.write(TRACES.request())

    def resolve(self, reference: str) -> str:
        return self.summary(reference).trace_id

    def load(self, reference: str) -> Trace:
        def read(response: httpx2.Response) -> Trace:
            if trace_id := response.headers.get(TRACE_ID_HEADER):
                with suppress(DecodeError, OtlpError):
                    return trace_from_parts(trace_id, decode_trace(response.iter_bytes()))
            raise self.connection.not_a_service(response)

        return self.connection.stream("GET", f"{trace_path(reference)}/spans", read, {"format": "proto"})

    def summary(self, reference: str) -> TraceSummary:
        return self.connection.call("GET", trace_path(reference), TraceSummary)

    def children(self, reference: str) -> list[str]:
        return self.connection.call("GET", f"{trace_path(reference)}/links", Links).children

    def find(self, wanted: TraceFilter, digester: Digester) -> list[TraceSummary]:
        """List traces. `digester` is ignored, since the service uses its own."""
        query = _list_query(wanted)
        found: list[TraceSummary] = []
        cursor = write_cursor(*wanted.before) if wanted.before else None
        while (missing := wanted.limit - len(found)) > 0:
            asked = query | {"cursor": cursor, "limit": min(missing, MAX_PAGE)}
            page = self.connection.call("GET", "/traces", Page, query=asked)
            found += page.traces
            if (cursor := page.next) is None:
                break
        return found

    def masked_spellings(self, text: str) -> list[str]:
        return self.connection.call("POST", "/stand-ins", list[str], body=StandInRequest(encodable(text)))

    def known_names(self) -> KnownNames:
        return self.connection.call("GET", "/names", KnownNames)

    def tools_seen(self, digester: Digester) -> list[SeenTool]:
        return self.connection.call("GET", "/tools", list[SeenTool])

    def same_calls(self, wanted: CallQuery, digester: Digester) -> list[StoredCall]:
        query = _sendable(asdict(wanted))
        return self.connection.call("GET", "/tools/calls", list[StoredCall], query=query)

    def tool_settings(self) -> list[ToolSetting]:
        return self.connection.call("GET", "/tools/settings", list[ToolSetting])

    def set_tool_setting(self, setting: ToolSetting) -> ToolSetting:
        return self.connection.call("POST", "/tools/settings", ToolSetting, body=_sendable(asdict(setting)))

    def remove_tool_setting(self, pattern: str, agent: str | None = None) -> ToolSetting:
        query = _sendable({"pattern": pattern, "agent": agent})
        return self.connection.call("DELETE", "/tools/settings", ToolSetting, query=query)

    def pin(self, reference: str, reason: str = "", until: datetime | None = None) -> Pin:
        asked = PinRequest(encodable(reason), until and (until if until.tzinfo else until.astimezone()))
        return self.connection.call("PUT", f"{trace_path(reference)}/pin", Pin, body=asked)

    def unpin(self, reference: str) -> Pin | None:
        return self.connection.call("DELETE", f"{trace_path(reference)}/pin", PinState).pin

    def pin_of(self, reference: str) -> Pin | None:
        return self.connection.call("GET", f"{trace_path(reference)}/pin", PinState).pin

    def close(self) -> None:
        self.connection.close()


def _list_query(wanted: TraceFilter) -> dict[str, object]:
    """Build a query of only the non-default fields, so that an older service can still answer it."""
    plain = TraceFilter(passages=bool(wanted.search))
    query = {name: value for name, value in asdict(wanted).items() if value != getattr(plain, name)}
    query.pop("before", None)
    if query.pop("attributes", None):
        query["attribute"] = [f"{key}={value}" for key, value in wanted.attributes]
    return _sendable(query)


def _sendable(values: Mapping[str, object]) -> dict[str, object]:
    def convert(value: object) -> object:
        if isinstance(value, list | tuple):
            return [convert(each) for each in value]
        if isinstance(value, datetime):
            return (value if value.tzinfo else value.astimezone()).isoformat()
        return encodable(value) if isinstance(value, str) else value

    return {name: convert(value) for name, value in values.items()}
