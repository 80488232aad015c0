"""The tables that `list`, `failures` and `conversations` print."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from rich.text import Text

from spanreplay.catalog.values import ConversationSummary, FailureGroup
from spanreplay.cli.views.layout import GAP, Column, block, emit, fit, line, page_width, styled, table, toned
from spanreplay.store.interface import Digest, TraceSummary
from spanreplay.text.counting import counted
from spanreplay.wording.figures import ago, dollars_aligned, elapsed
from spanreplay.wording.traces import id_length, passage_parts, passage_source, status

_FIRST_TRACE = """\
See it work            spanreplay demo
Import an OTLP file    spanreplay import FILE
Receive your agent's   spanreplay serve
  and run it with      OTEL_EXPORTER_OTLP_ENDPOINT=http://localhost:4318"""


def print_traces(traces: Sequence[TraceSummary], *, more: bool) -> None:
    digests = [trace.digest or Digest() for trace in traces]
    length = id_length(trace.trace_id for trace in traces)

    def each(value: Callable[[TraceSummary], str | None], style: str = "") -> list[Text]:
        return [line(value(trace), style) for trace in traces]

    def digested(value: Callable[[Digest], str | None], style: str = "") -> list[Text]:
        return [line(value(digest), style) for digest in digests]

    def total(digest: Digest) -> str:
        return f"{used:,}" if (used := digest.input_tokens + digest.output_tokens) else ""

    names = [line(d.agent) if d.agent else line(t.service, "dim") for t, d in zip(traces, digests, strict=True)]
    columns = [
        Column("TRACE", each(lambda trace: trace.trace_id[:length], "cyan")),
        Column("STARTED", each(lambda trace: ago(trace.started_at), "dim")),
        Column("SERVICE", each(lambda trace: trace.service, "dim"), widest=22, spare=6),
        Column("AGENT", names, widest=16),
        Column("USER", digested(lambda digest: digest.user_id, "dim"), widest=16, spare=8),
        Column("CONVERSATION", digested(lambda digest: digest.conversation_id, "dim"), widest=20, spare=9),
        Column("MODEL", digested(lambda digest: digest.model, "dim"), widest=24, spare=7),
        Column("STATUS", [toned(status(trace.digest)) if trace.digest else Text() for trace in traces]),
        Column("STEPS", digested(lambda d: f"{d.step_count:,}" if d.step_count else ""), right=True, spare=4),
        Column("TOKENS", digested(total), right=True, spare=3),
        Column("COST", [line(cost) for cost in dollars_aligned([d.cost for d in digests])], right=True, spare=1),
        Column("TIME", each(lambda trace: elapsed(trace.duration_ns)), right=True, spare=2),
        Column("INPUT", [_input(trace, length) for trace in traces], least=24),
        Column("ANSWER", digested(lambda digest: digest.output_preview, "dim"), least=24, spare=5),
    ]
    header, *rows = table(columns, page_width())
    lines = [text for row, trace in zip(rows, traces, strict=True) for text in (row, *_passage(trace))]
    emit([header, *lines, *_footer(len(traces), more)])


def print_failures(groups: Sequence[FailureGroup], limit: int) -> None:
    shown = groups[:limit]
    length = id_length(group.example for group in shown)
    columns = [
        Column("RUNS", [line(f"{group.count:,}", "bold") for group in shown], right=True),
        Column("KIND", [line(group.kind, "red") for group in shown]),
        Column("NAME", [line(group.name) for group in shown], widest=28),
        Column("ERROR", [line(group.error) for group in shown], least=24),
        Column("AGENT", [line(", ".join(group.agents), "dim") for group in shown], widest=20, spare=2),
        Column("FIRST", [line(ago(group.first_at), "dim") for group in shown], spare=3),
        Column("LAST", [line(ago(group.last_at), "dim") for group in shown], spare=1),
        Column("EXAMPLE", [line(group.example[:length], "cyan") for group in shown]),
    ]
    total = f"{counted(sum(group.count for group in groups), 'failed run')} in {counted(len(groups), 'group')}."
    rest = f" These are the largest {limit:,}: raise --limit." if len(groups) > limit else ""
    emit([*table(columns, page_width()), Text(), line(total + rest, "dim")])


def print_conversations(conversations: Sequence[ConversationSummary], *, more: bool) -> None:
    def each(value: Callable[[ConversationSummary], str | None], style: str = "") -> list[Text]:
        return [line(value(conversation), style) for conversation in conversations]

    costs = dollars_aligned([conversation.cost for conversation in conversations])
    columns = [
        Column("CONVERSATION", each(lambda chat: chat.conversation_id, "cyan"), widest=64),
        Column("LAST TURN", each(lambda chat: ago(chat.last_turn_at), "dim")),
        Column("SERVICE", each(lambda chat: chat.service, "dim"), widest=22, spare=2),
        Column("USER", each(lambda chat: chat.user_id), widest=20),
        Column("AGENT", each(lambda chat: ", ".join(chat.agents)), widest=16, spare=4),
        Column("TURNS", each(lambda chat: f"{chat.turn_count:,}"), right=True),
        Column("FAILED", each(lambda chat: f"{chat.failed_turns:,}" if chat.failed_turns else "", "red"), right=True),
        Column("COST", [line(cost) for cost in costs], right=True, spare=3),
        Column("FIRST INPUT", each(lambda chat: chat.input_preview), least=20, spare=1),
    ]
    emit([*table(columns, page_width()), *_footer(len(conversations), more)])


def print_no_match(message: str) -> None:
    emit([styled(message)])


def print_empty_store(location: str) -> None:
    emit([styled(f"No traces yet in {location}"), Text(), *block(_FIRST_TRACE, len(_FIRST_TRACE))])


def _footer(count: int, more: bool) -> list[Text]:
    return [Text(), line(f"The newest {count:,}. There are more: raise --limit.", "dim")] if more else []


def _passage(trace: TraceSummary) -> list[Text]:
    if trace.passage is None:
        return []
    parts = (styled(text, "bold yellow" if matched else "") for text, matched in passage_parts(trace.passage))
    return [fit(Text.assemble(GAP, line(f"{passage_source(trace.passage)}:", "dim"), " ", *parts), page_width())]


def _input(trace: TraceSummary, digits: int) -> Text:
    preview = line(trace.digest.input_preview if trace.digest else None)
    if trace.parent_trace_id is None:
        return preview
    return Text.assemble(line(f"rerun of {trace.parent_trace_id[:digits]}", "magenta"), "  ", preview)
