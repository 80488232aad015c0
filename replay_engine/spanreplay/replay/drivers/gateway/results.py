"""The tool results that the user's program shows a model, as they come back in its requests."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from spanreplay.agent.tools import answered_call
from spanreplay.messages import Message, Request, ToolResult
from spanreplay.messages.jsontext import parse_or_text, same_text
from spanreplay.recording.tree import Node
from spanreplay.replay.drivers.gateway.invocations import ToolInvocation, is_invalid, wrapped_again
from spanreplay.replay.drivers.gateway.moved_files import with_files_in_results
from spanreplay.replay.engine.runner import Rerun
from spanreplay.replay.engine.tool_rules import ServeResult, SubstituteResult

# These show the model {"error": TEXT} for a failed tool, and trace only TEXT.
_WRAP_ERRORS = ("pydantic-ai/", "ai-sdk/")


def results_in(request: Request) -> dict[str | None, ToolResult]:
    messages = with_files_in_results(request).messages
    return {result.call_id: result for message in messages for result in message.tool_results}


class ShownResults:
    def __init__(self, rerun: Rerun, earlier: ShownResults | None = None) -> None:
        """`earlier` is the turn before, whose results the history of this one holds."""
        self._plan = rerun.plan
        self._builder = rerun.builder
        self._findings = rerun.findings
        self.client = ""  # the User-Agent of the latest request
        # Each by a call's id and the text that came back for it.
        self._respelled: dict[tuple[str | None, str], str] = {}  # the guard's doing, so no model should see it
        self._excused: dict[tuple[str | None, str], str] = {}  # not what the comparison of requests is about
        self._outdating: set[tuple[str | None, str]] = set()  # recorded replies do not answer these
        if earlier:
            self._respelled |= earlier._respelled
            self._excused |= earlier._excused
            self._outdating |= earlier._outdating

    def take(self, invocations: Iterable[ToolInvocation], request: Request, parent: Node | None) -> None:
        """Note what the request shows the model for these calls, where it has a result for them."""
        results = results_in(request)
        for invocation in invocations:
            if invocation.seen is None and invocation.call.id in results:
                self.take_one(invocation, results[invocation.call.id], parent)

    def take_one(self, invocation: ToolInvocation, result: ToolResult, parent: Node | None) -> None:
        invocation.seen, invocation.running = result.content, False
        invocation.node = invocation.node or self._builder.add(answered_call(invocation.call, None), parent)
        if invocation.kind == "guarded" and not invocation.reported:
            if not is_invalid(invocation.call, invocation.definition):
                self.unreported(invocation)
            invocation.reported = True
            self._findings.note("invalid_arguments", tool=invocation.call.name)
        step = replace(invocation.step, result=result.content, result_media=result.media, result_seen=True)
        if invocation.kind != "guarded":
            ran = invocation.kind == "allowed" or not invocation.recorded
            step = replace(step, source="live" if ran else invocation.served_source)
        if (recorded := invocation.recorded) and recorded.result is not None:
            key = (result.call_id, result.content)
            if self._is_as_recorded(invocation, result, recorded.result):
                self._excused[key] = recorded.result
                step = replace(step, result=recorded.result, error=recorded.error, error_type=recorded.error_type)
            elif step.source != invocation.served_source:
                self._excused[key] = recorded.result
                self._outdating.add(key)
            if invocation.cursor:
                invocation.cursor.add_result(step, invocation.decision.recorded)
        elif isinstance(invocation.decision, SubstituteResult):
            # A substitute is text as a model saw it, so it may hold already what the program puts around a result.
            seen_before = invocation.decision.step.result or ""
            if wrapped_again(invocation.served or "", result.content, seen_before):
                self._respelled[result.call_id, result.content] = seen_before
                step = replace(step, result=seen_before)
            if invocation.cursor:
                invocation.cursor.add_result(step, None)
        elif result.is_error and step.error is None:
            step = replace(step, error=result.content)
        self._builder.update(invocation.node, step)

    def unreported(self, invocation: ToolInvocation) -> None:
        name = invocation.call.name
        self._findings.fail(
            f"Your code went on from the call of {name} without a report from its guard, so unguarded code may have "
            f"run. The function that the framework calls for {name} must be the guarded one."
        )

    def _is_as_recorded(self, invocation: ToolInvocation, result: ToolResult, recorded: str) -> bool:
        assert invocation.recorded is not None
        if self._plan.ignore.same(invocation.call.name, recorded, result.content):
            return True
        if not isinstance(invocation.decision, ServeResult) or invocation.served is None:
            return invocation.kind == "handoff" and not invocation.recorded.result_seen
        if not invocation.recorded.result_seen:
            return True  # the trace has the tool's own value, and not how the framework showed it
        wraps_errors = invocation.recorded.error is not None and any(name in self.client for name in _WRAP_ERRORS)
        if wraps_errors and parse_or_text(result.content) == {"error": recorded}:
            self._findings.note("error_unwrapped", tool=invocation.call.name)
            return True
        holds_only_that = same_text(invocation.recorded.raw_result or recorded, recorded)
        if holds_only_that and wrapped_again(invocation.served, result.content, recorded):
            self._respelled[result.call_id, result.content] = recorded
            self._findings.note("result_wrapped_again", tool=invocation.call.name)
            return True
        return False

    def respelled(self, request: Request) -> Request:
        return _with_results(request, self._respelled)

    def comparable(self, request: Request) -> Request:
        return _with_results(with_files_in_results(request), self._excused)

    def outdates(self, request: Request) -> bool:
        """Whether the request holds a result that a stub, an edit or a tool's code changed, in whichever agent."""
        return any((result.call_id, result.content) in self._outdating for result in results_in(request).values())


def _with_results(request: Request, texts: dict[tuple[str | None, str], str]) -> Request:
    def messages() -> Iterator[Message]:
        for message in request.messages:
            match message.parts:
                case (ToolResult(content=content, call_id=call_id) as result,) if (call_id, content) in texts:
                    yield Message.tool(replace(result, content=texts[call_id, content]))
                case _:
                    yield message

    return replace(request, messages=tuple(messages())) if texts else request
