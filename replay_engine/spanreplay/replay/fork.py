"""A fork: a recording, a step and what is to change there. Every method returns a new one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Unpack

from spanreplay.errors import UsageError
from spanreplay.messages import Message, ToolCall
from spanreplay.messages.jsontext import as_text, parse_or_text
from spanreplay.recording import ModelStep, Recording, ToolStep
from spanreplay.recording.changes import ResultEdit
from spanreplay.recording.conversation import step_number
from spanreplay.recording.report import step_at
from spanreplay.replay.comparison import Comparison, ToolDeclarations, compare
from spanreplay.replay.engine.runner import Runner
from spanreplay.replay.engine.scheduler import Scheduler
from spanreplay.replay.fork_base import ForkBase, checked_text, result_text
from spanreplay.replay.options import OptionKeywords
from spanreplay.replay.plan import Plan, make_plan
from spanreplay.replay.repeat import control_of, require_repeatable
from spanreplay.replay.result import RerunResult
from spanreplay.replay.tool_settings import declarations_for
from spanreplay.store import Store

_CALL = '{"name": "lookup", "arguments": {"id": 7}}'


@dataclass(frozen=True)
class Fork(ForkBase[RerunResult]):
    recording: Recording = field(repr=False)
    store: Store | None = field(default=None, repr=False)
    at: int | None = None  # None: from the start
    resumed: bool = False

    @property
    def subject(self) -> Recording:
        return self.recording

    def modify_input(self, input: str) -> Fork:
        """Replace the last user turn's text. The fork must come before the agent's first model call is past."""
        return self._with(input=checked_text("input", input))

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
            edit = (
                ResultEdit(result_text(result))
                if error is None
                else ResultEdit(checked_text("error", error), failed=True)
            )
            return self._with(results={**self.changes.results, index: edit})
        if isinstance(recorded, ModelStep) and for_a_model and result is None and error is None:
            return self._with(replies={**self.changes.replies, index: _edited_reply(recorded, text, tool_calls)})
        raise UsageError(
            f"Step {index} is of kind {recorded.kind}. A tool step takes a result or an error, "
            "and an llm step takes text or tool_calls."
        )

    def modify_step_text(self, step: int | str, text: str) -> Fork:
        """Edit a step with one piece of text, as a command line or a form gives it.

        It is a tool's result or a model's whole reply. A reply with calls is JSON, with `tool_calls` and `text`.
        """
        step = step_number(step) if isinstance(step, str) else step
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

    def plan(self, *, own_code: bool = False, ask_anew: bool = False, **options: Unpack[OptionKeywords]) -> Plan:
        """Check the rerun that these options give, without carrying it out."""
        return make_plan(
            self.recording,
            self.changes,
            self._options(options),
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
        plan = self.plan(own_code=scheduler.driver.own_code, ask_anew=ask_anew, **options)
        return scheduler.runner(plan, self.store)

    def repeat_runners(
        self, scheduler: Scheduler, times: int, *, control: bool = True, **options: Unpack[OptionKeywords]
    ) -> list[Runner]:
        options["mode"] = options.get("mode") or self.mode or "live"
        plan = self.plan(own_code=scheduler.driver.own_code, ask_anew=True, **options)
        require_repeatable(plan, times)
        return [scheduler.runner(each, self.store) for each in (plan, control_of(plan) if control else None) if each]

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
        recorded.text if text is None else checked_text("reply", text),
        *(recorded.tool_calls if calls is None else edited),
    )
