"""Check that each request holds the one before, that call's reply and its tool results, and nothing from later."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Hashable, Sequence
from itertools import groupby, pairwise

from spanreplay.messages import Message, Text, ToolCall, ToolResult
from spanreplay.recording.assembly.drafts import LONGEST_REBUILT, ModelDraft, PendingGap, RunDraft, ToolDraft
from spanreplay.recording.assembly.fingerprints import gist, outline, signature
from spanreplay.recording.assembly.span_tree import SpanNode
from spanreplay.recording.completeness import covers, says_more

_RECOVERED = PendingGap("request_recovered", subject="messages")
_LONGEST_ALIGNED = 200
_SETTINGS = ("model", "system", "tools", "output_format")


def cut_later_turns(calls: Sequence[ModelDraft]) -> None:
    """Remove turns that were added after the call, as happens when a tracer keeps a reference to the program's list."""
    given_before: set[ToolCall] = set()  # some servers use the same ids in every reply
    _cut_shared_lists(calls)
    before: ModelDraft | None = None
    for call in calls:
        own = {ToolCall(asked.name, asked.arguments, asked.id) for asked in call.asks if asked.id}
        at = _place_of_own_reply(call, not own & given_before) if call.seen.messages else None
        at = at or _place_after_results(call, before)
        given_before |= own
        before = call
        if at and call.seen.messages:
            call.seen.messages = call.seen.messages[:at]
            call.gaps.append(PendingGap("later_turns"))


def _place_after_results(call: ModelDraft, before: ModelDraft | None) -> int | None:
    """Return the place of the call's answer if it follows the results of the call before, with more turns after it."""
    messages, reply = call.seen.messages or (), call.seen.reply
    if before is None or not before.asks or reply is None or call.asks or not reply.text:
        return None
    at = len(before.seen.messages or ()) + 1 + len(before.asks)
    return at if at < len(messages) and messages[at - 1].role == "tool" and messages[at] == reply else None


def _cut_shared_lists(calls: Sequence[ModelDraft]) -> None:
    """Cut neighbouring requests that were recorded as the same list, in which their replies stand in order."""
    for messages, sharing in groupby(calls, lambda call: call.seen.messages):
        group = list(sharing)
        if not messages or len(group) < 2:
            continue
        turns = iter(enumerate(map(outline, messages)))
        replies = (call.seen.reply and outline(call.seen.reply) for call in group)
        places = [next((at for at, turn in turns if turn == reply), 0) for reply in replies]
        if all(places):
            for call, at in zip(group, places, strict=True):
                call.seen.messages = messages[:at]
                call.gaps.append(PendingGap("later_turns"))


def check_lost_calls(runs: Sequence[RunDraft], unasked: Sequence[SpanNode]) -> None:
    """Name a reply that asked for tools, by the trace's own evidence, and was recorded without the calls."""
    calls = sorted((call for run in runs for call in run.calls), key=lambda call: call.order)
    last_in: dict[Hashable, ModelDraft] = {}
    for call in calls:
        before, last_in[call.node.tool, call.node.agent] = last_in.get((call.node.tool, call.node.agent)), call
        if before is None or before.asks or before.failed or not before.seen.holds("reply") or before.seen.verbatim:
            continue
        is_recorded = call.seen.holds("messages") and not call.seen.previous_response
        if is_recorded and _has_same(before, call, ("messages", *_SETTINGS)):
            offered = {tool.name for tool in before.seen.tools or ()}
            first, last = (bisect(unasked, end.order, key=lambda node: float(node.order)) for end in (before, call))
            ran = unasked[first:last]
            if any(node.seen.name in offered for node in ran) or (ran and _grew(before, call)):
                before.gaps.append(PendingGap("calls_left_out"))
            elif _grew(before, call):
                call.gaps.append(PendingGap("grew_unseen"))
    for call in calls:
        if call.seen.finish_reason == "tool_call" and _ends_run_in_prose(call):
            call.gaps.append(PendingGap("calls_left_out"))


def _has_same(one: ModelDraft, other: ModelDraft, facts: Sequence[str]) -> bool:
    return all(getattr(one.seen, fact) == getattr(other.seen, fact) for fact in facts)


def _grew(before: ModelDraft, after: ModelDraft) -> bool:
    one, other = before.seen.usage, after.seen.usage
    return bool(one and other and 0 < one.input_tokens < other.input_tokens)


def _ends_run_in_prose(call: ModelDraft) -> bool:
    """Whether a run's last reply is plain text. JSON may be an output tool's arguments, taken out of their call."""
    reply = call.seen.reply
    if reply is None or call.followers or call.failed or call.seen.verbatim or not call.seen.holds("reply"):
        return False
    return all(isinstance(part, Text) for part in reply.parts) and not reply.text.startswith(("{", "["))


