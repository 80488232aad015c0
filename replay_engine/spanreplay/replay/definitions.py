"""Which tool definitions a live model is offered once code has been supplied."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

from msgspec.structs import replace

from spanreplay.agent import Tool
from spanreplay.messages import ToolDefinition
from spanreplay.recording import AgentStep, Recording


def with_supplied(
    recorded: Iterable[ToolDefinition], code: Mapping[str, Tool], *, inferred: bool, withheld: Collection[str]
) -> tuple[ToolDefinition, ...]:
    """Return the recorded definitions as the supplied code updates them, then the new ones that are not `withheld`.

    Every framework spells a schema its own way, so a recorded definition stays while the code says the same.
    """
    offered = {tool.name: tool for tool in recorded}
    for name, tool in code.items():
        was, now = offered.get(name), tool.definition
        if was is None:
            offered |= {} if name in withheld else {name: now}
        elif was.kind != "function":  # the provider defines it, and the code only answers its calls
            continue
        elif inferred or _arguments(was) != _arguments(now):
            offered[name] = replace(now, description=now.description or was.description)
        elif now.description and now.description.split() != _summary(was, now):
            offered[name] = replace(was, description=now.description)
    return tuple(offered.values())


def defined_tools(recording: Recording) -> set[str]:
    """Return the names of the tools in any agent's blueprint."""
    return {tool.name for step in recording.steps if isinstance(step, AgentStep) for tool in step.blueprint.tools}


def redefined(recording: Recording, agent: AgentStep, code: Mapping[str, Tool]) -> tuple[str, ...]:
    """Name the tools whose definition the code changes for this agent. Filling in a missing one is no change."""
    first = next((step for step in recording.model_steps if step.parent == agent.index), None)
    if not code or first is None or "tools" in first.lacks:
        return ()
    offered = with_supplied(first.request.tools, code, inferred=False, withheld=defined_tools(recording))
    return tuple(tool.name for tool in offered if tool not in first.request.tools)


def _summary(was: ToolDefinition, now: ToolDefinition) -> list[str]:
    """Return the recorded description's words, without the `Args:` section that some frameworks leave in."""
    words, length = (was.description or "").split(), len((now.description or "").split())
    return words[:length] if words[length:] and words[length].endswith(":") else words


def _arguments(tool: ToolDefinition) -> dict[str, object]:
    properties = (tool.parameters or {}).get("properties")
    schemas = properties.items() if isinstance(properties, dict) else ()
    return {name: _scalar_type(schema) for name, schema in schemas}


def _scalar_type(schema: object) -> object:
    kind = schema.get("type") if isinstance(schema, dict) else None
    return kind if kind in ("string", "number", "integer", "boolean") else None
