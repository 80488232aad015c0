"""Traces as other people's instrumentations write them, made span by span."""

import json

from opentelemetry.proto.trace.v1.trace_pb2 import Status

from spanreplay.otlp import Trace
from spanreplay.otlp.values import encode_attributes, encode_value
from spanreplay.recording.read import read_trace

TRACE_ID = "ab" * 16
KNOWN_SCOPE = "opentelemetry.util.genai"  # of an unknown one, the reader says that settings may be missing


class Spans:
    """Each span runs after the one before, unless it is given times `at`; a parent stretches around its children."""

    def __init__(self):
        self.trace = Trace(TRACE_ID)
        self._group = self.trace.span_data.resource_spans.add()
        self._scopes, self._parents, self._now = {}, {}, 1000

    def add(self, name, attributes=None, parent=None, *, scope=KNOWN_SCOPE, at=None, error=None, events=(), dropped=0):
        if scope not in self._scopes:
            self._scopes[scope] = self._group.scope_spans.add(scope={"name": scope})
        start, end = at or (self._now + 10, self._now + 20)
        self._now = max(self._now, end)
        span = self._scopes[scope].spans.add(
            trace_id=bytes.fromhex(TRACE_ID),
            span_id=(len(self._parents) + 1).to_bytes(8),
            parent_span_id=parent.span_id if parent else b"",
            name=name,
            start_time_unix_nano=start,
            end_time_unix_nano=end,
            attributes=encode_attributes(attributes or {}),
            dropped_attributes_count=dropped,
        )
        for event, fields in events:
            span.events.add(name=event, attributes=encode_attributes(fields))
        if error:
            span.status.code, span.status.message = Status.STATUS_CODE_ERROR, error
        self._parents[span.span_id] = parent
        while parent and not at:
            parent.end_time_unix_nano = max(parent.end_time_unix_nano, end)
            parent = self._parents[parent.span_id]
        return span

    def log(self, span, name, body=None, attributes=None):
        group = self.trace.log_data.resource_logs.add().scope_logs.add(scope={"name": KNOWN_SCOPE})
        group.log_records.add(
            trace_id=span.trace_id,
            span_id=span.span_id,
            time_unix_nano=span.start_time_unix_nano,
            event_name=name,
            body=encode_value(body),
            attributes=encode_attributes(attributes or {}),
        )

    def lose(self, span):
        for scoped in self._scopes.values():
            if span in scoped.spans:
                scoped.spans.remove(span)

    def read(self):
        return read_trace(self.trace)

    # The current GenAI conventions.

    def agent(self, name, parent=None, *, extra=None, **options):
        attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name} | (extra or {})
        return self.add(f"invoke_agent {name}", attributes, parent, **options)

    def chat(self, messages, reply, parent=None, *, system="Be brief.", tools=(), tokens=100, extra=None, **options):
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "openai",
            "gen_ai.request.model": "gpt-4o",
            "gen_ai.response.model": "gpt-4o-2024-08-06",
            "gen_ai.usage.input_tokens": tokens,
            "gen_ai.system_instructions": messages and system and json.dumps([{"type": "text", "content": system}]),
            "gen_ai.input.messages": messages and json.dumps(messages),
            "gen_ai.output.messages": reply and json.dumps([reply]),
            "gen_ai.tool.definitions": json.dumps([*map(definition, tools)]) if tools else None,
        } | (extra or {})
        return self.add("chat gpt-4o", {k: v for k, v in attributes.items() if v is not None}, parent, **options)

    def tool(self, name, arguments=None, returned=None, parent=None, *, call_id=None, **options):
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.id": call_id,
            "gen_ai.tool.call.arguments": None if arguments is None else json.dumps(arguments),
            "gen_ai.tool.call.result": returned,
        }
        return self.add(
            f"execute_tool {name}", {k: v for k, v in attributes.items() if v is not None}, parent, **options
        )


def definition(name):
    return {"type": "function", "name": name, "description": f"Does {name}.", "parameters": {"type": "object"}}


def user(text):
    return {"role": "user", "parts": [{"type": "text", "content": text}]}


def says(text="", *calls):
    return {"role": "assistant", "parts": [{"type": "text", "content": text}, *calls]}


def asks(*calls):
    return says("", *calls)


def call(name, call_id=None, **arguments):
    return {"type": "tool_call", "id": call_id, "name": name, "arguments": arguments}


def result(text, call_id=None, name=None):
    return {"role": "tool", "parts": [{"type": "tool_call_response", "id": call_id, "name": name, "response": text}]}


def flattened(prefix, value):
    """Nested values as dotted keys, the way OpenInference and OpenLLMetry write them."""
    if not isinstance(value, dict | list):
        return {prefix: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {key: leaf for name, item in items for key, leaf in flattened(f"{prefix}.{name}", item).items()}


def outline(recording):
    return [(step.kind, step.parent) for step in recording.steps]


def tool_steps(recording):
    return [step for step in recording.steps if step.kind == "tool"]


def gaps(recording):
    return {gap.code: gap.blocks for gap in recording.gaps}
