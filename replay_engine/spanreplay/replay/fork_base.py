"""What the forks of a run and of a conversation share: the changes that name no step, and rerunning."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Self, Unpack

from msgspec import structs

from spanreplay.agent import Tool
from spanreplay.agent.blocking import run_blocking
from spanreplay.agent.settings import checked_parameters
from spanreplay.agent.signatures import plain
from spanreplay.agent.tools import ToolLike, by_name
from spanreplay.errors import UsageError
from spanreplay.messages.jsontext import as_text
from spanreplay.recording import Mode
from spanreplay.recording.changes import Changes
from spanreplay.replay.comparison import ToolDeclarations
from spanreplay.replay.drivers.rebuilt.driver import REBUILT_AGENT
from spanreplay.replay.engine.scheduler import Scheduler
from spanreplay.replay.options import OptionKeywords, Options
from spanreplay.replay.repeat import Repeatable, Repeated, RepeatedResult, repeat


@dataclass(frozen=True, kw_only=True)
class ForkBase(ABC, Generic[RepeatedResult]):
    changes: Changes = field(default_factory=Changes)
    code: Mapping[str, Tool] = field(default_factory=dict)
    override_code: Mapping[str, Tool] = field(default_factory=dict)
    mode: Mode | None = None

    def modify_prompt(self, prompt: str) -> Self:
        """Replace the system prompt. An empty one removes it."""
        return self._with(prompt=checked_text("prompt", prompt))

    def append_to_prompt(self, text: str) -> Self:
        """Add a last paragraph to the system prompt, which otherwise stays as it is."""
        if not checked_text("addition to the prompt", text).strip():
            raise UsageError("The addition to the prompt is empty, so it would change nothing.")
        return self._with(prompt_additions=(*self.changes.prompt_additions, text))

    def replace_in_prompt(self, old: str, new: str) -> Self:
        """Replace a text wherever it stands in the system prompt, which otherwise stays as it is."""
        if checked_text("text to replace", old) in ("", checked_text("replacement", new)):
            raise UsageError("The text to replace is empty or equals its replacement, so it would change nothing.")
        return self._with(prompt_replacements=(*self.changes.prompt_replacements, (old, new)))

    def modify_config(self, *, model: str | None = None, provider: str | None = None, **parameters: object) -> Self:
        """Change the model, its provider, or parameters such as `temperature`. None unsets a parameter."""
        for what, name in (("model", model), ("provider", provider)):
            if name is not None and not checked_text(what, name).strip():
                raise UsageError(f"The {what}'s name is empty. Give one, or leave it out to keep the recorded {what}.")
        return self._with(
            model=model or self.changes.model,
            provider=provider or self.changes.provider,
            parameters={**self.changes.parameters, **checked_parameters(parameters)},
        )

    def with_tools(self, *tools: ToolLike | Iterable[ToolLike]) -> Self:
        """Supply code and definitions. This runs nothing: see `live_tools`, `allow_tools` and `on_miss` of `rerun`."""
        flat = (
            tool
            for item in tools
            for tool in (item if isinstance(item, Iterable) and not isinstance(item, str) else [item])
        )
        return replace(self, code={**self.code, **by_name(flat)})

    def without_tools(self, *names: str) -> Self:
        """Stop offering these tools to the model."""
        return self._with(
            dropped_tools=self.changes.dropped_tools | {checked_text("tool's name", name) for name in names}
        )

    def with_tool_override(self, name: str, code: ToolLike) -> Self:
        """Run this code for every call of the tool from the fork on, whatever its replay class."""
        tool = code if isinstance(code, Tool) else Tool.from_function(code, name=name)
        stubs = {other: text for other, text in self.changes.stubs.items() if other != name}
        fork = self._with(stubs=stubs, overrides=self.changes.overrides | {checked_text("tool's name", name)})
        return replace(fork, override_code={**self.override_code, name: tool})

    def with_tool_stub(self, name: str, result: object) -> Self:
        """Answer every call of the tool from the fork on with this text, or this value as JSON."""
        stubs = {**self.changes.stubs, checked_text("tool's name", name): result_text(result)}
        return self._with(stubs=stubs, overrides=self.changes.overrides - {name})

    def with_determinism(self, mode: Mode = "deterministic") -> Self:
        """Set the mode: `recorded`, `live` or `deterministic`."""
        return replace(self, mode=mode)

    @abstractmethod
    def runner(
        self, scheduler: Scheduler, *, ask_anew: bool = False, **options: Unpack[OptionKeywords]
    ) -> Repeatable[RepeatedResult]:
        """Check the rerun for a scheduler's driver and budget, and return what runs it."""

    @abstractmethod
    def repeat_runners(
        self, scheduler: Scheduler, times: int, *, control: bool = True, **options: Unpack[OptionKeywords]
    ) -> Sequence[Repeatable[RepeatedResult]]:
        """Return what runs the change live, and then what runs its control if there is a change."""

    def rerun(self, **options: Unpack[OptionKeywords]) -> RepeatedResult:
        """Run the agent loop, store each run as a child of its original, and compare the rerun with the original."""
        return run_blocking(self.arerun(**options))

    async def arerun(self, **options: Unpack[OptionKeywords]) -> RepeatedResult:
        return await self.runner(Scheduler.from_options(REBUILT_AGENT, options), **options).run()

    def repeat(
        self, times: int, *, done: Callable[[RepeatedResult], None] | None = None, **options: Unpack[OptionKeywords]
    ) -> Repeated[RepeatedResult]:
        """Rerun this many times, beside as many reruns from the same step without the change."""
        return run_blocking(self.arepeat(times, done=done, **options))

    async def arepeat(
        self, times: int, *, done: Callable[[RepeatedResult], None] | None = None, **options: Unpack[OptionKeywords]
    ) -> Repeated[RepeatedResult]:
        scheduler = Scheduler.from_options(REBUILT_AGENT, options)
        return await repeat(scheduler, self.repeat_runners(scheduler, times, **options), times, done)

    def _with(self, **changes: Any) -> Self:
        return replace(self, changes=structs.replace(self.changes, **changes))

    @abstractmethod
    def _stored_declarations(self) -> ToolDeclarations: ...

    def _options(self, keywords: OptionKeywords) -> Options:
        """Check the options, and add the fork's mode and the store's tool settings."""
        given = Options(**keywords | {"mode": keywords.get("mode") or self.mode})
        declared = self._stored_declarations() | ToolDeclarations.of(given.read_only, given.ignore)
        return replace(given, read_only=declared.read_only, ignore=declared.ignore)


def checked_text(what: str, value: object) -> str:
    if not isinstance(value, str):
        raise UsageError(f"The {what} must be text, not {type(value).__name__}.")
    return value


def result_text(value: object) -> str:
    if callable(value) or isinstance(value, BaseException):
        raise UsageError(
            f"A result is text or a JSON value, not {value!r}. Code that is to run, or to raise, "
            "goes to with_tool_override(name, function)."
        )
    return as_text(plain(value))
