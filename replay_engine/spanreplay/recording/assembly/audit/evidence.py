"""Checks against what other spans say: a tool span's result, the agent's output, and the trace's token totals."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from spanreplay.messages import Message, Text, Usage
from spanreplay.messages.jsontext import parse_or_text
from spanreplay.messages.shapes import wire
from spanreplay.recording.assembly.drafts import ModelDraft, PendingGap, RunDraft, ToolDraft
from spanreplay.recording.assembly.fingerprints import gist
from spanreplay.recording.assembly.outcomes import ANSWER_IN_CODE
from spanreplay.recording.assembly.pairing import with_calls
from spanreplay.recording.assembly.span_tree import SpanNode
from spanreplay.recording.completeness import is_abridged
from spanreplay.recording.parsing import printed
from spanreplay.recording.parsing.attributes import json_object

_NO_RESULT = ("", '""', "null", "None", "{}", "[]")
_SENTENCE_ENDS = (".", "!", "?", "。", "}", "]", ")", '"', "`")
_ASKS_FOR_JSON = re.compile(r"json|\barray\b", re.IGNORECASE)
_REASONING_MODEL = re.compile(r"\b(o\d|gpt-([5-9]|oss)|r1|qwq|qwen3|grok)|reason|think", re.IGNORECASE)


def check_arguments(calls: Sequence[ModelDraft]) -> None:
    """Arguments that a reply was recorded without are taken from the tool's span."""
    for call in calls:
        for use in call.uses:
            if use.call.arguments in ("", "{}") and (given := _arguments_on_span(use, call)) and call.seen.reply:
                use.call = replace(use.call, arguments=given)
                call.seen.reply = with_calls(call.seen.reply, [each.call for each in call.uses])
                use.gaps.append(PendingGap("sources_differ", subject=f"arguments of {use.call.name}"))


def _arguments_on_span(use: ToolDraft, call: ModelDraft) -> str | None:
    """Return the span's arguments if the schema shows that the call's were lost. They may otherwise be defaults."""
    if use.node is None or use.span_guessed or call.seen.verbatim or not use.node.seen.holds("arguments"):
        return None
    given = json_object(use.node.seen.arguments)
    schema = next((tool.parameters for tool in call.seen.tools or () if tool.name == use.call.name), None) or {}
    required = wire.one_or_many(schema.get("required"))
    is_lost = bool(required) or (not use.call.arguments and not schema.get("properties"))
    return use.node.seen.arguments if given and is_lost and all(str(name) in given for name in required) else None


def check_results(run: RunDraft) -> None:
    """Replace a result that a request holds empty or abridged with the tool span's, in later requests too."""
    whole: dict[Message, Message] = {}
    for call in run.calls:
        if whole:
            call.messages = tuple(_restored(message, whole) for message in call.messages)
        _pair_by_result(call)
        for use in call.uses:
            if use.result and use.result_seen and (returned := _fuller_result(use, call)):
                shown, use.result = use.result, replace(use.result, content=returned)
                whole[Message.tool(replace(shown, opaque=()))] = Message.tool(use.result)
                use.gaps.append(PendingGap("sources_differ", subject=f"result of {use.call.name}"))
            elif _is_doubtfully_empty(use, call):
                use.gaps.append(PendingGap("empty_result", subject=use.call.name))


def _is_doubtfully_empty(use: ToolDraft, call: ModelDraft) -> bool:
    """Whether a result is empty, and neither a tool span nor a verbatim request confirms that."""
    if use.result is None or use.result.content or use.result.media or use.result.opaque or not use.result_seen:
        return False
    return not (use.node and use.node.seen.holds("result")) and not any(c.seen.verbatim for c in call.followers)


def _restored(message: Message, whole: dict[Message, Message]) -> Message:
    plain = message.role == "tool" and not any(result.opaque for result in message.tool_results)
    return whole.get(message, message) if plain and len(message.parts) == len(message.tool_results) else message


def _fuller_result(use: ToolDraft, call: ModelDraft) -> str | None:
    seen, result = use.node.seen if use.node and not use.span_guessed else None, use.result
    if seen is None or result is None or result.media or result.opaque or not seen.holds("result"):
        return None
    returned = seen.result or ""
    lost = result.content in ("", "[object Object]") and returned not in (*_NO_RESULT, result.content)
    as_sent = any(later.seen.verbatim for later in call.followers)
    return returned if not as_sent and (lost or is_abridged(result.content, returned)) else None


