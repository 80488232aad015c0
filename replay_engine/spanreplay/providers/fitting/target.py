"""The API and model that a request is fitted to, and the record of what fitting changed."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from spanreplay.messages import Api, Message, Parameters, Part

_TITLES: dict[Api, str] = {
    "openai_chat": "OpenAI Chat Completions",
    "openai_responses": "OpenAI Responses",
    "anthropic_messages": "Anthropic Messages",
    "gemini": "Gemini",
    "bedrock_converse": "Bedrock Converse",
}


@dataclass(frozen=True)
class Target:
    api: Api
    model: str
    recorded_api: Api
    is_openai: bool  # OpenAI's own model, and not one behind a server that imitates its API

    @property
    def title(self) -> str:
        return _TITLES[self.api]

    @property
    def has_moved(self) -> bool:
        return self.api != self.recorded_api

    def is_like(self, pattern: str) -> bool:
        """Whether the model's name starts so, after any prefix such as `openai/`, `ft:` or `us.anthropic.`."""
        return re.search(rf"(^|[/:.])({pattern})", self.model.lower()) is not None


@dataclass
class Adjustments:
    """What was left out of a request or filled in."""

    sentences: list[str] = field(default_factory=list)
    reasons: dict[str, str] = field(default_factory=dict)  # by parameter: why it is not sent as it was given

    def add(self, sentence: str) -> None:
        if sentence not in self.sentences:
            self.sentences.append(sentence)

    def change(self, given: Parameters, name: str, value: object, why: str) -> Parameters:
        """Return the parameters with one of them set, or with None left out."""
        if getattr(given, name) == value:
            return given
        self.reasons[name] = why
        self.add(f"{name} was left out: {why}." if value is None else f"{name} was set to {value}: {why}.")
        return replace(given, **{name: value})


def without_parts(messages: Sequence[Message], unwanted: Callable[[Part], bool]) -> tuple[Message, ...]:
    """Return the messages without some parts, and without the messages that held nothing else."""
    kept = ((message, tuple(part for part in message.parts if not unwanted(part))) for message in messages)
    return tuple(replace(message, parts=parts) for message, parts in kept if parts or not message.parts)


def turn_start(messages: Sequence[Message]) -> int:
    """Return the index at which the model's answer to the last user message begins."""
    return max((index + 1 for index, message in enumerate(messages) if message.role == "user"), default=0)
