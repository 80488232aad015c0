"""The tool results that come back in the user's requests."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from spanreplay.agent.tools import answered_call
from spanreplay.messages import Message, Request, ToolResult
from spanreplay.messages.jsontext import parse_or_text, same_text
from spanreplay.recording.tree import Node
from spanreplay.replay.drivers.gateway.invocations import Use, is_invalid, wrapped_again
from spanreplay.replay.engine.builder import Played
from spanreplay.replay.engine.findings import Findings
from spanreplay.replay.engine.tool_rules import Serve
from spanreplay.replay.plan import Plan

# These show the model {"error": TEXT} for a failed tool, and trace only TEXT.
_WRAP_ERRORS = ("pydantic-ai/", "ai-sdk/")


def results_in(request: Request) -> dict[str | None, ToolResult]:
    return {result.call_id: result for message in request.messages for result in message.tool_results}


class Results:
    def __init__(self, plan: Plan, played: Played, findings: Findings) -> None:
        self._plan, self._played, self._findings = plan, played, findings
        self.client = ""  # the User-Agent of the latest request
        # Each by a call's id and the text that came back for it.
        self._respelled: dict[tuple[str | None, str], str] = {}  # the guard's doing, so no model should see it
        self._excused: dict[tuple[str | None, str], str] = {}  # not what the comparison of requests is about
        self._outdating: set[tuple[str | None, str]] = set()  # recorded replies do not answer these

    def take(self, uses: Iterable[Use], request: Request, parent: Node | None) -> None:
        """Note what the request shows the model for these calls, where it has a result for them."""
        results = results_in(request)
        for use in uses:
            if use.seen is None and use.call.id in results:
                self.take_one(use, results[use.call.id], parent)

    def take_one(self, use: Use, result: ToolResult, parent: Node | None) -> None:
        use.seen, use.running = result.content, False
        use.node = use.node or self._played.add(answered_call(use.call, None), parent)
        if use.kind == "guarded" and not use.reported:
            if not is_invalid(use.call, use.definition):
                self.unreported(use)
            use.reported = True
            self._findings.note(f"A call of {use.call.name} had invalid arguments, and never reached its guard.")
        step = replace(use.step, result=result.content, result_media=result.media, result_seen=True)
        if use.kind != "guarded":
            step = replace(step, source="live" if use.kind == "allowed" or not use.recorded else "recorded")
        if (recorded := use.recorded) and recorded.result is not None:
            key = (result.call_id, result.content)
            if self._is_as_recorded(use, result, recorded.result):
                self._excused[key] = recorded.result
                step = replace(step, result=recorded.result, error=recorded.error, error_type=recorded.error_type)
            elif step.source != "recorded":
                self._excused[key] = recorded.result
                self._outdating.add(key)
        elif result.is_error and step.error is None:
            step = replace(step, error=result.content)
        self._played.update(use.node, step)

    def unreported(self, use: Use) -> None:
        name = use.call.name
        self._findings.fail(
            f"Your code went on from the call of {name} without a report from its guard, so unguarded code may have "
            f"run. The function that the framework calls for {name} must be the one marked @replayable."
        )

    def _is_as_recorded(self, use: Use, result: ToolResult, recorded: str) -> bool:
        assert use.recorded is not None
        if self._plan.ignore.same(use.call.name, recorded, result.content):
            return True
        if not isinstance(use.answer, Serve) or use.served is None:
            return use.kind == "handoff" and not use.recorded.result_seen
        if not use.recorded.result_seen:
            return True  # the trace has the tool's own value, and not how the framework showed it
        wraps_errors = use.recorded.error is not None and any(name in self.client for name in _WRAP_ERRORS)
        if wraps_errors and parse_or_text(result.content) == {"error": recorded}:
            self._findings.note(
                f"The trace holds the error of {use.call.name} without the JSON that this framework puts around it, "
                "so only its text was compared."
            )
            return True
        holds_only_that = same_text(use.recorded.raw_result or recorded, recorded)
        if holds_only_that and wrapped_again(use.served, result.content, recorded):
            self._respelled[result.call_id, result.content] = recorded
            self._findings.note(
                f"The trace holds what {use.call.name} gave only inside your code's own words. "
                "Your code added the same words again, which was taken as unchanged."
            )
            return True
        return False

    def respelled(self, request: Request) -> Request:
        return _with_results(request, self._respelled)

    def comparable(self, request: Request) -> Request:
        return _with_results(request, self._excused)

    def outdates(self, request: Request) -> bool:
        """Whether it holds a result that a stub, an edit or a tool's code made other than the recorded one."""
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
