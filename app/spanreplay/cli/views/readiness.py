"""What `check` prints."""

from __future__ import annotations

from collections.abc import Iterator

from rich.text import Text

from spanreplay.catalog.readiness import AgentReadiness, ConversationReadiness, Readiness, Survey
from spanreplay.cli.views.layout import Column, block, emit, facts, heading, indented, line, page_width, table
from spanreplay.cli.views.recording import gap_lines, turn_gap_lines
from spanreplay.recording.conversation import TurnGap
from spanreplay.recording.gaps import describe_gaps
from spanreplay.text.counting import counted

_SHORT_ID = 8


def print_readiness(report: Readiness) -> None:
    width = page_width()
    rows = [
        ("trace", line(report.trace_id, "cyan")),
        ("agent", line(report.agent)),
        ("recorded", _yes_or_no(report.recorded)),
        ("live, deterministic", _yes_or_no(report.live)),
        ("gaps", None if report.gaps else "none"),
    ]
    emit([*facts(rows, width), *gap_lines(report.gaps, width)])


def print_conversation_readiness(report: ConversationReadiness) -> None:
    width = page_width()
    own = [TurnGap(number, gap) for number, turn in enumerate(report.turns, 1) for gap in turn.gaps]
    gaps = [*(TurnGap(gap.turn, gap) for gap in report.gaps), *own]
    rows: list[tuple[str, Text | str | None]] = [
        ("conversation", line(report.conversation_id, "cyan")),
        ("turns", f"{len(report.turns):,}"),
        ("recorded", _yes_or_no(report.recorded)),
        ("live, deterministic", _yes_or_no(report.live)),
        ("gaps", None if gaps else "none"),
    ]
    emit([*facts(rows, width), *turn_gap_lines(gaps, width)])


def _yes_or_no(supported: bool) -> Text:
    return line("yes", "green") if supported else line("no", "bold red")


def print_survey(report: Survey) -> None:
    width = page_width()
    lines = list(_agent_table(report, width)) if report.agents else block("No agent run was found.", width)
    for agent in report.agents:
        lines += _recurring_gaps(agent, width)
    if report.without_agent:
        lines += [Text(), *block(f"Left out: {counted(report.without_agent, 'trace')} with no agent activity.", width)]
    if report.damaged:
        lines += block(f"Left out: {counted(report.damaged, 'damaged trace')}.", width)
    emit(lines)


def _agent_table(report: Survey, width: int) -> Iterator[Text]:
    agents = report.agents
    columns = [
        Column("agent", [line(agent.agent, "bold") for agent in agents], least=12),
        Column("service", [line(agent.service) for agent in agents], widest=30, spare=1),
        Column("traces", [line(f"{agent.traces:,}") for agent in agents], right=True),
        Column("recorded", [_share(agent.recorded_traces, agent.traces) for agent in agents], right=True),
        Column("live", [_share(agent.live_traces, agent.traces) for agent in agents], right=True),
    ]
    return table(columns, width)


def _share(part: int, whole: int) -> Text:
    return line(f"{part:,}", "green" if part == whole else "bold red")


def _recurring_gaps(agent: AgentReadiness, width: int) -> Iterator[Text]:
    if agent.gaps:
        yield from heading(agent.agent, agent.service or "")
    for gap in agent.gaps:
        title, *rest = describe_gaps([gap]).splitlines()
        title += f" in {gap.traces:,} of {counted(agent.traces, 'trace')}, such as {gap.trace_id[:_SHORT_ID]}"
        yield from indented(block(line(title, "yellow" if gap.blocks == "nothing" else "red"), width - 2))
        for sentence in rest:
            yield from indented(block(sentence.strip(), width - 4, 12), "    ")
