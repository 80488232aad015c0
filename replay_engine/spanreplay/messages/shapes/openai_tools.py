"""OpenAI's tools: their definitions, and the Responses items for the calls that the user's program answers."""

from __future__ import annotations

from dataclasses import dataclass

from msgspec.structs import replace

from spanreplay.messages.exchange import ToolDefinition
from spanreplay.messages.jsontext import parse_or_text
from spanreplay.messages.parts import Media, ToolCall, ToolResult
from spanreplay.messages.shapes import normal, openai_common, wire
from spanreplay.messages.shapes.wire import Body, present


@dataclass(frozen=True)
class _BuiltIn:
    """A tool that OpenAI defines and the user's program runs."""

    name: str
    arguments: tuple[str, ...]  # the keys of a call that say what to do
    result_type: str


_BUILT_INS = {
    "shell_call": _BuiltIn("shell", ("action",), "shell_call_output"),
    "local_shell_call": _BuiltIn("local_shell", ("action",), "local_shell_call_output"),
    "apply_patch_call": _BuiltIn("apply_patch", ("operation",), "apply_patch_call_output"),
    "computer_call": _BuiltIn("computer", ("action", "actions"), "computer_call_output"),
    "tool_search_call": _BuiltIn("tool_search", ("arguments",), "tool_search_output"),
}
_RESULT_TYPES = {built_in.result_type for built_in in _BUILT_INS.values()}
_CALL_TYPES = {built_in.name: kind for kind, built_in in _BUILT_INS.items()}
_KEPT_OF_A_CALL = ("id", "type", "environment", "execution", "pending_safety_checks")


def _runs_locally(item: Body) -> bool:
    """Whether a built-in tool, or a call to one, is the program's to run. Some can also run at OpenAI."""
    if str(item.get("type")).startswith("tool_search"):
        return item.get("execution") == "client"
    return wire.section(item.get("environment")).get("type") in (None, "local")


def read_tool(value: object) -> list[ToolDefinition]:
    tool = wire.mapping(value, "a tool")
    kind = wire.optional_string(tool.get("type"), "a tool's type") or "function"
    if kind == "namespace":
        return _read_namespace(tool)
    details = wire.section(tool.get(kind)) or tool
    if kind == "function":
        return [openai_common.read_function(details)]
    if kind == "custom":
        custom = openai_common.read_function(details)
        return [replace(custom, extras=(custom.extras or {}) | present(type=kind, format=_flat(details.get("format"))))]
    name = kind.removesuffix("_use_preview")
    if name in _CALL_TYPES and _runs_locally(tool):
        return [ToolDefinition(name, extras={key: item for key, item in tool.items() if item is not None})]
    return [ToolDefinition(wire.word(wire.first(details, "name", "server_label")) or kind, hosted=tool)]


def _flat(grammar: object) -> Body | None:
    """Convert a custom tool's grammar from Chat Completions' nested form to the flat form of Responses."""
    given = wire.section(grammar)
    return {key: item for key, item in given.items() if key != "grammar"} | wire.section(given.get("grammar")) or None


def _read_namespace(tool: Body) -> list[ToolDefinition]:
    namespace = present(name=wire.string(tool.get("name"), "a namespace's name"), description=tool.get("description"))
    members = [wire.mapping(item, "a tool") for item in wire.sequence(tool.get("tools"), "a namespace's tools")]
    read = (member for item in members if item.get("type") != "namespace" for member in read_tool(item))
    return [replace(member, extras=(member.extras or {}) | {"namespace": namespace}) for member in read]


def write_chat_tool(tool: ToolDefinition) -> Body:
    head = present(name=tool.name, description=tool.description)
    if tool.kind == "custom":
        grammar = dict(wire.section((tool.extras or {}).get("format")))
        if grammar.get("type") == "grammar":
            grammar = {"type": grammar.pop("type"), "grammar": grammar}
        return {"type": "custom", "custom": head | present(format=grammar or None)}
    return tool.hosted or {
        "type": "function",
        "function": head | present(parameters=tool.parameters, strict=tool.strict),
    }


def write_responses_tools(tools: tuple[ToolDefinition, ...]) -> list[Body]:
    written: list[Body] = []
    members: dict[str, list[Body]] = {}
    for tool in tools:
        extras = dict(tool.extras or {})
        namespace = wire.section(extras.pop("namespace", None))
        head = present(name=tool.name, description=tool.description)
        if tool.hosted:
            body = tool.hosted
        elif tool.kind == "function":
            body = {"type": "function"} | head | {"parameters": tool.parameters, "strict": tool.strict} | extras
        else:
            body = head | extras if tool.kind == "custom" else extras
        if not (name := wire.word(namespace.get("name"))):
            written.append(body)
        elif name in members:
            members[name].append(body)
        else:
            members[name] = [body]
            written.append(
                present(type="namespace", name=name, description=namespace.get("description"), tools=members[name])
            )
    return written


