"""The OpenAPI document, made from the operations themselves."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import msgspec
from starlette.responses import Response

from spanreplay.receiver.routes import JSON, PROTOBUF
from spanreplay.service.api.operation import Operation, Upload
from spanreplay.store.interface import Written
from spanreplay.store.remote.contract import API, TRACE_ID_HEADER, Problem
from spanreplay.store.tokens import Scope

SchemaObject: TypeAlias = dict[str, Any]

DOCUMENT_PATH = "/openapi.json"
_PATH_PARAMETERS = {
    "id": "A trace id, any unique prefix of one, or a traceparent.",
    "conversation_id": "A conversation's id.",
    "name": "Its name.",
}
_REFERENCE = "#/components/schemas/{name}"
_PUBLISHED_NAMES = {"DiskUsage": "Usage"}  # generated clients name their classes after the schemas
_BINARY = {"type": "string", "contentMediaType": PROTOBUF}
_TRACE_AS_OTLP = {
    "description": (
        "With `format=json`, one OTLP/JSON object. With `format=proto`, an ExportTraceServiceRequest and an "
        "ExportLogsServiceRequest, each behind its length as four big-endian bytes."
    ),
    "headers": {TRACE_ID_HEADER: {"description": "The whole id.", "schema": {"type": "string"}}},
    "content": {
        JSON: {
            "schema": {
                "type": "object",
                "properties": {"resourceSpans": {"type": "array"}, "resourceLogs": {"type": "array"}},
            }
        },
        PROTOBUF: {"schema": _BINARY},
    },
}


def document(operations: Sequence[Operation], uploads: Sequence[Upload]) -> SchemaObject:
    entries = _Entries()
    paths = {DOCUMENT_PATH: {"get": entries.entry("describe", "Describe the API.", (), entries.reply(SchemaObject))}}
    for operation in operations:
        paths.setdefault(operation.path, {})[operation.method.lower()] = entries.of_operation(operation)
    for upload in uploads:
        paths.setdefault(upload.path, {})["post"] = entries.of_upload(upload)
    token = {
        "type": "http",
        "scheme": "bearer",
        "description": "From `spanreplay token create`. admin has every scope.",
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "spanreplay", "version": "1", "description": "Later versions of v1 may add fields."},
        "paths": {API + path.replace(":path", ""): methods for path, methods in paths.items()},
        "components": {"schemas": entries.schemas, "securitySchemes": {"token": token}},
    }


class _Entries:
    def __init__(self) -> None:
        self.schemas: SchemaObject = {}

    def of_operation(self, operation: Operation) -> SchemaObject:
        handler, types = operation.handler, operation.types
        reply = _TRACE_AS_OTLP if operation.reply_type is Response else self.reply(operation.reply_type)
        entry = self.entry(handler.__name__, inspect.getdoc(handler) or "", [operation.scope], reply)
        entry["parameters"] = list(_parameters(operation))
        if body := types.get("body"):
            entry["requestBody"] = {"content": {JSON: {"schema": self._schema(body)}}}
        return entry

    def of_upload(self, upload: Upload) -> SchemaObject:
        text = f"Store {upload.signal.noun}s: all of them or none. What is stored already is skipped."
        entry = self.entry(f"store_{upload.path.strip('/')}", text, upload.scopes, self.reply(Written))
        entry["requestBody"] = {
            "description": f"An OTLP {upload.signal.request.__name__}, which may be compressed with gzip or deflate.",
            "required": True,
            "content": {JSON: {"schema": {"type": "object"}}, PROTOBUF: {"schema": _BINARY}},
        }
        return entry

    def entry(self, name: str, text: str, scopes: Sequence[Scope], reply: SchemaObject) -> SchemaObject:
        return {
            "operationId": name,
            "summary": text.partition(". ")[0].removesuffix("."),
            "description": text,
            "security": [{"token": [scope]} for scope in scopes],
            "responses": {"200": reply, "default": self.reply(Problem, "It failed.")},
        }

    def reply(self, kind: Any, description: str = "Done.") -> SchemaObject:
        return {"description": description, "content": {JSON: {"schema": self._schema(kind)}}}

    def _schema(self, kind: Any) -> SchemaObject:
        [schema], components = msgspec.json.schema_components([kind], ref_template=_REFERENCE)
        self.schemas |= {_PUBLISHED_NAMES.get(name, name): part for name, part in components.items()}
        if name := _PUBLISHED_NAMES.get(getattr(kind, "__name__", "")):
            return {"$ref": _REFERENCE.format(name=name)}
        return schema


def _parameters(operation: Operation) -> Iterator[SchemaObject]:
    for name in re.findall(r"{(\w+)", operation.path):
        about = {"description": _PATH_PARAMETERS[name], "schema": {"type": "string"}}
        yield {"name": name, "in": "path", "required": True} | about
    if query := operation.types.get("query"):
        for name, schema in msgspec.json.schema(query)["$defs"][query.__name__]["properties"].items():
            about = {"description": schema.pop("description")} if "description" in schema else {}
            # A query has no null: a parameter is left out instead.
            given = next((each for each in schema.get("anyOf", ()) if each != {"type": "null"}), schema)
            yield {"name": name, "in": "query", "schema": given} | about