def _place_of_own_reply(call: ModelDraft, ids_are_new: bool) -> int | None:
    messages, reply = call.seen.messages or (), call.seen.reply
    if reply is None:
        return None
    if not call.asks:
        last = messages[-1]
        return len(messages) - 1 if last.role == "assistant" and reply.text and last.text == reply.text else None
    first = call.asks[0]
    for at in reversed(range(len(messages)) if ids_are_new and first.id else ()):
        if messages[at].role == "user":
            break
        for part in messages[at].parts:
            if isinstance(part, ToolCall) and part.id == first.id and signature(part) == signature(first):
                return at
    return None


def fill_from_neighbours(run: RunDraft) -> None:
    """Fill in a turn that one request lacks, or holds without content, from the request before or after it."""
    pairs = [(call.previous, call) for call in run.calls[1:] if call.previous and call.previous.seen.reply]
    pairs = [(before, after) for before, after in pairs if _is_recorded(before) and after.seen.holds("messages")]
    unsettled = [pair for pair in pairs if not _only_adds(*pair)]
    for before, after in reversed(unsettled):
        _fill_earlier(before, after)
    for before, after in unsettled:
        _fill_later(before, after)


def _is_recorded(call: ModelDraft) -> bool:
    """Whether a request's turns are recorded. One whose only turn is empty counts, though it looks like capture off."""
    return call.seen.messages is not None and call.seen.losses.get("messages") in (None, "content_off")


def _only_adds(before: ModelDraft, after: ModelDraft) -> bool:
    earlier, later, reply = before.seen.messages or (), after.seen.messages or (), before.seen.reply
    if reply is None or len(later) <= len(earlier) or later[: len(earlier)] != earlier:
        return False
    repeated = later[len(earlier)]
    if repeated.role == "user":
        return False
    return repeated == reply or not (says_more(repeated, reply) or says_more(reply, repeated))


def _aligned(part: Sequence[Message], full: Sequence[Message]) -> list[int] | None:
    """The place in `full` of each message of `part`, if `part` is `full` with turns or their content left out."""
    places: list[int] = []
    candidates = iter(range(len(full)))
    for message in part:
        place = next((at for at in candidates if covers(full[at], message)), None)
        if place is None:
            return None
        places.append(place)
    return places


def _reply_place(before: ModelDraft, later: Sequence[Message]) -> int | None:
    reply = before.seen.reply
    at = next((at for at in reversed(range(len(later))) if later[at].role == "assistant"), None)
    return at if reply and at is not None and (covers(later[at], reply) or covers(reply, later[at])) else None


def _fill_earlier(before: ModelDraft, after: ModelDraft) -> None:
    earlier, later = before.seen.messages or (), after.seen.messages or ()
    at = _reply_place(before, later)
    if at is None or before.seen.verbatim or before.seen.reply is None or at > _LONGEST_ALIGNED:
        return
    if says_more(later[at], before.seen.reply) and before.seen.holds("reply"):
        before.seen.reply = later[at]
        before.gaps.append(PendingGap("sources_differ", subject="response"))
    prefix = later[:at]
    if _aligned(earlier, prefix) is None:
        return
    if len(prefix) == len(earlier):
        lost = any(map(says_more, prefix, earlier))
    else:  # a framework may put turns in, but then the request before was whole without them
        lost = not _is_well_formed(earlier) or _was_there_before(before, prefix)
    if lost:
        before.seen.messages = prefix
        before.seen.losses.pop("messages", None)
        before.gaps.append(_RECOVERED)


def _was_there_before(call: ModelDraft, prefix: Sequence[Message]) -> bool:
    older = call.previous.seen.messages if call.previous else None
    return (
        bool(older) and prefix[: len(older or ())] == older and (call.seen.messages or ())[: len(older or ())] != older
    )


def _fill_later(before: ModelDraft, after: ModelDraft) -> None:
    earlier, later, reply = before.seen.messages or (), after.seen.messages or (), before.seen.reply
    at = _reply_place(before, later)
    if at is None or after.seen.verbatim or reply is None or len(earlier) > _LONGEST_ALIGNED:
        return
    prefix, repeated = later[:at], later[at]
    if _aligned(prefix, earlier) is not None:
        emptied = len(prefix) == len(earlier) and any(map(says_more, earlier, prefix))
        # Trimming the history is a framework's right. It shrinks the request, and leaves one that an API would take.
        if emptied or (len(prefix) < len(earlier) and not _is_well_formed(later) and not _shrank(before, after)):
            prefix = earlier
    # Many frameworks drop the words beside a reply's calls on purpose, but none drops the calls or their arguments.
    asked, shown = (Message.assistant("", *message.tool_calls) for message in (reply, repeated))
    if shown.parts and says_more(asked, shown):  # with no call left, `histories` puts the reply back
        repeated = reply
    if (*prefix, repeated) != later[: at + 1]:
        after.seen.messages = (*prefix, repeated, *later[at + 1 :])
        after.gaps.append(_RECOVERED)