def _pair_by_result(call: ModelDraft) -> None:
    """Pair tool spans that were matched only by order again, by the results that they hold."""
    guessed = [use for use in call.uses if use.span_guessed and use.node and use.result_seen]
    nodes = {(use.call.name, gist(use.node.seen.result or "")): use.node for use in guessed if use.node}
    keys = [(use.call.name, gist(use.result.content if use.result else "")) for use in guessed]
    if len(nodes) == len(guessed) and nodes.keys() == set(keys):
        for use, key in zip(guessed, keys, strict=True):
            use.node, use.span_guessed = nodes[key], False
    else:  # what such a span holds may be another call's
        for use in guessed:
            use.raw_result_known = False


def check_listed_replies(runs: Sequence[RunDraft]) -> None:
    """Take a reply out of a JSON list where another source holds it bare. A model may answer with such a list too."""
    listed = [(run, call, text) for run in runs for call in run.calls if (text := _listed_text(call)) is not None]
    if not listed:
        return
    histories = (message for run in runs for call in run.calls for message in call.seen.messages or ())
    repeated = {message.text for message in histories if message.role == "assistant"}
    for run, call, text in listed:
        reply = call.seen.reply or Message("assistant")
        elsewhere = repeated | {_agents_output(run)} if call is run.calls[-1] else repeated
        if text in elsewhere or call.seen.lists_texts:
            rest = (part for part in reply.parts if not isinstance(part, Text))
            call.seen.reply = replace(reply, parts=(*Message.assistant(text).parts, *rest))
            call.seen.unpacked = True
        elif reply.text not in elsewhere:
            call.gaps.append(PendingGap("reply_in_list"))


def _listed_text(call: ModelDraft) -> str | None:
    """Return the text of a reply that reads `["..."]` or `[{"text": "..."}]`, unless JSON was asked for."""
    seen = call.seen
    if seen.reply is None or not seen.reply.text.startswith("[") or seen.verbatim or seen.output_format:
        return None
    match parse_or_text(seen.reply.text):
        case [str(text)]:
            pass
        case [{"text": str(text), **others}] if not others:
            pass
        case _:
            return None
    asked = (seen.system or "", *(message.text for message in seen.messages or () if message.role == "user"))
    return None if "output_format" in seen.losses or any(map(_ASKS_FOR_JSON.search, asked)) else text


def _agents_output(run: RunDraft) -> str | None:
    span = None if run.shares_agent else run.enclosing_span
    return span.payload.output if span and span.seen.kind != "tool" and span.seen.error is None else None


def check_answer(run: RunDraft) -> None:
    """Compare the last reply, which no request repeats, with its token count and the agent's output."""
    last = run.calls[-1] if run.calls else None
    if last is None or last.asks or last.failed or last.seen.reply is None:
        return
    said, usage = last.seen.reply.text, last.seen.usage
    # No token is shorter than a byte, so a reply with far more tokens than bytes is not whole.
    too_short = usage is not None and usage.output_tokens - usage.reasoning_tokens > 2 * len(said.encode()) + 8
    if last.seen.verbatim:
        return
    span, returned = run.enclosing_span, _agents_output(run)
    if returned and returned != said and len(run.calls) > 1 and gist(returned) == gist(_all_words(run)):
        returned = said  # some frameworks join the words of every reply
    is_piece = returned and returned != said and (returned.startswith(said) or returned.endswith(said))
    is_own = span is not None and span.model_calls == len(run.calls)  # or the output may be a later run's
    goes_on = is_own and said.strip() and returned and returned.startswith(said) and returned[len(said) :].strip()
    # A program may add a footer to the answer, but not in the middle of a sentence.
    is_cut = goes_on and not said.rstrip().endswith(_SENTENCE_ENDS) and not (returned or "").startswith(f"{said}\n")
    if returned and (
        is_abridged(said, returned) or (too_short and is_piece) or is_cut or (is_own and _is_end_of(said, returned))
    ):
        last.seen.reply = Message.assistant(returned)
        last.gaps.append(PendingGap("sources_differ", subject="response"))
    elif too_short and returned != said and _tokens_are_text(last):
        # An instrumentation that cut an earlier reply of the run has surely cut this one.
        cut_before = any(PendingGap("sources_differ", subject="response") in call.gaps for call in run.calls)
        last.gaps.append(PendingGap("partial_response" if cut_before else "short_response"))
    elif goes_on:
        last.gaps.append(PendingGap("output_goes_on"))
    elif returned and is_own and last.seen.holds("reply") and _says_otherwise(returned, said):
        if said and returned.endswith(said) and any(call.asks for call in run.calls):
            return  # joined as above, with words beside a call that its own span left out
        is_shorter = is_abridged(returned, said) or said.startswith(returned)
        last.gaps.append(
            PendingGap("sources_differ", subject="response") if is_shorter else PendingGap("output_differs")
        )


