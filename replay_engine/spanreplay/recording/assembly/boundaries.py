"""Group model calls into agent runs: by their messages, or by the span tree where the messages do not tell."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence

from spanreplay.messages import Message
from spanreplay.recording.assembly.drafts import ModelDraft, RunDraft
from spanreplay.recording.assembly.fingerprints import is_handoff, outline
from spanreplay.recording.assembly.span_tree import SpanNode

_CANDIDATES = 16  # how many conversations that look alike may be under way at once


def find_runs(calls: Sequence[ModelDraft]) -> list[RunDraft]:
    """The runs, in the order they started."""
    finder = _RunFinder()
    for call in calls:
        finder.add(call)
    by_agent: defaultdict[SpanNode | None, list[RunDraft]] = defaultdict(list)
    for run in finder.runs:
        by_agent[run.node.agent].append(run)
    for agent, runs in by_agent.items():
        _share_out(agent, runs)
    return finder.runs


def _share_out(agent: SpanNode | None, runs: list[RunDraft]) -> None:
    """Assign an agent span to the runs beneath it, except to helper calls."""
    own = [run for run in runs if run.uses_tools] or [run for run in runs if not run.node.in_guardrail] or runs
    prompts = {run.calls[0].seen.system for run in own}
    own = [run for run in runs if run.uses_tools or run.calls[0].seen.system in prompts]
    for run in own:
        run.agent, run.shares_agent = agent, len(own) > 1


class _RunFinder:
    def __init__(self) -> None:
        self.runs: list[RunDraft] = []
        self._run_of: dict[ModelDraft, RunDraft] = {}
        self._by_call_id: dict[str, ModelDraft] = {}
        self._by_request: defaultdict[Hashable, deque[ModelDraft]] = defaultdict(lambda: deque(maxlen=_CANDIDATES))
        self._by_place: defaultdict[Hashable, deque[ModelDraft]] = defaultdict(lambda: deque(maxlen=_CANDIDATES))

    def add(self, call: ModelDraft) -> None:
        last = next((last for last in self._candidates(call) if not _starts_afresh(call, last)), None)
        if last and _starts_over(call, last, self._run_of[last]):
            self._run_of[last].given_up, last = True, None
        run = self._run_of[last] if last else None
        if last:
            call.previous = last.previous if last.failed else last
        if call.previous:
            call.previous.followers.append(call)
        if run is None or (last and _changes_hands(call, last)):
            sender, run = run, RunDraft(call.node)
            if sender:
                run.handoff_from, sender.handoff_to = sender, run
            self.runs.append(run)
        run.calls.append(call)
        self._run_of[call] = run
        self._by_call_id.update((asked.id, call) for asked in call.asks if asked.id)
        if call.seen.messages:
            self._by_request[_request_key(call.seen.messages)].append(call)
        if _is_open(call):
            self._by_place[call.node.tool, call.node.agent].append(call)

    def _is_last(self, call: ModelDraft) -> bool:
        run = self._run_of[call]
        return run.calls[-1] is call and run.handoff_to is None and not run.given_up

    def _candidates(self, call: ModelDraft) -> Iterator[ModelDraft]:
        """The last calls of the runs that this one may go on from, likeliest first."""
        messages = call.seen.messages or ()
        by_id = self._answered_by_id(messages)
        if by_id and _opening(by_id.seen.messages) == _opening(messages):
            yield by_id
        if messages and call.seen.holds("messages"):
            yield from self._extended_by(call, messages)
        if by_id:
            yield by_id
        for last in reversed(self._by_place.get((call.node.tool, call.node.agent), ())):
            if self._is_last(last) and _follows_in_place(call, last):
                yield last

    def _answered_by_id(self, messages: Sequence[Message]) -> ModelDraft | None:
        answered = False
        for message in reversed(messages):
            answered = answered or message.role == "tool"
            ids = [result.call_id for result in message.tool_results] + [asked.id for asked in message.tool_calls]
            for call_id in ids if answered else ():
                if asker := self._by_call_id.get(call_id or ""):
                    run = self._run_of[asker]
                    last = run.calls[-1]
                    goes_on = last is asker or (last.failed and last.previous is asker)
                    return last if goes_on and run.handoff_to is None else None
        return None

    def _extended_by(self, call: ModelDraft, messages: tuple[Message, ...]) -> Iterator[ModelDraft]:
        for last in self._with_request(messages, call):
            if last.failed and last.seen.system == call.seen.system:
                yield last
        turn = next((at for at in reversed(range(len(messages))) if messages[at].role == "assistant"), 0)
        before_results = next((at + 1 for at in reversed(range(len(messages))) if messages[at].role != "tool"), 0)
        has_results = before_results < len(messages)
        for end in (turn, before_results if has_results else 0):
            for last in self._with_request(messages[:end], call) if end else ():
                if not last.failed and (has_results or _is_asked_again(last, call)):
                    yield last

    def _with_request(self, messages: Sequence[Message], call: ModelDraft) -> list[ModelDraft]:
        found = (last for last in reversed(self._by_request.get(_request_key(messages), ())) if self._is_last(last))
        return sorted(
            found, key=lambda last: (last.node.tool is not call.node.tool, last.node.agent is not call.node.agent)
        )


def _request_key(messages: Sequence[Message]) -> Hashable:
    return len(messages), outline(messages[0]), outline(messages[-1])


def _opening(messages: Sequence[Message] | None) -> str | None:
    return messages[0].text if messages else None


def _is_open(call: ModelDraft) -> bool:
    return bool(call.asks) or not call.seen.holds("reply")


def _is_asked_again(last: ModelDraft, call: ModelDraft) -> bool:
    """Whether a user turn after a reply is the framework's own, such as a program's output or a request to retry."""
    same_invocation = call.node.agent is not None and call.node.agent is last.node.agent
    return (_is_open(last) or same_invocation) and last.seen.system == call.seen.system


def _tool_names(call: ModelDraft) -> set[str]:
    return {tool.name for tool in call.seen.tools or ()}


def _follows_in_place(call: ModelDraft, last: ModelDraft) -> bool:
    """Whether a call continues another under the same spans, although its messages are missing or rewritten."""
    same_prompt = call.seen.system == last.seen.system
    if not (call.seen.holds("messages") and last.seen.holds("messages")):
        known = call.seen.holds("system") and last.seen.holds("system")
        return last.start_ns + last.end_ns <= 2 * call.start_ns and (same_prompt or not known)
    if call.seen.previous_response:
        return call.seen.previous_response == last.seen.response_id
    same_tools = _tool_names(call) == _tool_names(last)
    if call.node.agent:
        return same_tools and (same_prompt or bool(call.seen.tools))
    messages = call.seen.messages or ()
    if messages and messages[0].role == "tool":
        return True
    # The same request with more input tokens held more than was recorded.
    grew = bool(call.seen.usage and last.seen.usage and call.seen.usage.input_tokens > last.seen.usage.input_tokens)
    return (
        same_prompt
        and same_tools
        and (len(messages) > 1 or grew)
        and _opening(messages) == _opening(last.seen.messages)
    )


def _asks_for_handoff(call: ModelDraft) -> bool:
    return any(is_handoff(asked.name) for asked in call.asks)


def _starts_afresh(call: ModelDraft, last: ModelDraft) -> bool:
    """Whether a request that holds the earlier conversation is a new turn or a helper's question about it."""
    messages = call.seen.messages
    if not messages or messages[-1].role != "user" or last.failed or _asks_for_handoff(last):
        return False
    if call.node.agent and last.node.agent and call.node.agent is not last.node.agent:
        return True
    return call.seen.holds("messages") and call.seen.system != last.seen.system and not call.seen.tools


def _starts_over(call: ModelDraft, last: ModelDraft, run: RunDraft) -> bool:
    """Whether, after a failure in mid-run, the framework began the task again instead of repeating the call."""
    opening, messages = run.calls[0].seen.messages, call.seen.messages
    if not (last.failed and last.previous and opening and messages and call.seen.holds("messages")):
        return False
    return _request_key(messages) == _request_key(opening)


def _changes_hands(call: ModelDraft, last: ModelDraft) -> bool:
    if not last.asks:
        return False
    renamed = bool(call.agent_name and last.agent_name) and call.agent_name != last.agent_name
    prompts_known = call.seen.holds("messages") and last.seen.holds("messages")
    reprompted = prompts_known and call.seen.system != last.seen.system
    return (renamed or reprompted) if _asks_for_handoff(last) else (renamed and reprompted)
