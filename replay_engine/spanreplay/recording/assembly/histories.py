"""Each call's messages, and each tool's result: the text that the model saw, where a request holds it."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from spanreplay.messages import Message, Text, ToolCall, ToolResult
from spanreplay.messages.jsontext import parse_or_text
from spanreplay.messages.shapes import gemini
from spanreplay.recording.assembly import pairing
from spanreplay.recording.assembly.drafts import LONGEST_REBUILT, ModelDraft, PendingGap, ToolDraft
from spanreplay.recording.assembly.routes import is_gemini
from spanreplay.recording.parsing.damage import damage_in_text


def settle(calls: Sequence[ModelDraft]) -> None:
    """Set each call's messages and tool results. The calls must be in order, since each is read against the last."""
    for call in calls:
        if call.previous is None:
            _take_as_recorded(call)
        asked = call.asks
        for use, named in zip(
            call.uses, pairing.with_ids(asked, f"call_{call.order:g}".replace(".", "_")), strict=True
        ):
            use.call = named
        reading = [(later, _read_against(call, asked, later)) for later in call.followers]
        if call.seen.reply:
            call.seen.reply = pairing.with_calls(call.seen.reply, [use.call for use in call.uses])
        for use in call.uses:
            if use.result is None:
                _result_from_span(use, call)
        for later, messages in reading:
            if messages is None:
                _continue(call, later)
            else:
                later.messages = messages


def _take_as_recorded(call: ModelDraft) -> None:
    call.messages, doubtful = pairing.identified(call.seen.messages or ())
    if call.seen.previous_response or (call.messages and call.messages[0].role == "tool"):
        call.gaps.append(PendingGap("server_history"))
    if not call.seen.holds("messages"):
        _note_missing_messages(call)
    elif doubtful:
        call.gaps.append(PendingGap("tool_pairing"))


def _note_missing_messages(call: ModelDraft) -> None:
    call.lacks.append("messages")
    kind = "failed_request" if call.failed and call.previous else "input_messages"
    call.gaps.append(PendingGap(kind, call.seen.losses.get("messages", "absent")))


def _read_against(call: ModelDraft, asked: Sequence[ToolCall], later: ModelDraft) -> tuple[Message, ...] | None:
    """Take the call's results from a later request, and give that request's messages if the trace holds them whole."""
    recorded = later.seen.messages or ()
    if later.seen.losses.get("messages") == "content_off" or not recorded:
        return None
    at = pairing.where_reply_begins(call, recorded)
    if at is None:
        return pairing.identified(recorded)[0] if later.seen.holds("messages") else None

    since = _take_results(call, asked, recorded[at:], later)
    extendable = "messages" not in call.lacks and len(call.messages) < LONGEST_REBUILT
    if not later.seen.holds("messages"):
        # A span that passed a limit may still hold all that is new in its request.
        all_seen = bool(call.uses) and all(use.result_seen for use in call.uses)
        return call.messages + since if extendable and all_seen and later.seen.losses["messages"] == "dropped" else None
    if at == 0 and not any(message.role == "user" for message in recorded):  # only the new turns were sent or logged
        return call.messages + since if extendable else None
    if recorded[:at] == call.seen.messages and "messages" not in call.lacks:
        return call.messages + since
    return pairing.identified(recorded[:at])[0] + since


def _take_results(
    call: ModelDraft, asked: Sequence[ToolCall], since: Sequence[Message], later: ModelDraft
) -> tuple[Message, ...]:
    """Give the uses their results from the messages since the call's request, and return those with the same ids."""
    results = [result for message in since for result in message.tool_results]
    if not results:
        _take_results_as_text(call, since)
        return pairing.identified(since, len(call.messages))[0]
    since = _restored(call.seen.reply, since, later) if call.seen.reply and asked else since
    repeated = [tool for message in since for tool in message.tool_calls]
    places = pairing.pair_calls(asked, repeated)
    uses = [call.uses[places[place]] if place in places else None for place in range(len(repeated))]
    returned = [use.node.seen.result if use and use.node and not use.span_guessed else None for use in uses]
    paired = pairing.pair_results(repeated, results, returned)
    if paired.doubtful:
        later.gaps.append(PendingGap("tool_pairing"))
    if call.seen.holds("reply") and later.seen.holds("messages") and _contradicts(uses, repeated, len(results)):
        call.gaps.append(PendingGap("inconsistent_calls"))

    named = pairing.with_ids(repeated, f"call_turn{len(call.messages)}")
    named = [_as_asked(tool, use.call, later) if use else tool for tool, use in zip(named, uses, strict=True)]
    for place, result in enumerate(results):
        if (owner := paired.places.get(place)) is None:
            results[place] = replace(result, call_id=result.call_id or f"call_turn{len(call.messages)}_result{place}")
            continue
        results[place] = result = replace(result, call_id=named[owner].id, name=named[owner].name)
        if use := uses[owner]:
            results[place] = _accept(use, result, later)
    return _rewritten(since, named, results)