def _all_words(run: RunDraft) -> str:
    return "".join(call.seen.reply.text for call in run.calls if call.seen.reply)


def _is_end_of(said: str, returned: str) -> bool:
    """Whether the reply starts in mid-sentence, as a stream's last chunks do. A program may add a heading, too."""
    before = returned.removesuffix(said)
    return before != returned and before.rstrip(" ")[-1:].isalnum() and said.lstrip(" ")[:1].islower()


def _says_otherwise(returned: str, said: str) -> bool:
    """Whether both are prose, and differ. A program may well parse a reply, or return it inside its state."""
    is_prose = not any(printed.may_be_structure(text) or "```" in text for text in (returned, said))
    return is_prose and not ANSWER_IN_CODE.search(said) and gist(returned) != gist(said)


def _tokens_are_text(call: ModelDraft) -> bool:
    """Whether the count of output tokens is of the reply's text alone. Not every trace counts reasoning apart."""
    seen = call.seen
    only_text = seen.reply is not None and all(isinstance(part, Text) for part in seen.reply.parts)
    told = seen.parameters and (seen.parameters.reasoning_effort or seen.parameters.thinking_budget)
    may_reason = told or _REASONING_MODEL.search(seen.model or seen.served_model or "")
    counted_apart = seen.usage is not None and seen.usage.reasoning_tokens > 0
    return only_text and seen.holds("reply") and (counted_apart or not may_reason)


def check_totals(run: RunDraft) -> None:
    """Compare the calls' tokens with the agent span's total, which may include those of sub-agents."""
    total = run.agent.seen.total_usage if run.agent and not run.shares_agent else None
    answered = [call for call in run.calls if not call.failed]
    if not total or not total.output_tokens or not answered or not all(call.seen.usage for call in answered):
        return
    if run.handoff_from or run.handoff_to or (run.agent and run.agent.model_calls != len(run.calls)):
        return
    own, nested = _output_tokens(answered), _output_tokens(_with_subagents(run))
    # Some keep counting from turn to turn of a conversation, and some give the last call's tokens alone.
    has_history = sum(message.role == "assistant" for message in run.calls[0].messages) > 0
    if total.output_tokens > nested and not has_history:
        run.gaps.append(PendingGap("tokens_beyond_steps"))
    elif total.output_tokens < own and total.output_tokens != _output_tokens(answered[-1:]):
        run.gaps.append(PendingGap("tokens_below_steps"))


def check_other_spans(runs: Sequence[RunDraft], nodes: Sequence[SpanNode]) -> None:
    """Name a span without children that counts tokens of its own and was not read as a model call."""
    unread = [n for n in nodes if n.seen.kind in (None, "other") and not n.children and not n.seen.retrieval]
    unread = [node for node in unread if node.seen.total_usage and node.seen.total_usage.output_tokens]
    if not unread or not runs:
        return
    groups = [[call] for run in runs for call in run.calls] + [run.calls for run in runs]
    explained = {*map(_output_tokens, groups), sum(_output_tokens(run.calls) for run in runs)}
    for node in unread:
        if node.seen.total_usage and node.seen.total_usage.output_tokens not in explained:
            runs[-1].gaps.append(PendingGap("unread_span", subject=node.span.name))


def _output_tokens(calls: Iterator[ModelDraft] | list[ModelDraft]) -> int:
    return sum((call.seen.usage or Usage()).output_tokens for call in calls)


def _with_subagents(run: RunDraft) -> Iterator[ModelDraft]:
    waiting = [run]
    while waiting:
        for call in waiting.pop().calls:
            yield call
            waiting += (subagent for use in call.uses for subagent in use.subagents)
