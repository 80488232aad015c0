"""What a fork changes, and how a rerun is to be carried out. Both are plain values."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from spanreplay.agent import Tool
from spanreplay.messages import Message, Request, Text


@dataclass(frozen=True)
class ResultEdit:
    result: str
    failed: bool = False


@dataclass(frozen=True)
class Changes:
    prompt: str | None = None
    input: str | None = None
    model: str | None = None
    provider: str | None = None
    parameters: Mapping[str, object] = field(default_factory=dict)
    dropped_tools: frozenset[str] = frozenset()
    edits: Mapping[int, ResultEdit | Message] = field(default_factory=dict)  # by step: a tool's result or a reply
    overrides: Mapping[str, Tool | str] = field(default_factory=dict)  # by tool: other code, or a fixed result

    @property
    def for_the_model(self) -> tuple[str, ...]:
        """The changes that only a live model can react to, each in a few words."""
        return (
            *(["prompt"] if self.prompt is not None else []),
            *(["input"] if self.input is not None else []),
            *([f"provider {self.provider}"] if self.provider else []),
            *([f"model {self.model}"] if self.model else []),
            *(f"{name} {'unset' if value is None else value}" for name, value in self.parameters.items()),
            *(f"without {name}" for name in sorted(self.dropped_tools)),
        )

    @property
    def described(self) -> tuple[str, ...]:
        return (
            *self.for_the_model,
            *(f"{'reply' if isinstance(e, Message) else 'result'} of step {step}" for step, e in self.edits.items()),
            *(f"{'stub' if isinstance(o, str) else 'override'} of {name}" for name, o in self.overrides.items()),
        )

    def applied_to(self, request: Request) -> Request:
        """The request with the changed prompt, parameters and tool set."""
        return replace(
            request,
            system=request.system if self.prompt is None else self.prompt or None,
            parameters=replace(request.parameters, **self.parameters),
            tools=tuple(tool for tool in request.tools if tool.name not in self.dropped_tools),
        )

    def with_input(self, messages: tuple[Message, ...]) -> tuple[Message, ...]:
        """The conversation with the changed text in its last user turn. Images and files stay."""
        if self.input is None:
            return messages
        at = max((place for place, message in enumerate(messages) if message.role == "user"), default=None)
        if at is None:
            return (*messages, Message.user(self.input))
        attachments = (part for part in messages[at].parts if not isinstance(part, Text))
        return (*messages[:at], replace(messages[at], parts=(Text(self.input), *attachments)), *messages[at + 1 :])