def _as_asked(repeated: ToolCall, asked: ToolCall, later: ModelDraft) -> ToolCall:
    """Give a call that a request repeats the id that it was asked with, and its arguments if it has lost them."""
    is_lost = repeated.arguments in ("", "{}") and asked.arguments not in ("", "{}") and not later.seen.verbatim
    return replace(repeated, id=asked.id, arguments=asked.arguments if is_lost else repeated.arguments)


def _restored(reply: Message, since: Sequence[Message], later: ModelDraft) -> Sequence[Message]:
    """Put back what the instrumentation left out of the repeated reply: results cannot be sent without their calls."""
    turn = since[0]
    if not any(message.tool_calls for message in since):
        return [reply, *(since[1:] if turn.role == "assistant" else since)]
    if later.seen.omits_words and turn.tool_calls and reply.text and not turn.text:
        return [replace(turn, parts=(Text(reply.text), *turn.parts)), *since[1:]]
    return since


def _contradicts(uses: Sequence[ToolDraft | None], repeated: Sequence[ToolCall], result_count: int) -> bool:
    """Whether the request shows calls that the recorded reply does not, or more of their arguments."""
    if result_count > len(repeated):
        return True
    return any(
        use is None or (_is_fragment(use.call.arguments) and use.call.arguments in tool.arguments[1:])
        for use, tool in zip(uses, repeated, strict=True)
    )


def _is_fragment(arguments: str) -> bool:
    return bool(arguments.strip()) and not isinstance(parse_or_text(arguments), dict)


def _accept(use: ToolDraft, result: ToolResult, later: ModelDraft) -> ToolResult:
    if (use.node and use.node.seen.error is not None) or _is_geminis_error(result, later):
        result = replace(result, is_error=True)
    whole = later.seen.holds("messages") or (result.content and not damage_in_text(result.content, later.seen.limit))
    if use.result is None and whole:
        use.result, use.result_seen = result, not later.results_from_spans
        if later.results_from_spans:
            use.gaps.append(PendingGap("result_as_seen", subject=use.call.name))
    return result


def _is_geminis_error(result: ToolResult, later: ModelDraft) -> bool:
    """Gemini's API has no flag for a failed tool. Its result is an object with the one key `error`."""
    return result.content.startswith('{"error"') and gemini.is_error(parse_or_text(result.content)) and is_gemini(later)


def _rewritten(messages: Sequence[Message], calls: list[ToolCall], results: list[ToolResult]) -> tuple[Message, ...]:
    fresh_calls, fresh_results = iter(calls), iter(results)
    rewritten: list[Message] = []
    for message in messages:
        if message.tool_results:
            rewritten += (Message.tool(next(fresh_results)) for _ in message.tool_results)
        else:
            rewritten.append(pairing.with_calls(message, [next(fresh_calls) for _ in message.tool_calls]))
    return tuple(rewritten)


def _take_results_as_text(call: ModelDraft, since: Sequence[Message]) -> None:
    """Take tool results from plain user turns, which is how some frameworks show them to the model."""
    told = [message.text for message in since if message.role == "user"]
    if not call.uses or not told or any(message.tool_calls for message in since):
        return
    call.gaps.append(PendingGap("results_as_text"))
    if len(call.uses) == 1:
        told = ["\n".join(told)]
    for use, text in zip(call.uses, told, strict=False) if len(told) == len(call.uses) else ():
        if use.result is None:
            use.result, use.result_seen = ToolResult(text, use.call.id, use.call.name), True


def _result_from_span(use: ToolDraft, call: ModelDraft) -> None:
    seen = use.node.seen if use.node else None
    text = (seen.result if seen.holds("result") else seen.error) if seen else None
    if text is not None:
        use.result = ToolResult(text, use.call.id, use.call.name, use.error is not None)
    if not call.followers:
        return
    if text is None:
        later = call.followers[0].seen
        cause = later.losses.get("messages") or (seen.losses.get("result") if seen else None) or "absent"
        use.gaps.append(PendingGap("unrecorded_result" if cause == "absent" else "tool_result", cause, use.call.name))
    else:
        use.gaps.append(PendingGap("tool_pairing" if use.span_guessed else "result_as_seen", subject=use.call.name))


def _continue(call: ModelDraft, later: ModelDraft) -> None:
    """Rebuild a request that the trace lacks as a plain tool loop would have sent it."""
    _note_missing_messages(later)
    if call.messages and call.seen.reply and len(call.messages) < LONGEST_REBUILT:
        results = (use.result or ToolResult("", use.call.id, use.call.name) for use in call.uses)
        later.messages = (*call.messages, call.seen.reply, *map(Message.tool, results))