def call_extras(tool: ToolDefinition) -> Body | None:
    """Return what marks a call to this tool, for a call that was recorded or written without it."""
    namespace = wire.section((tool.extras or {}).get("namespace")).get("name")
    if tool.kind in ("function", "custom"):
        return present(type="custom" if tool.kind == "custom" else None, namespace=namespace) or None
    return present(type=_CALL_TYPES.get(tool.name), execution=(tool.extras or {}).get("execution")) or None


def read_call(item: Body) -> ToolCall | None:
    """Return the call that a Responses item holds, if the user's program has to answer it."""
    kind = wire.word(item.get("type"))
    if kind in ("function_call", "custom_tool_call"):
        is_custom = kind == "custom_tool_call"
        return ToolCall(
            wire.string(item.get("name"), "a call's name"),
            wire.json_text(item.get("input" if is_custom else "arguments")),
            wire.identifier(item.get("call_id")),
            extras=present(type="custom" if is_custom else None, namespace=wire.word(item.get("namespace"))) or None,
        )
    if kind not in _BUILT_INS or not _runs_locally(item):
        return None
    built_in = _BUILT_INS[kind]
    arguments = wire.json_text(wire.without_nulls(wire.first(item, *built_in.arguments)))
    kept = present(**{key: item.get(key) for key in _KEPT_OF_A_CALL})
    return ToolCall(built_in.name, arguments, wire.identifier(item.get("call_id")), extras=kept)


def write_call(call: ToolCall) -> Body:
    extras = call.extras or {}
    if call.kind not in _BUILT_INS:
        own = present(call_id=call.id, name=call.name, namespace=extras.get("namespace"))
        if call.kind == "custom":
            return {"type": "custom_tool_call", "input": call.arguments} | own
        return {"type": "function_call", "arguments": call.arguments} | own
    arguments = parse_or_text(call.arguments)
    key = _BUILT_INS[call.kind].arguments[-1 if isinstance(arguments, list) else 0]
    required: Body = {"pending_safety_checks": []} if call.kind == "computer_call" else {}
    return required | extras | present(call_id=call.id, status="completed") | {key: arguments}


def new_identity(call: ToolCall) -> Body:
    """Return the fields that a server adds to a call's item."""
    if call.kind == "custom":
        return {"id": normal.new_id("ctc_")}
    return {"id": normal.new_id("fc_"), "status": "completed"}


def read_result(item: Body) -> ToolResult | None:
    """Return the result that a Responses item holds, if it is the program's answer to a built-in tool."""
    kind = wire.word(item.get("type"))
    if kind not in _RESULT_TYPES or not _runs_locally(item):
        return None
    call_id = wire.identifier(wire.first(item, "call_id", "id"))
    output = wire.first(item, "output", "tools")
    if kind == "computer_call_output":
        shot = wire.section(output)
        image = Media("image", uri=wire.word(shot.get("image_url")), file_id=wire.word(shot.get("file_id")))
        return ToolResult("", call_id, media=(normal.inlined(image),))
    return ToolResult(wire.json_text(output), call_id, is_error=item.get("status") == "failed")


def write_result(result: ToolResult, call: ToolCall) -> Body | None:
    """Return the item that answers a call to a built-in tool, or None for any other call."""
    if call.kind not in _BUILT_INS:
        return None
    item = present(type=_BUILT_INS[call.kind].result_type, call_id=result.call_id)
    parsed = parse_or_text(result.content)
    match call.kind:
        case "shell_call" if isinstance(parsed, list) and all("outcome" in wire.section(part) for part in parsed):
            return item | {"output": parsed}
        case "shell_call":  # a stub, or a tool's own code, gave plain text
            outcome = {"type": "exit", "exit_code": int(result.is_error)}
            return item | {"output": [{"stdout": result.content, "stderr": "", "outcome": outcome}]}
        case "local_shell_call":
            return present(type=item["type"], id=result.call_id, output=result.content)
        case "apply_patch_call":
            return item | {"status": "failed" if result.is_error else "completed", "output": result.content}
        case "computer_call":
            image = result.media[0] if result.media else Media("image")
            shot = present(type="computer_screenshot", image_url=normal.url_of(image), file_id=image.file_id)
            checks = (call.extras or {}).get("pending_safety_checks") or None
            return item | present(output=shot, acknowledged_safety_checks=checks)
    return item | {"execution": "client", "tools": parsed if isinstance(parsed, list) else []}
