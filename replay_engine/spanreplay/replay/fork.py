"""A fork: a recording, a step and what is to change there. Every method returns a new one."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Unpack

from msgspec import structs

from spanreplay.agent import Tool
from spanreplay.agent.blocking import run_blocking
from spanreplay.agent.settings import checked_parameters
from spanreplay.agent.signatures import plain
from spanreplay.agent.tools import ToolLike, by_name
from spanreplay.errors import UsageError
from spanreplay.messages import Message, ToolCall
from spanreplay.messages.jsontext import as_text, parse_or_text
from spanreplay.recording import Mode, ModelStep, Recording, ToolStep
from spanreplay.recording.changes import Changes, ResultEdit
from spanreplay.recording.report import step_at
from spanreplay.replay.comparison import Comparison, ToolDeclarations, compare
from spanreplay.replay.drivers.rebuilt.driver import REBUILT_AGENT
from spanreplay.replay.engine.runner import Runner
from spanreplay.replay.engine.scheduler import Scheduler
from spanreplay.replay.options import OptionKeywords, Options
from spanreplay.replay.plan import Plan, make_plan
from spanreplay.replay.repeat import Repeated, repeat
from spanreplay.replay.result import RerunResult
from spanreplay.replay.tool_settings import declarations_for
from spanreplay.store import Store

_CALL = '{"name": "lookup", "arguments": {"id": 7}}'


@dataclass(frozen=True)
class Fork:
    recording: Recording = field(repr=False)
    store: Store | None = field(default=None, repr=False)
    at: int | None = None  # None: from the start
    resumed: bool = False
    changes: Changes = field(default_factory=Changes)
    code: Mapping[str, Tool] = field(default_factory=dict)
    override_code: Mapping[str, Tool] = field(default_factory=dict)
    mode: Mode | None = None

    def modify_prompt(self, prompt: str) -> Fork:
        """Replace the system prompt. An empty one removes it."""
        return self._with(prompt=_text("prompt", prompt))

    def append_to_prompt(self, text: str) -> Fork:
        """Add a last paragraph to the system prompt, which otherwise stays as it is."""
        if not _text("addition to the prompt", text).strip():
            raise UsageError("The addition to the prompt is empty, so it would change nothing.")
        return self._with(prompt_additions=(*self.changes.prompt_additions, text))

    def replace_in_prompt(self, old: str, new: str) -> Fork:
        """Replace a text wherever it stands in the system prompt, which otherwise stays as it is."""
        if _text("text to replace", old) in ("", _text("replacement", new)):
            raise UsageError("The text to replace is empty or equals its replacement, so it would change nothing.")
        return self._with(prompt_replacements=(*self.changes.prompt_replacements, (old, new)))

    def modify_input(self, input: str) -> Fork:
        """Replace the last user turn's text. The fork must come before the agent's first model call is past."""
        return self._with(input=_text("input", input))

    def modify_config(self, *, model: str | None = None, provider: str | None = None, **parameters: object) -> Fork:
        """Change the model, its provider, or parameters such as `temperature`. None unsets a parameter."""
        for what, name in (("model", model), ("provider", provider)):
            if name is not None and not _text(what, name).strip():
                raise UsageError(f"The {what}'s name is empty. Give one, or leave it out to keep the recorded {what}.")
        return self._with(
            model=model or self.changes.model,
            provider=provider or self.changes.provider,
            parameters={**self.changes.parameters, **checked_parameters(parameters)},
        )

    def modify_state(
        self,
        step: int | None = None,
        *,
        result: object = None,
        error: str | None = None,
        text: str | None = None,
        tool_calls: Sequence[Mapping[str, Any]] | None = None,
    ) -> Fork:
        """Edit a recorded step, by default the one forked at.

        A tool step takes a `result` or an `error`. A model step takes `text`, `tool_calls` (each with `name` and
        `arguments`), or both; the one not given stays as recorded.
        """
        if (index := self.at if step is None else step) is None:
            raise UsageError("Say which step to edit: modify_state(step, ...).")
        recorded, for_a_model = step_at(self.recording, index), text is not None or tool_calls is not None
        if isinstance(recorded, ToolStep) and not for_a_model and (result is None) != (error is None):
            edit = ResultEdit(_result(result)) if error is None else ResultEdit(_text("error", error), failed=True)
            return self._with(results={**self.changes.results, index: edit})
        if isinstance(recorded, ModelStep) and for_a_model and result is None and error is None:
            return self._with(replies={**self.changes.replies, index: _edited_reply(recorded, text, tool_calls)})
        raise UsageError(
            f"Step {index} is of kind {recorded.kind}. A tool step takes a result or an error, "
            "and an llm step takes text or tool_calls."
        )

    def modify_step_text(self, step: int, text: str) -> Fork:
        """Edit a step with one piece of text, as a command line or a form gives it.

        It is a tool's result or a model's whole reply. A reply with calls is JSON, with `tool_calls` and `text`.
        """
        if not isinstance(step_at(self.recording, step), ModelStep):
            return self.modify_state(step, result=text)
        reply: Any = parse_or_text(text)
        if isinstance(reply, dict) and isinstance(reply.get("tool_calls"), list):
            return self.modify_state(step, text=as_text(reply.get("text") or ""), tool_calls=reply["tool_calls"])
        if reply is text and text.lstrip().startswith("{") and "tool_calls" in text:
            raise UsageError(
                f'The reply for step {step} names tool_calls but is not valid JSON. Write {{"tool_calls": [{_CALL}]}}.'
            )
        return self.modify_state(step, text=text, tool_calls=[])

    def with_tools(self, *tools: ToolLike | Iterable[ToolLike]) -> Fork:
        """Supply code and definitions. This runs nothing: see `live_tools`, `allow_tools` and `on_miss` of `rerun`."""
        flat = (
            tool
            for item in tools
            for tool in (item if isinstance(item, Iterable) and not isinstance(item, str) else [item])
        )
        return replace(self, code={**self.code, **by_name(flat)})

    def without_tools(self, *names: str) -> Fork:
        """Stop offering these tools to the model."""
        return self._with(dropped_tools=self.changes.dropped_tools | {_text("tool's name", name) for name in names})

    def with_tool_override(self, name: str, code: ToolLike) -> Fork:
        """Run this code for every call of the tool from the fork on, whatever its replay class."""
        tool = code if isinstance(code, Tool) else Tool.from_function(code, name=name)
        stubs = {other: text for other, text in self.changes.stubs.items() if other != name}
        fork = self._with(stubs=stubs, overrides=self.changes.overrides | {_text("tool's name", name)})
        return replace(fork, override_code={**self.override_code, name: tool})

    def with_tool_stub(self, name: str, result: object) -> Fork:
        """Answer every call of the tool from the fork on with this text, or this value as JSON."""
        stubs = {**self.changes.stubs, _text("tool's name", name): _result(result)}
        return self._with(stubs=stubs, overrides=self.changes.overrides - {name})

    def with_determinism(self, mode: Mode = "deterministic") -> Fork:
        """Set the mode: `recorded`, `live` or `deterministic`."""
        return replace(self, mode=mode)

    def _with(self, **changes: Any) -> Fork:
        return replace(self, changes=structs.replace(self.changes, **changes))

    def plan(self, *, own_code: bool = False, ask_anew: bool = False, **options: Unpack[OptionKeywords]) -> Plan:
        """Check the rerun that these options give, without carrying it out."""
        options["mode"] = options.get("mode") or self.mode
        given = Options(**options)
        declared = self._stored_declarations() | ToolDeclarations.of(given.read_only, given.ignore)
        return make_plan(
            self.recording,
            self.changes,
            dataclasses.replace(given, read_only=declared.read_only, ignore=declared.ignore),
            at=self.at,
            resume=self.resumed,
            code=self.code,
            override_code=self.override_code,
            own_code=own_code,
            ask_anew=ask_anew,
        )

    def _stored_declarations(self) -> ToolDeclarations:
        return declarations_for(self.recording, self.store.tool_settings() if self.store else ())

    def runner(self, scheduler: Scheduler, *, ask_anew: bool = False, **options: Unpack[OptionKeywords]) -> Runner:
        """Check the rerun for a scheduler's driver and budget, and return what runs it."""
        plan = self.plan(own_code=scheduler.driver.own_code, ask_anew=ask_anew, **options)
        return scheduler.runner(plan, self.store)

    def rerun(self, **options: Unpack[OptionKeywords]) -> RerunResult:
        """Run the agent loop, store the run as a child of the original, and compare the two."""
        return run_blocking(self.arerun(**options))

    async def arerun(self, **options: Unpack[OptionKeywords]) -> RerunResult:
        return await self.runner(Scheduler.from_options(REBUILT_AGENT, options), **options).run()

    def repeat(
        self, times: int, *, done: Callable[[RerunResult], None] | None = None, **options: Unpack[OptionKeywords]
    ) -> Repeated:
        """Rerun this many times, beside as many reruns from the same step without the change."""
        return run_blocking(self.arepeat(times, done=done, **options))

    async def arepeat(
        self, times: int, *, done: Callable[[RerunResult], None] | None = None, **options: Unpack[OptionKeywords]
    ) -> Repeated:
        options["mode"] = options.get("mode") or self.mode or "live"
        return await repeat(
            Scheduler.from_options(REBUILT_AGENT, options), self.plan(**options), self.store, times, done
        )

    def compare(self, rerun: RerunResult | Recording, *, ignore: Iterable[str] | None = None) -> Comparison:
        """Compare a rerun with the original. By default it ignores what the rerun ignored."""
        if isinstance(rerun, RerunResult) and ignore is None and rerun.comparison.original is self.recording:
            return rerun.comparison
        other = rerun.recording if isinstance(rerun, RerunResult) else rerun
        if not isinstance(other, Recording):
            raise UsageError(f"compare takes a rerun's result or Replay.load(id).recording, not {rerun!r}.")
        earlier = rerun.comparison if isinstance(rerun, RerunResult) else None
        declared = self._stored_declarations() | ToolDeclarations.of(
            earlier.declarations.read_only if earlier else (), ignore or ()
        )
        by = earlier.by if earlier else "steps"
        return compare(self.recording, other, ignore=declared.ignore, read_only=declared.read_only, by=by)


def _text(what: str, value: object) -> str:
    if not isinstance(value, str):
        raise UsageError(f"The {what} must be text, not {type(value).__name__}.")
    return value


def _result(value: object) -> str:
    if callable(value) or isinstance(value, BaseException):
        raise UsageError(
            f"A result is text or a JSON value, not {value!r}. Code that is to run, or to raise, "
            "goes to with_tool_override(name, function)."
        )
    return as_text(plain(value))


def _is_call(call: object) -> bool:
    return isinstance(call, Mapping) and {"name"} <= call.keys() <= {"name", "arguments", "id"}


def _edited_reply(step: ModelStep, text: str | None, calls: Sequence[Mapping[str, Any]] | None) -> Message:
    recorded = step.response.message if step.response else Message("assistant")
    if calls is not None and not all(map(_is_call, calls)):
        raise UsageError(f"Each of tool_calls is a mapping such as {_CALL}.")
    edited = (
        ToolCall(str(call["name"]), as_text(call.get("arguments", {})), f"call_edited_{step.index}_{place}")
        for place, call in enumerate(calls or ())
    )
    return Message.assistant(
        recorded.text if text is None else _text("reply", text), *(recorded.tool_calls if calls is None else edited)
    )
