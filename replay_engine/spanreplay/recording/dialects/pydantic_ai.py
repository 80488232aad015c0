"""What Pydantic AI adds to the GenAI conventions: strictness, output tools, the schema and the whole conversation."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from spanreplay.messages import OutputFormat
from spanreplay.messages.shapes import detect, wire
from spanreplay.recording.dialects.genai import read_messages, read_payload
from spanreplay.recording.observation import Observation, Payload
from spanreplay.recording.parsing.attributes import Fields, SpanSource, as_text, json_object, quietly, text


def read(source: SpanSource) -> Observation | None:
    fields = source.attributes
    if "pydantic_ai.all_messages" in fields or "all_messages_events" in fields:
        name = text(fields, "gen_ai.agent.name", "agent_name")
        return Observation(kind="agent", name=name, payload=partial(_payload, fields))
    if "pydantic_ai.tool.deferral.name" in fields:
        return Observation(pauses=True)
    if "tool_arguments" in fields and "gen_ai.tool.name" in fields:  # before version 3 of its format
        return Observation(
            kind="tool",
            name=text(fields, "gen_ai.tool.name"),
            call_id=text(fields, "gen_ai.tool.call.id"),
            arguments=as_text(fields["tool_arguments"]),
            result=as_text(fields.get("tool_response")),
        )
    if not (request := json_object(fields.get("model_request_parameters"))):
        return None

    functions, outputs = (wire.one_or_many(request.get(key)) for key in ("function_tools", "output_tools"))
    hidden = {name for name, state in wire.section(request.get("tool_visibility")).items() if state != "visible"}
    tools = quietly(detect.read_tools, functions + outputs) or ()
    seen = Observation(
        whole_request=True,
        tools=tuple(tool for tool in tools if tool.name not in hidden) or None,
        output_tools=tuple(tool.name for tool in quietly(detect.read_tools, outputs) or ()),
    )
    output = wire.section(request.get("output_object"))
    if request.get("output_mode") == "native" and (schema := wire.section(output.get("json_schema"))):
        seen.output_format = OutputFormat(schema, text(output, "name"), wire.flag(output.get("strict")))
    if outputs and request.get("allow_text_output") is False:
        seen.parameters = detect.read_parameters({"tool_choice": "required"})
    return seen


def _payload(fields: Fields) -> Payload:
    messages, result = fields.get("pydantic_ai.all_messages"), fields.get("final_result")
    deferred = json_object(result)
    pauses = deferred.keys() >= {"calls", "approvals"} and bool(deferred["calls"] or deferred["approvals"])
    earlier = wire.one_or_many(wire.decoded(messages))[: wire.count(fields, "pydantic_ai.new_message_index")]
    resumes = any(message.tool_calls for message in quietly(read_messages, earlier[-1:]) or ())
    return replace(read_payload(None, messages, result), pauses=pauses, resumes=resumes)
