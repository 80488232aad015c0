"""A fork: a recording, a step and what is to change there. Every method returns a new one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Unpack

from spanreplay.agent import Tool
from spanreplay.agent.blocking import run_blocking
from spanreplay.agent.settings import checked_parameters
from spanreplay.agent.signatures import plain
from spanreplay.agent.tools import ToolLike, by_name
from spanreplay.errors import UsageError
from spanreplay.messages import Message, ToolCall
from spanreplay.messages.jsontext import as_text, parse_or_text
from spanreplay.recording import Mode, ModelStep, Recording, ToolStep
from spanreplay.recording.report import step_at
from spanreplay.replay.changes import Changes, ResultEdit
from spanreplay.replay.comparison import Comparison, compare
from spanreplay.replay.engine.budget import Budget
from spanreplay.replay.engine.runner import Runner
from spanreplay.replay.options import OptionKeywords, Options
from spanreplay.replay.plan import Plan, make_plan
from spanreplay.replay.repeat import Repeated, control_of, repeat, require_repeatable
from spanreplay.replay.result import RerunResult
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
    mode: Mode | None = None

    def modify_prompt(self, prompt: str) -> Fork:
        """Replace the system prompt. An empty one removes it."""
        return self._with(prompt=_text("prompt", prompt))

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
        edit: ResultEdit | Message
        if isinstance(recorded, ToolStep) and not for_a_model and (result is None) != (error is None):
            edit = ResultEdit(_result(result)) if error is None else ResultEdit(_text("error", error), failed=True)
        elif isinstance(recorded, ModelStep) and for_a_model and result is None and error is None:
            edit = _edited_reply(recorded, text, tool_calls)
        else:
            raise UsageError(
                f"Step {index} is of kind {recorded.kind}. A tool step takes a result or an error, "
                "and an llm step takes text or tool_calls."
            )
        return self._with(edits={**self.changes.edits, index: edit})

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
        return self._with(overrides={**self.changes.overrides, name: tool})

    def with_tool_stub(self, name: str, result: object) -> Fork:
        """Answer every call of the tool from the fork on with this text, or this value as JSON."""
        return self._with(overrides={**self.changes.overrides, name: _result(result)})

    def with_determinism(self, mode: Mode = "deterministic") -> Fork:
        """Set the mode: `recorded`, `live` or `deterministic`."""
        return replace(self, mode=mode)

    def _with(self, **changes: Any) -> Fork:
        return replace(self, changes=replace(self.changes, **changes))

    def plan(self, **options: Unpack[OptionKeywords]) -> Plan:
        """The rerun that these options give, checked but not carried out."""
        options["mode"] = options.get("mode") or self.mode
        return make_plan(self.recording, self.at, self.resumed, self.changes, self.code, Options(**options))

    def rerun(self, **options: Unpack[OptionKeywords]) -> RerunResult:
        """Run the agent loop, store the run as a child of the original, and compare the two."""
        return run_blocking(self.arerun(**options))

    async def arerun(self, **options: Unpack[OptionKeywords]) -> RerunResult:
        plan = self.plan(**options)
        return await Runner(plan, self.store, _budget(plan)).run()

    def repeat(
        self, times: int, *, done: Callable[[RerunResult], None] | None = None, **options: Unpack[OptionKeywords]
    ) -> Repeated:
        """Rerun this many times, beside as many reruns from the same step without the change."""
        return run_blocking(self.arepeat(times, done=done, **options))

    async def arepeat(
        self, times: int, *, done: Callable[[RerunResult], None] | None = None, **options: Unpack[OptionKeywords]
    ) -> Repeated:
        options["mode"] = options.get("mode") or self.mode or "live"
        options["say"] = cache(options.get("say", Options().say))  # both groups would say where they send
        plan = self.plan(**options)
        require_repeatable(plan, times)
        budget, unchanged = _budget(plan), control_of(plan)
        control = Runner(unchanged, self.store, budget) if unchanged else None
        return await repeat(Runner(plan, self.store, budget), control, times, done or (lambda _: None))

    def compare(self, rerun: RerunResult | Recording, *, ignore: Iterable[str] | None = None) -> Comparison:
        """How a rerun's decisions differ from the original's. By default it ignores what the rerun ignored."""
        if isinstance(rerun, RerunResult) and ignore is None and rerun.comparison.original is self.recording:
            return rerun.comparison
        other = rerun.recording if isinstance(rerun, RerunResult) else rerun
        if not isinstance(other, Recording):
            raise UsageError(f"compare takes a rerun's result or Replay.load(id).recording, not {rerun!r}.")
        return compare(self.recording, other, ignore=ignore or ())


def _budget(plan: Plan) -> Budget | None:
    return None if plan.options.max_cost is None else Budget(plan.options.max_cost)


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
