"""The tools that each call was offered, with what is missing of them taken from tool spans and from the calls."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from spanreplay.messages import ToolDefinition
from spanreplay.messages.jsontext import Json, parse_or_text
from spanreplay.recording.assembly.drafts import ModelDraft, PendingGap, RunDraft

_JSON_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", list: "array", dict: "object"}


class ToolDefinitions:
    def __init__(self, run: RunDraft) -> None:
        self._from_spans: dict[str, ToolDefinition] = {}
        self._arguments: dict[str, list[str]] = {}
        self._ran: dict[str, None] = {}
        for call in run.calls:
            for asked in call.asks:
                self._arguments.setdefault(asked.name, []).append(asked.arguments)
            for use in call.uses:
                if use.asked and use.node and use.node.seen.definition:
                    self._from_spans[use.call.name] = use.node.seen.definition
                if use.asked and use.node and use.error is None:
                    self._ran[use.call.name] = None
        self._any_recorded = any(call.seen.tools for call in run.calls)
        self._agents = run.agent.seen.tools if run.agent else None

    def offered_to(self, call: ModelDraft) -> tuple[ToolDefinition, ...]:
        lost = call.seen.losses.get("tools")
        if call.seen.tools:
            tools, whole = self._completed(call.seen.tools)
        elif self._any_recorded and not call.asks and not lost:
            return ()
        else:
            tools, whole = self._all_inferred, not self._arguments
        if lost or not whole:
            call.lacks.append("tools")
            call.gaps.append(PendingGap("tool_definitions", lost or "absent"))
        return tools

    def _completed(self, recorded: tuple[ToolDefinition, ...]) -> tuple[tuple[ToolDefinition, ...], bool]:
        """The definitions, and whether the trace held them whole."""
        tools = recorded + self._beside_the_agents if recorded is self._agents else recorded
        schemaless = [tool for tool in tools if tool.parameters is None and tool.kind == "function"]
        if not schemaless:
            return tools, True
        withheld = len(schemaless) == len(tools) and (len(tools) > 1 or tools[0].description is None)
        whole = not withheld and not any(self._takes_arguments(tool.name) for tool in schemaless)
        return tuple(self._filled(tool) if tool in schemaless else tool for tool in tools), whole

    @cached_property
    def _beside_the_agents(self) -> tuple[ToolDefinition, ...]:
        """Return the tools that ran but are not on the agent's list, such as a framework's own output tool."""
        listed = {tool.name for tool in self._agents or ()}
        return tuple(self._from_spans.get(name) or ToolDefinition(name) for name in self._ran if name not in listed)

    def _takes_arguments(self, name: str) -> bool:
        return name in self._inferred and bool((self._inferred[name].parameters or {}).get("properties"))

    def _filled(self, tool: ToolDefinition) -> ToolDefinition:
        if not self._takes_arguments(tool.name):
            return replace(tool, parameters={"type": "object", "properties": {}})
        inferred = self._inferred[tool.name]
        return replace(inferred, description=tool.description or inferred.description)

    @cached_property
    def _all_inferred(self) -> tuple[ToolDefinition, ...]:
        return tuple(self._inferred.values())

    @cached_property
    def _inferred(self) -> dict[str, ToolDefinition]:
        told = (self._from_spans.get(name) or ToolDefinition(name) for name in self._arguments)
        return {
            name: ToolDefinition(name, tool.description, tool.parameters or _schema_of(calls))
            for (name, calls), tool in zip(self._arguments.items(), told, strict=True)
        }


def _schema_of(calls: Iterable[str]) -> dict[str, Any]:
    """The narrowest simple schema that all these arguments meet."""
    objects = [value for value in map(parse_or_text, calls) if isinstance(value, dict)]
    values: dict[str, list[Json]] = {}
    for arguments in objects:
        for name, value in arguments.items():
            values.setdefault(name, []).append(value)
    return {
        "type": "object",
        "properties": {name: _type_of(seen) for name, seen in values.items()},
        "required": [name for name, seen in values.items() if len(seen) == len(objects)],
    }


def _type_of(values: Sequence[Json]) -> dict[str, Any]:
    types = {_JSON_TYPES.get(type(value)) for value in values}
    if len(types) > 1 or None in types:
        return {}
    return {"type": "array", "items": {}} if "array" in types else {"type": types.pop()}
