"""A conversation as `show` prints it: its facts, and then each turn with its steps."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rich.text import Text

from spanreplay.catalog.references import StoredRerun
from spanreplay.catalog.values import ConversationSummary
from spanreplay.cli.views.layout import block, emit, facts, indented, joined, line, page_width, styled, toned
from spanreplay.cli.views.recording import ending_facts, rerun_lines, step_tree, turn_gap_lines
from spanreplay.recording import Recording
from spanreplay.recording.conversation import REFERENCE_PREFIX, Conversation, has_stale_input, is_resumption
from spanreplay.text.counting import counted
from spanreplay.wording import steps as words
from spanreplay.wording.comparisons import STALE_INPUT
from spanreplay.wording.figures import local_time
from spanreplay.wording.totals import usage_words


def print_conversation(
    conversation: Conversation,
    summary: ConversationSummary,
    *,
    original: Conversation | None,
    reruns: Sequence[StoredRerun],
    pinned: int,
    everything: bool,
) -> None:
    width, turns = page_width(), conversation.turns
    calls = sum(len(turn.model_steps) for turn in turns)
    references = [(REFERENCE_PREFIX + each.conversation_id, each.experiment) for each in reruns if each.conversation_id]
    lines = block(
        joined(line(", ".join(summary.agents) or "conversation", "bold"), counted(len(turns), "turn")), width, 2
    )
    lines += facts(
        [
            ("conversation", line(conversation.conversation_id, "cyan")),
            ("service", line(conversation.service)),
            ("user", line(conversation.user_id)),
            ("started", local_time(summary.started_at)),
            ("usage", joined(counted(calls, "model call"), *usage_words(conversation.steps)) if calls else None),
            ("rerun of", line(original.reference, "cyan") if original else None),
            ("reruns", styled("\n".join(rerun_lines(references, everything)), "cyan")),
            ("pinned", f"{pinned:,} of {counted(len(turns), 'turn')}" if pinned else None),
        ],
        width,
    )
    for number, turn in enumerate(turns, 1):
        lines += _turn(number, turn, width, everything)
    emit([*lines, *turn_gap_lines(conversation.all_gaps, width)])


def _turn(number: int, turn: Recording, width: int, everything: bool) -> Iterator[Text]:
    outcome = words.run_outcome(turn)
    note = "resumes the pause" if is_resumption(turn) else STALE_INPUT if has_stale_input(turn) else ""
    title = line(f"Turn {number}", "bold"), line(turn.trace_id, "cyan"), toned(outcome) if outcome else None
    yield Text()
    yield from block(joined(*title, line(note, "dim")), width)
    said = [("user", None if is_resumption(turn) else turn.input), *ending_facts(turn)]
    yield from indented(facts(said, width - 2, None if everything else 6))
    if turn.steps:
        yield from indented(step_tree(turn, width - 2, everything, number))
