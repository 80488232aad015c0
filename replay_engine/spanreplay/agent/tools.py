"""Tools: a definition for the model, and the code that answers a call."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias

from spanreplay.agent.signatures import FunctionSignature, plain
from spanreplay.errors import UsageError
from spanreplay.guard import ReplayClass
from spanreplay.guard.classes import replay_class_of, tool_name_of
from spanreplay.messages import ToolCall, ToolDefinition
from spanreplay.messages.jsontext import as_text, parse_or_text
from spanreplay.recording import ToolStep


@dataclass(frozen=True)
class Tool:
    definition: ToolDefinition
    function: Callable[..., object]
    replay_class: ReplayClass
    signature: FunctionSignature = field(compare=False, repr=False)

    @classmethod
    def from_function(
        cls,
        function: Callable[..., object],
        *,
        name: str | None = None,
        description: str | None = None,
        replay_class: ReplayClass | None = None,
    ) -> Tool:
        """Describe a function, sync or async, by its name, type hints and docstring."""
        name = name or tool_name_of(function)
        if not callable(function) or not name or name == "<lambda>":
            raise UsageError(f"{function!r} is not a named function. Pass one, or Tool.from_function(code, name=...).")
        signature = FunctionSignature(function, name)
        definition = ToolDefinition(name, description or signature.description, signature.schema)
        return cls(definition, function, replay_class or replay_class_of(function), signature)

    @property
    def name(self) -> str:
        return self.definition.name

    async def run(self, call: ToolCall) -> ToolStep:
        """Run the function. An exception becomes the result, so that the model is told and may recover."""
        try:
            arguments = self.signature.bind(parse_or_text(call.arguments.strip() or "{}"))
            code = partial(self.function, **arguments)
            value = code() if inspect.iscoroutinefunction(self.function) else await asyncio.to_thread(code)
            if inspect.isawaitable(value):
                value = await value
        except Exception as error:
            return failed_call(call, str(error) or type(error).__name__, type(error).__name__, self.replay_class)
        return answered_call(call, as_text(plain(value)), self.replay_class)


ToolLike: TypeAlias = Tool | Callable[..., object]


def by_name(tools: Iterable[ToolLike]) -> dict[str, Tool]:
    if not isinstance(tools, Iterable):
        raise UsageError(f"tools takes a list of functions, not {tools!r}.")
    named: dict[str, Tool] = {}
    for tool in (item if isinstance(item, Tool) else Tool.from_function(item) for item in tools):
        if named.setdefault(tool.name, tool) != tool:
            raise UsageError(f"Two tools are named {tool.name}. Rename one with Tool.from_function(code, name=...).")
    return named


def answered_call(call: ToolCall, result: str | None, replay_class: str | None = None) -> ToolStep:
    return ToolStep(name=call.name, call_id=call.id, arguments=call.arguments, result=result, replay_class=replay_class)


def failed_call(call: ToolCall, error: str, error_type: str | None = None, replay_class: str | None = None) -> ToolStep:
    return ToolStep(
        name=call.name,
        call_id=call.id,
        arguments=call.arguments,
        result=f"Error: {error}",
        error=error,
        error_type=error_type,
        replay_class=replay_class,
    )
