"""Gaps that leave no sign on a span: what its instrumentation is known never to record."""

from __future__ import annotations

from spanreplay.messages.jsontext import parse_or_text
from spanreplay.recording.assembly.drafts import ModelDraft, PendingGap, RunDraft
from spanreplay.recording.profiles import Profile, profile_of

_NOUNS = {"system": "system prompt", "messages": "messages", "tools": "tool definitions", "reply": "response"}


def note(run: RunDraft) -> None:
    if not run.calls:
        return
    first, last = run.calls[0], run.calls[-1]
    profile = profile_of((node.span.scope, node.seen.convention) for node in first.nodes)
    omitted = profile.omits
    if not profile.known and not first.seen.verbatim:
        _doubt_unknown(first)
    _note_repairs(run, profile)
    _doubt_counts(run)
    for setting in ("temperature", "max_tokens"):
        if setting in omitted and getattr(first.request.parameters, setting) is None and not first.seen.whole_request:
            first.gaps.append(PendingGap(setting))
    if "error_as_seen" in omitted:
        for use in (use for call in run.calls for use in call.uses if use.result_seen and use.error is not None):
            use.gaps.append(PendingGap("error_as_seen", subject=use.call.name))
    if "response_words" in omitted:
        for call in filter(_may_have_said_more, run.calls):
            call.gaps.append(PendingGap("response_words"))
    if _may_have_had_a_schema(last):
        last.gaps.append(PendingGap("unsaid_schema"))


def _note_repairs(run: RunDraft, profile: Profile) -> None:
    for call in run.calls:
        if call.seen.unpacked and not profile.writes_blocks_as_text:
            call.gaps.append(PendingGap("parsed_from_text"))
        if call.seen.disputed and not call.seen.verbatim:
            call.gaps.append(PendingGap("sources_differ", subject=_NOUNS[call.seen.disputed]))


def _doubt_counts(run: RunDraft) -> None:
    for call in run.calls:
        counted = call.seen.usage
        if counted and counted.output_tokens and not counted.input_tokens and not call.seen.verbatim:
            call.seen.usage = None  # no request is empty, so its count was left out, and the cost is unknown
        elif call.seen.cached_in_doubt:
            call.gaps.append(PendingGap("cached_in_doubt"))


def _doubt_unknown(call: ModelDraft) -> None:
    """Warn of the prompt and settings that an unknown instrumentation does not show, since it may omit them."""
    request = call.request
    if request.system is None and not {"system", "messages"} & {*call.lacks}:
        call.gaps.append(PendingGap("unsaid_system_prompt"))
    if call.seen.whole_request:
        return
    if request.parameters.temperature is None:
        call.gaps.append(PendingGap("unsaid_temperature"))
    if request.parameters.max_tokens is None and call.route.api == "anthropic_messages":  # which requires one
        call.gaps.append(PendingGap("max_tokens"))


def _may_have_said_more(call: ModelDraft) -> bool:
    reply = call.seen.reply
    return bool(reply and reply.tool_calls and not reply.text and not call.seen.whole_request)


def _may_have_had_a_schema(call: ModelDraft) -> bool:
    seen = call.seen
    if seen.whole_request or seen.output_format or "output_format" in call.lacks or not seen.reply or call.asks:
        return False
    return seen.reply.text.startswith("{") and isinstance(parse_or_text(seen.reply.text), dict)
