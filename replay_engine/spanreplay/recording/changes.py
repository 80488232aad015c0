"""What a fork alters, as a value that is stored with the rerun and can be applied again."""

from __future__ import annotations

from typing import TypeAlias

from msgspec import field
from msgspec.structs import replace

from spanreplay.messages import Message, Request, Text
from spanreplay.messages.parts import Frozen
from spanreplay.recording.withholding import Withheld

ParameterValue: TypeAlias = str | int | float | bool | tuple[str, ...] | None


class ResultEdit(Frozen, frozen=True):
    result: str
    failed: bool = False


class Changes(Frozen, frozen=True, kw_only=True):
    prompt: str | None = None
    prompt_replacements: tuple[tuple[str, str], ...] = ()  # old and new text, applied in order
    prompt_additions: tuple[str, ...] = ()  # each becomes a last paragraph
    input: str | None = None
    model: str | None = None
    provider: str | None = None
    parameters: dict[str, ParameterValue] = field(default_factory=dict)  # None unsets a parameter
    dropped_tools: frozenset[str] = frozenset()
    results: dict[int, ResultEdit] = field(default_factory=dict)  # by the original's step number
    replies: dict[int, Message] = field(default_factory=dict)
    stubs: dict[str, str] = field(default_factory=dict)  # by tool name
    overrides: frozenset[str] = frozenset()  # tools whose code is replaced; the fork holds the code itself
    withheld: tuple[Withheld, ...] = ()  # from the live requests of every agent

    @property
    def edited_steps(self) -> frozenset[int]:
        return frozenset((*self.results, *self.replies))

    @property
    def of_one_run(self) -> Changes:
        """The changes that make sense only for the run or turn that they were made for."""
        return Changes(input=self.input, results=self.results, replies=self.replies)

    @property
    def replaced_tools(self) -> frozenset[str]:
        return self.overrides.union(self.stubs)

    @property
    def for_the_model(self) -> tuple[str, ...]:
        """Name, in a few words each, the changes that only a live model can react to."""
        return self._in_words(with_input=True)

    @property
    def in_requests(self) -> tuple[str, ...]:
        """Name the changes that only a live request carries. An input is not among them: guardrails see it too."""
        return self._in_words(with_input=False)

    def _in_words(self, *, with_input: bool) -> tuple[str, ...]:
        named = {
            "prompt": self.prompt is not None or self.prompt_replacements or self.prompt_additions,
            "input": with_input and self.input is not None,
            f"provider {self.provider}": self.provider,
            f"model {self.model}": self.model,
        }
        return (
            *(words for words, applies in named.items() if applies),
            *(f"{name} {'unset' if value is None else value}" for name, value in self.parameters.items()),
            *(f"without {name}" for name in sorted(self.dropped_tools)),
            *dict.fromkeys(f"{each.kind.replace('_', ' ')} withheld" for each in self.withheld),
        )

    @property
    def described(self) -> tuple[str, ...]:
        """Name every change in a few words."""
        return (
            *self.for_the_model,
            *(f"{'reply' if step in self.replies else 'result'} of step {step}" for step in sorted(self.edited_steps)),
            *(f"stub of {name}" for name in self.stubs),
            *(f"override of {name}" for name in sorted(self.overrides)),
        )

    def applied_to(self, request: Request) -> Request:
        """Return the request with the changed prompt, parameters and tool set."""
        return replace(
            request,
            system=self._edited_prompt(request.system)[0],
            parameters=replace(request.parameters, **self.parameters),
            tools=tuple(tool for tool in request.tools if tool.name not in self.dropped_tools),
        )

    def replaced_in(self, system: str | None) -> set[str]:
        """Return the old texts of `prompt_replacements` that this prompt holds."""
        return self._edited_prompt(system)[1]

    def _edited_prompt(self, system: str | None) -> tuple[str | None, set[str]]:
        if self.prompt is not None:
            system = self.prompt or None
        found = set()
        for old, new in self.prompt_replacements:
            if system and old in system:
                found.add(old)
                system = system.replace(old, new) or None
        for addition in self.prompt_additions:
            system = f"{system}\n\n{addition}" if system else addition
        return system, found

    def with_input(self, messages: tuple[Message, ...]) -> tuple[Message, ...]:
        """Return the conversation with the changed text in its last user turn. Images and files stay."""
        if self.input is None:
            return messages
        at = max((place for place, message in enumerate(messages) if message.role == "user"), default=None)
        if at is None:
            return (*messages, Message.user(self.input))
        attachments = (part for part in messages[at].parts if not isinstance(part, Text))
        return (*messages[:at], replace(messages[at], parts=(Text(self.input), *attachments)), *messages[at + 1 :])
