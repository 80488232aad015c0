"""The overview of two conversations: which they are, and how each turn came out."""

from __future__ import annotations

from collections.abc import Iterator

from rich.text import Text

from spanreplay.cli.views.layout import Column, facts, heading, indented, joined, line, table, toned
from spanreplay.recording.conversation import changes_in, has_stale_input, is_resumption
from spanreplay.replay.comparison.conversation import ConversationComparison
from spanreplay.wording.comparisons import STALE_INPUT, turn_title


def conversation_facts(comparison: ConversationComparison, width: int) -> Iterator[Text]:
    lineage = comparison.rerun.turns[-1].lineage
    yield Text()
    yield from facts(
        [
            ("original", line(comparison.original.reference, "cyan")),
            ("rerun", joined(line(comparison.rerun.reference, "cyan"), lineage.mode if lineage else None)),
            ("changed", line("; ".join(changes_in(comparison.rerun)))),
            ("ignoring", ", ".join(comparison.ignore.patterns)),
            ("read-only", ", ".join(comparison.declarations.read_only)),
        ],
        width,
    )


def turn_table(comparison: ConversationComparison, width: int) -> Iterator[Text]:
    rows = []
    for number, turn in enumerate(comparison.original.turns, 1):
        rerun = comparison.turns[number].rerun if number in comparison.turns else None
        said = line("resumes the pause", "dim") if is_resumption(turn) else line((rerun or turn).input)
        note = line(STALE_INPUT if rerun and has_stale_input(rerun) else "", "yellow")
        rows.append((line(str(number), "dim"), toned(turn_title(comparison, number)), said, note))
    for turn in comparison.added_turns.values():
        rows.append((Text(), line("+ only in the rerun", "green"), line(turn.input), Text()))
    numbers, verdicts, inputs, notes = zip(*rows, strict=True)
    columns = [
        Column("#", numbers, right=True),
        Column("VERDICT", verdicts),
        Column("USER", inputs, least=16),
        Column("", notes, spare=1),
    ]
    yield from heading("Turns")
    yield from indented(table(columns, width - 2))
