"""Adapt tool definitions, the tool choice and the output format to the target. A schema is never changed."""

from __future__ import annotations

from msgspec.structs import replace

from spanreplay.errors import UsageError
from spanreplay.messages import Api, Part, Request, ToolCall, ToolDefinition
from spanreplay.messages.shapes import SHAPES, ShapeError
from spanreplay.messages.shapes.marks import api_of_tool
from spanreplay.messages.shapes.normal import NO_PARAMETERS
from spanreplay.messages.shapes.openai_common import CHOICE_MODES, TOOL_EXTRAS
from spanreplay.messages.shapes.openai_tools import call_extras
from spanreplay.providers.fitting.target import Adjustments, Target

_PLACEHOLDER = ToolDefinition("no_tool_available", "There are no tools now. Never call this one.", NO_PARAMETERS)


def _is_local_tool_of(tool: ToolDefinition, api: Api) -> bool:
    """Whether the API defines this kind of tool, and leaves running it to the caller.

    A trace could give any type here, so the test is what the definition would be read as.
    """
    if tool.kind == "custom":
        return api.startswith("openai")
    if tool.kind == "computer_use":
        return api == "gemini"
    try:
        read = SHAPES[api].read_tool(tool.extras) if api_of_tool(tool.extras or {}) == api else []
    except ShapeError:
        return False
    return [other.extras for other in read] == [tool.extras]


def _fit_tool_extras(tool: ToolDefinition, request: Request, target: Target, notes: Adjustments) -> ToolDefinition:
    given = tool.extras or {}
    taken = set(given)
    if tool.kind in ("function", "custom"):
        taken = set(TOOL_EXTRAS[target.api])
        if target.api == "openai_responses":
            taken.add("namespace")
        if tool.kind == "custom":
            taken |= {"type", "format"}
    # Without the tools that these rely on, the model could never reach this one.
    if not any("tool_search" in other.kind for other in request.tools):
        taken.discard("defer_loading")
    if not any(other.hosted for other in request.tools) and given.get("allowed_callers") != ["direct"]:
        taken.discard("allowed_callers")
    for key in sorted(given.keys() - taken):
        notes.add(f"{key:.60} was left out of the tool definitions: {target.title} would not take it here.")
    return replace(tool, extras={key: value for key, value in given.items() if key in taken} or None)


def _fit_tool(tool: ToolDefinition, request: Request, target: Target, notes: Adjustments) -> ToolDefinition | None:
    if tool.hosted and target.has_moved and api_of_tool(tool.hosted) != target.api:
        notes.add(f"The tool {tool.name} was left out: it runs at the provider that recorded it.")
        return None
    if not tool.hosted and tool.kind != "function" and not _is_local_tool_of(tool, target.api):
        notes.add(f"The tool {tool.name} was left out: {target.title} has no tool of type {tool.kind:.60}.")
        return None
    tool = _fit_tool_extras(tool, request, target, notes)
    if tool.strict and target.api == "gemini":
        notes.add("strict was left out of the tool definitions: Gemini has no such field.")
        return replace(tool, strict=None)
    if tool.strict is None and tool.kind == "function" and target.has_moved and target.api == "openai_responses":
        notes.add("strict was set to false in the tool definitions: OpenAI Responses would make them strict.")
        return replace(tool, strict=False)
    return tool


def _fit_choice(request: Request, target: Target, notes: Adjustments) -> Request:
    given = request.parameters
    if given.tool_choice not in (None, *CHOICE_MODES, *(tool.name for tool in request.tools)):
        raise UsageError(
            f"tool_choice names {given.tool_choice!r:.80}, which is not among the tools. "
            "Add that tool, or use --set tool_choice=auto."
        )
    unfit: dict[str, str] = {}
    if not request.tools and (target.api != "openai_responses" or given.tool_choice == "required"):
        unfit = dict.fromkeys(("tool_choice", "parallel_tool_calls"), "there are no tools")
    elif target.api == "bedrock_converse" and given.tool_choice == "none":
        unfit = {"tool_choice": f"{target.title} cannot forbid tools"}
    for name, why in unfit.items():
        given = notes.change(given, name, None, why)
    return replace(request, parameters=given)


def _fit_calls(request: Request, target: Target) -> Request:
    """Give each earlier call the form that the target has for calls to its tool."""
    defined = {tool.name: tool for tool in request.tools if not tool.hosted}

    def fitted(part: Part) -> Part:
        if not isinstance(part, ToolCall) or (part.extras and not target.has_moved):
            return part
        if target.api.startswith("openai") and part.name in defined:
            return replace(part, extras=call_extras(defined[part.name]))
        return replace(part, extras=None)

    messages = (replace(m, parts=tuple(map(fitted, m.parts))) if m.tool_calls else m for m in request.messages)
    return replace(request, messages=tuple(messages))


def fit_tools(request: Request, target: Target, notes: Adjustments) -> Request:
    tools = tuple(fitted for tool in request.tools if (fitted := _fit_tool(tool, request, target, notes)))
    output = request.output_format
    if output and output.schema is None and target.api in ("anthropic_messages", "bedrock_converse"):
        notes.add(f"The demand for JSON was left out: {target.title} takes it only with a schema.")
        output = None
    request = _fit_choice(replace(request, tools=tools, output_format=output), target, notes)
    if target.api == "bedrock_converse" and not tools and any(message.tool_calls for message in request.messages):
        notes.add(f"A placeholder tool was offered: {target.title} takes earlier tool calls only beside a tool.")
        request = replace(request, tools=(_PLACEHOLDER,))
    return _fit_calls(request, target)