def _shrank(before: ModelDraft, after: ModelDraft) -> bool:
    one, other = before.seen.usage, after.seen.usage
    return bool(one and other and 0 < other.input_tokens <= one.input_tokens)


def _is_well_formed(messages: Sequence[Message]) -> bool:
    """Whether turns open with the user's, do not end with a reply, have no two replies in a row, and answer calls."""
    roles = [message.role for message in messages]
    calls = sum(len(message.tool_calls) for message in messages)
    meet = ("assistant", "assistant") in pairwise(roles)
    return roles[:1] == ["user"] and roles[-1] != "assistant" and not meet and calls == roles.count("tool")


def check_history(run: RunDraft) -> None:
    """Once results are known: add the calls and results that a request was recorded without, and name empty turns."""
    for call in run.calls:
        before = call.previous
        if before and before.asks and call.seen.holds("messages") and not call.seen.verbatim:
            _add_left_out(before, call)
        new = call.messages[len(before.messages) if before else 0 :]
        # An empty reply may stand in a history, but a request never ends with one.
        hollow = any(not turn.parts and (turn.role != "assistant" or turn is new[-1]) for turn in new)
        if hollow and "messages" not in call.lacks and not call.seen.verbatim:
            call.lacks.append("messages")
            call.gaps.append(PendingGap("empty_turn"))
        elif _answers_too_early(call.messages if new and call.messages[0].role == "tool" else new) and not (
            call.failed or call.seen.verbatim
        ):
            call.gaps.append(PendingGap("out_of_order"))
        elif before and _has_less_text_and_more_tokens(before, call):
            call.gaps.append(PendingGap("grew_unseen"))


def _has_less_text_and_more_tokens(before: ModelDraft, call: ModelDraft) -> bool:
    """Whether the recorded history shrank while input tokens grew, which shows that the tracer trimmed it."""
    if len(call.messages) > len(before.messages) or "messages" in call.lacks or call.seen.verbatim:
        return False
    if call.seen.previous_response or not _grew(before, call) or not _has_same(before, call, _SETTINGS):
        return False
    parts = [[part for message in each.messages for part in message.parts] for each in (before, call)]
    if not all(isinstance(part, Text | ToolCall | ToolResult) for part in parts[1]):
        return False
    earlier, later = (sum(len(str(part).encode(errors="replace")) for part in side) for side in parts)
    return 2 * later < earlier  # prose has about twice as many bytes to a token as dense JSON


def _answers_too_early(messages: Sequence[Message]) -> bool:
    """Whether a result stands before the first call and the last call has none, which no API accepts."""
    marks = [message.role for message in messages if message.tool_calls or message.tool_results]
    return marks[:1] == ["tool"] and marks[-1] == "assistant"


def _add_left_out(before: ModelDraft, call: ModelDraft) -> None:
    uses = [use for use in before.uses if use.asked]
    if all(use.result_seen for use in uses) or call.seen.previous_response or before.seen.reply is None:
        return
    shown = {result.call_id for message in call.messages for result in message.tool_results}
    recorded, earlier = call.seen.messages or (), before.seen.messages or ()
    said = tuple(message for message in recorded if message.role == "user")
    if said != tuple(message for message in earlier if message.role == "user"):
        _name_unseen_results(call, uses, recorded)  # the framework wrote a new prompt, which may hold the results
        return
    if all(use.call.id in shown for use in uses) or len(before.messages) > LONGEST_REBUILT:
        return
    if any(use.result is None for use in uses):
        call.lacks.append("messages")  # the tool step's own gap blocks every mode
        return
    results = (Message.tool(use.result or ToolResult("")) for use in uses)
    call.messages = (*before.messages, before.seen.reply, *results)
    call.lacks.append("messages")
    call.gaps.append(PendingGap("history_rebuilt"))


def _name_unseen_results(call: ModelDraft, uses: Sequence[ToolDraft], recorded: Sequence[Message]) -> None:
    if any(message.role != "user" for message in recorded):
        return
    prompt = gist((call.seen.system or "") + "".join(message.text for message in recorded))
    results = [gist(use.result.content) for use in uses if use.result]
    is_only_a_result = len(recorded) == 1 and gist(recorded[0].text) in results  # just the last turn was recorded
    if is_only_a_result or not any(result[:200] in prompt for result in results):
        call.lacks.append("messages")
        call.gaps.append(PendingGap("history_left_out"))
