"""The kinds of gap, each with its code, the modes that it blocks, its message and its fix."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from spanreplay.recording.assembly.building import LocatedGap
from spanreplay.recording.assembly.drafts import PendingGap
from spanreplay.recording.assembly.span_tree import SpanNode
from spanreplay.recording.gaps import Gap
from spanreplay.recording.observation import LossCause
from spanreplay.recording.profiles import profile_of


@dataclass(frozen=True)
class _GapKind:
    code: str
    blocks: Literal["all", "live", "nothing"]
    message: str  # {subject} is a tool's name, and {why} the cause
    fix: str | None = None  # None: the instrumentation's setting for the cause


_CAUSES: dict[LossCause, str] = {
    "absent": "",
    "content_off": ": content capture is off",
    "redacted": ": content was redacted",
    "cut_short": ": a value was cut short",
    "dropped": ": the span passed its limit on attributes or events",
    "elsewhere": ": content is held outside the trace",
    "unreadable": ": content is in a form that spanreplay cannot read",
}
_FLUSH = "Call force_flush() on the tracer provider before the process exits, and sample whole traces only."
_DROPPED = (
    "Check that every model client is instrumented and shares the trace's context, and that no span is dropped on the "
    "way: by a full queue (OTEL_BSP_MAX_QUEUE_SIZE), a size limit or a filter."
)
_INSTRUMENT = "Instrument the model client or the agent framework; docs/frameworks.md has the lines for each."
_UPGRADE = "Upgrade the instrumentation, or add one for the model client itself"
_WHOLE_REQUEST = "Add an instrumentation of the model client that records whole requests, such as OpenInference's."
_WHOLE_STREAM = f"{_UPGRADE}, so that every chunk of a streamed response is recorded."
_OWN_LOOP = (
    "Instrument the model client beneath the loop, or run the tools in your own code; for Google's SDK, set "
    "automatic_function_calling.disable."
)

KINDS = {
    "no_agent": _GapKind("no_agent", "all", "The trace holds no model call, tool call or agent.", _INSTRUMENT),
    "no_model_spans": _GapKind(
        "missing_span", "all", "The agent ran, but none of its model calls is in the trace.", _INSTRUMENT
    ),
    "response": _GapKind("response", "all", "The model's response is missing or incomplete{why}."),
    "partial_response": _GapKind(
        "response",
        "all",
        "The response has far more tokens than text, and an earlier one of this run was recorded only in part.",
        _WHOLE_STREAM,
    ),
    "short_response": _GapKind(
        "token_totals",
        "nothing",
        "The response has far more tokens than text, so it may be recorded only in part.",
        _WHOLE_STREAM,
    ),
    "tool_result": _GapKind(
        "tool_result", "all", "The run went on from a result of {subject} that the trace lacks{why}."
    ),
    "unrecorded_result": _GapKind(
        "tool_result",
        "all",
        "The run went on from a result of {subject} that is in no request and on no tool span.",
        f"Trace the tools, with `gen_ai.tool.call.result`. {_UPGRADE}, so that every request is recorded whole.",
    ),
    "inconsistent_calls": _GapKind(
        "inconsistent_calls",
        "all",
        "The next request holds tool calls or results that this recorded response does not account for.",
        f"{_UPGRADE}, so that every call of a response is recorded, streamed ones too.",
    ),
    "input_messages": _GapKind(
        "input_messages", "live", "The messages sent to the model are missing or incomplete{why}."
    ),
    "server_history": _GapKind(
        "input_messages",
        "live",
        "The request goes on from earlier turns that are not in the trace.",
        "Send the whole conversation with each request instead of previous_response_id or a conversation id.",
    ),
    "held_by_provider": _GapKind(
        "input_messages",
        "live",
        "The request refers with `{subject}` to input that the provider holds, and that is not in the trace.",
        "Send the whole prompt and conversation with each request.",
    ),
    "compaction": _GapKind(
        "input_messages",
        "live",
        "Earlier turns were compacted, and the trace does not hold their summary.",
        _WHOLE_REQUEST,
    ),
    "model_prefix": _GapKind(
        "request_model",
        "live",
        "The trace names the model {subject}, without the maker and region that its id on Bedrock starts with.",
        "Give the whole id with --model, such as bedrock:us.anthropic.claude-sonnet-4-5-20250929-v1:0.",
    ),
    "reasoning_item": _GapKind(
        "reasoning_signature",
        "nothing",
        "The model's reasoning was recorded without its id or the next item's, so a live run cannot send it back.",
        _WHOLE_REQUEST,
    ),
    "system_prompt": _GapKind("system_prompt", "live", "The system prompt is missing or incomplete{why}."),
    "model": _GapKind(
        "request_model",
        "live",
        "The trace does not name the model.",
        "Record `gen_ai.request.model` on the model span.",
    ),
    "tool_pairing": _GapKind(
        "tool_pairing",
        "live",
        "A tool result has no call id and fits no single call; results were paired by their order.",
        f"{_UPGRADE}, so that each result carries its call's id.",
    ),
    "tool_definitions": _GapKind(
        "tool_definitions",
        "nothing",
        "Tool definitions are missing{why}. A live run offers only the tools that are known, with parameters inferred "
        "from their calls.",
    ),
    "response_model": _GapKind(
        "response_model",
        "nothing",
        "The trace does not say which revision of the model answered, so a live run cannot pin it.",
        "Ask for a dated model name, or record `gen_ai.response.model` on the model span.",
    ),
    "response_schema": _GapKind(
        "response_schema",
        "nothing",
        "The request asked for JSON, but the trace does not hold the schema.",
        _WHOLE_REQUEST,
    ),
    "unsaid_schema": _GapKind(
        "response_schema",
        "nothing",
        "The answer is JSON, but the trace does not say whether a schema was sent. A live run sends none.",
        _WHOLE_REQUEST,
    ),
    "temperature": _GapKind(
        "temperature",
        "nothing",
        "This instrumentation does not record the temperature, so a live run uses the provider's default.",
        f"{_WHOLE_REQUEST} For this trace, give it with --set temperature=N.",
    ),
    "max_tokens": _GapKind(
        "max_tokens",
        "nothing",
        "This instrumentation may leave out a limit on output tokens. If the run had one, a live run goes without it.",
        f"{_WHOLE_REQUEST} For this trace, give it with --set max_tokens=N.",
    ),
    "response_words": _GapKind(
        "response_words",
        "nothing",
        "This instrumentation records a reply's tool calls without any words that the model wrote beside them.",
        _WHOLE_REQUEST,
    ),
    "failed_request": _GapKind(
        "failed_request",
        "nothing",
        "The failed call's messages were not recorded; they are rebuilt from the steps before it.",
        f"{_UPGRADE}, so that a request is recorded before it is sent.",
    ),
    "dropped_attributes": _GapKind(
        "dropped_attributes", "nothing", "The model span is incomplete: it passed its limit on attributes or events."
    ),
    "response_recovered": _GapKind(
        "response_recovered",
        "nothing",
        "The response is taken from an enclosing span or a later request, since the model span lacks it{why}.",
    ),
    "lost_model_span": _GapKind(
        "missing_span", "nothing", "This model call has no span; it is rebuilt from the next request.", _FLUSH
    ),
    "loop_from_history": _GapKind(
        "missing_span",
        "nothing",
        "One span stands for a whole tool loop. Its calls are rebuilt from the history in its response, and the "
        "tokens of all but the last are unknown.",
        _OWN_LOOP,
    ),
    "loop_from_spans": _GapKind(
        "missing_span",
        "nothing",
        "One span stands for a whole tool loop. Its calls are rebuilt from the tool spans inside it, grouped by their "
        "times; the model may have written words beside them.",
        _OWN_LOOP,
    ),
    "unasked_tool": _GapKind(
        "missing_span", "nothing", "The model call that asked for {subject} is not in the trace.", _FLUSH
    ),
    "empty_turn": _GapKind(
        "input_messages", "live", "A turn of the request has a role and no content.", _WHOLE_REQUEST
    ),
    "out_of_order": _GapKind(
        "input_messages", "live", "The request was recorded with a tool's result before its call.", _WHOLE_REQUEST
    ),
    "grew_unseen": _GapKind(
        "input_messages",
        "live",
        "The request has more input tokens than the one before it, but no more content, so some of it is missing.",
        _WHOLE_REQUEST,
    ),
    "calls_left_out": _GapKind(
        "response",
        "all",
        "The response was recorded as text, but its finish reason or the spans after it show that it called tools.",
        _WHOLE_REQUEST,
    ),
    "output_goes_on": _GapKind(
        "sources_differ",
        "nothing",
        "The agent's output goes on after the last response, which is used: the program added to it, or it is cut.",
        "If it is cut, add an instrumentation of the model client that records every chunk of a streamed response.",
    ),
    "output_differs": _GapKind(
        "sources_differ",
        "nothing",
        "The agent's output is not the last response, which is used: the program changed it, or a call is missing.",
        "If the program did not change it, check that every model client is instrumented.",
    ),
    "reply_in_list": _GapKind(
        "response_in_list",
        "nothing",
        "The response is a JSON list of one text. It is taken as written, but the instrumentation may have added the "
        "list.",
        _WHOLE_REQUEST,
    ),
    "cached_in_doubt": _GapKind(
        "token_totals",
        "nothing",
        "No total shows whether the input tokens include the cached ones. They are added, so the cost may be too high.",
        "Record `total` among the usage details.",
    ),
    "empty_result": _GapKind(
        "tool_result_as_seen",
        "nothing",
        "The result of {subject} is empty, and no tool span confirms that it was; it may have been left out.",
        "Trace the tools, with `gen_ai.tool.call.result`.",
    ),
    "unread_span": _GapKind(
        "token_totals",
        "nothing",
        "The span {subject} counts tokens that no step accounts for, so it may be a model call that was not read.",
        "If it is one, record `gen_ai.request.model`, `gen_ai.input.messages` and `gen_ai.output.messages` on it.",
    ),
    "history_left_out": _GapKind(
        "input_messages",
        "live",
        "The request holds neither the calls of the reply before it nor their results.",
        _WHOLE_REQUEST,
    ),
    "history_rebuilt": _GapKind(
        "request_recovered",
        "nothing",
        "The request was recorded without the tool calls and results before it; they are taken from their own spans.",
        _WHOLE_REQUEST,
    ),
    "request_recovered": _GapKind(
        "request_recovered",
        "nothing",
        "This call's span lacks some of the {subject} that the calls beside it have; they are taken from those.",
        _WHOLE_REQUEST,
    ),
    "later_turns": _GapKind(
        "request_recovered",
        "nothing",
        "The request was recorded with its own reply and later turns in it; they are left out.",
        "Give the tracer a copy of the list of messages, and not the list that the program goes on adding to.",
    ),
    "sources_differ": _GapKind(
        "sources_differ",
        "nothing",
        "The trace holds two versions of the {subject}; the fuller one is used.",
        _WHOLE_REQUEST,
    ),
    "parsed_from_text": _GapKind(
        "parsed_from_text",
        "nothing",
        "Messages were recorded as text (printed objects, JSON, or turns behind role names) and are parsed from it.",
        _WHOLE_REQUEST,
    ),
    "unsaid_system_prompt": _GapKind(
        "system_prompt",
        "nothing",
        "The trace shows no system prompt, and its instrumentation is not one known to record it: one may be missing.",
        "If the agent has one, record it as `gen_ai.system_instructions`. For this trace, give it with --prompt.",
    ),
    "unsaid_temperature": _GapKind(
        "temperature",
        "nothing",
        "The trace shows no temperature, and its instrumentation is not one known to record it: one may be missing.",
        "If the agent sets one, record `gen_ai.request.temperature`. For this trace, use --set temperature=N.",
    ),
    "tokens_beyond_steps": _GapKind(
        "token_totals",
        "nothing",
        "The agent's span counts more tokens than its model calls used, so a call may be missing.",
        _FLUSH,
    ),
    "tokens_below_steps": _GapKind(
        "token_totals",
        "nothing",
        "The agent's span counts fewer tokens than its model calls used, so a call may be counted twice.",
        "Trace each model call with one instrumentation, or with two that share their context.",
    ),
    "stopped": _GapKind(
        "unfinished",
        "nothing",
        "The run ended on tool calls, with no answer after them, and its span ended without an error.",
        "The program stopped the run, most likely at its limit on steps. Go on from there with `replay --resume`.",
    ),
    "earlier_steps": _GapKind(
        "missing_span",
        "nothing",
        "The run's first steps are not in the trace: its first request already holds tool calls and their results.",
        "Sample whole traces only. If a retention sweep took the first spans while the run was waiting, keep traces "
        "for longer than the longest run.",
    ),
    "unfinished": _GapKind(
        "unfinished",
        "nothing",
        "The trace ends on tool calls with no answer after them: the run was stopped, or its last spans are missing.",
        _FLUSH,
    ),
    "result_as_seen": _GapKind(
        "tool_result_as_seen",
        "nothing",
        "No request holds the result of {subject}, so the tool span supplies it; the model may have seen other words.",
        f"{_UPGRADE}, so that every request is recorded whole.",
    ),
    "error_as_seen": _GapKind(
        "tool_result_as_seen",
        "nothing",
        "The error of {subject} is recorded without the wrapper in which this framework may show it to the model.",
        _WHOLE_REQUEST,
    ),
    "results_as_text": _GapKind(
        "tool_results_as_text",
        "nothing",
        "The framework showed the model its tool results as plain text, which stands in for them.",
        "Use the framework's native tool calling, if it has any.",
    ),
    "output_tool": _GapKind(
        "output_tool",
        "nothing",
        "The run ended on a call to {subject} that was never run; its arguments are taken for the answer.",
        "Record the agent's output on its span, as `gen_ai.output.messages` or `output.value`.",
    ),
    "reasoning_signature": _GapKind(
        "reasoning_signature",
        "nothing",
        "The model's reasoning was recorded without its signature, so a live run cannot send it back.",
        "Use an instrumentation that records the raw response, such as OpenInference.",
    ),
}
_SEVERITY = {"all": 0, "live": 1, "nothing": 2}


def gaps_of(located: Sequence[LocatedGap], any_steps: bool, spans: Sequence[SpanNode]) -> tuple[Gap, ...]:
    """One gap for each kind and cause, at the first step that it affects; the gravest come first."""
    if not any_steps:
        return (_gap(PendingGap("no_agent"), [], ()),)
    groups: defaultdict[tuple[str, LossCause], list[LocatedGap]] = defaultdict(list)
    capturing = {node.span.scope for node in spans if node.is_model_span and node.has_content} if located else set()
    for pending, step, nodes in located:
        # Capture is on if the same instrumentation recorded the content of another call.
        is_on = pending.cause == "content_off" and all(node.span.scope in capturing for node in nodes)
        gap = replace(pending, cause="absent") if is_on else pending
        groups[gap.kind, gap.cause].append((gap, step, nodes))
    gaps = (_gap(group[0][0], [step for _, step, _ in group], group[0][2]) for group in groups.values())
    return tuple(sorted(gaps, key=lambda gap: _SEVERITY[gap.blocks]))


def unreadable_trace(error: Exception) -> Gap:
    message = f"spanreplay failed to read this trace ({type(error).__name__})."
    fix = profile_of(()).for_cause("unreadable")
    return Gap(code="unreadable", step=None, message=message, fix=fix, blocks="all")


def _gap(pending: PendingGap, steps: Sequence[int], nodes: Sequence[SpanNode]) -> Gap:
    kind = KINDS[pending.kind]
    message = kind.message.format(subject=pending.subject[:80], why=_CAUSES[pending.cause])
    if later := len(set(steps)) - 1 if steps else 0:
        message += f" The same holds for {later} later step{'s' * (later > 1)}."
    fix = kind.fix or _setting(pending, nodes)
    if fix is _FLUSH and nodes and _root_arrived(nodes[0]):
        fix = _DROPPED  # the root ends last, so the process did not exit before exporting
    return Gap(code=kind.code, step=steps[0] if steps else None, message=message, fix=fix, blocks=kind.blocks)


def _root_arrived(node: SpanNode) -> bool:
    while node.tool or node.top:
        node = node.top or node.tool or node
    return node.span.parent_id is None and bool(node.children)


def _setting(pending: PendingGap, nodes: Sequence[SpanNode]) -> str:
    profile = profile_of((node.span.scope, node.seen.convention) for node in nodes)
    if pending.kind != "tool_definitions":
        setting = profile.for_cause(pending.cause)
        return f"{setting} If that is so already: {_UPGRADE.lower()}." if pending.cause == "absent" else setting
    setting = profile.tools if pending.cause == "absent" else profile.for_cause(pending.cause)
    return f"{setting} For this trace, supply them with --tools MODULE."
