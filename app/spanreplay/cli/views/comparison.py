"""Two runs side by side: the verdict, the first difference, then everything else that changed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rich.text import Text

from spanreplay.cli.views.layout import (
    TONES,
    Column,
    block,
    emit,
    facts,
    fit,
    heading,
    indented,
    joined,
    line,
    page_width,
    side_by_side,
    table,
    toned,
)
from spanreplay.cli.views.marks import marked, marked_sides
from spanreplay.cli.views.steps import gist, kind, source
from spanreplay.messages.jsontext import as_text
from spanreplay.recording import AgentStep, Step
from spanreplay.recording.conversation import changes_in, has_stale_input, is_resumption
from spanreplay.replay.check_results import CheckResult, cost_of_checks
from spanreplay.replay.comparison import Comparison, Pair, json_changes
from spanreplay.replay.comparison.conversation import AnyComparison, ConversationComparison
from spanreplay.replay.comparison.sequences import word_diff
from spanreplay.wording import steps as words
from spanreplay.wording.comparisons import (
    MARKS,
    STALE_ANSWER,
    STALE_INPUT,
    answer_is_stale,
    check_title,
    effect_turn,
    effect_words,
    effects_advice,
    effects_facts,
    effects_title,
    hidden,
    not_checked,
    setting_name,
    turn_title,
    verdict_summary,
    verdict_title,
)
from spanreplay.wording.figures import dollars
from spanreplay.wording.totals import spending, totals

_CALL_STYLES = {"added": "green", "dropped": "red", "changed": "yellow", "unused": "dim"}
_SHORT_RUN = 24  # steps; a longer run is folded around its differences
_MOST_MARKED = 30
_MOST_LISTED = 12
_MOST_TURNS = 4


def print_comparison(comparison: AnyComparison, checks: Sequence[CheckResult] = ()) -> None:
    width = page_width()
    details = _of_runs(comparison, width) if isinstance(comparison, Comparison) else _of_turns(comparison, width)
    emit([*headline(comparison, width), *_checks(checks, width), *details])


def _of_runs(comparison: Comparison, width: int) -> Iterator[Text]:
    sections = (_runs, _effects, _first_difference, _steps, _calls, _answer, _blueprint, _unchecked, _totals)
    return (text for section in sections for text in section(comparison, width))


def _of_turns(comparison: ConversationComparison, width: int) -> Iterator[Text]:
    """Give an overview of the turns, and then the first few that differ as single runs are shown."""
    yield from conversation_facts(comparison, width)
    yield from _effects(comparison, width)
    yield from turn_table(comparison, width)
    differing = [(number, turn) for number, turn in comparison.turns.items() if turn.verdict != "identical"]
    differing.sort(key=lambda each: each[1].verdict == "answer_changed")
    for number, turn in sorted(differing[:_MOST_TURNS], key=lambda each: each[0]):
        sections = (_answer,) if turn.verdict == "answer_changed" else (_steps, _calls, _answer)
        yield from (fit(text, width) for text in heading(f"Turn {number}", turn.original.input))
        details = [text for section in sections for text in section(turn, width - 2)]
        yield from indented(text for text in details if text)
    if len(differing) > _MOST_TURNS:
        yield from heading(f"… and {len(differing) - _MOST_TURNS:,} more", "--json has them all")
    if changed := next((turn for turn in comparison.turns.values() if turn.blueprint_changes), None):
        yield from _blueprint(changed, width)
    if comparison.rerun.turns[0].lineage:
        yield from (Text(), *block(toned(spending(comparison)), width))


def _checks(checks: Sequence[CheckResult], width: int) -> Iterator[Text]:
    for check in checks:
        title, tone = check_title(check)
        yield from block(joined(line(title, f"bold {TONES[tone]}"), check.reason, between="  "), width, 5)
    if (cost := cost_of_checks(checks)) != 0:
        yield line(f"Judging spent {'an unknown amount' if cost is None else dollars(cost)}.", "dim")


def headline(comparison: AnyComparison, width: int) -> Iterator[Text]:
    """Say the verdict and the effects, starting with the one that decides the outcome."""
    title, tone = effects_title(comparison)
    both = joined(line(title, f"bold {TONES[tone]}"), toned(*effects_facts(comparison)), between="  ")
    effects, steps = block(both, width, 4), list(_verdict(comparison, width))
    yield from (*effects, *steps) if comparison.by == "effects" else (*steps, *effects)
    if comparison.after_edit:
        yield from indented(block(line(str(comparison.after_edit)), width - 2, 4))


def _verdict(comparison: AnyComparison, width: int) -> Iterator[Text]:
    (title, tone), summary = verdict_title(comparison), verdict_summary(comparison)
    style = f"bold {TONES[tone]}"
    if (both := joined(line(title, style), summary, between="  ")).cell_len <= width:
        yield both
    else:
        yield from (line(title, style), *indented(block(line(summary), width - 2, 4)))
    if comparison.reason and comparison.reason != summary:
        yield from indented(block(comparison.reason, width - 2, 10))


def _runs(comparison: Comparison, width: int) -> Iterator[Text]:
    yield Text()
    lineage = comparison.rerun.lineage
    yield from facts(
        [
            ("original", line(comparison.original.trace_id, "cyan")),
            ("rerun", joined(line(comparison.rerun.trace_id, "cyan"), lineage.mode if lineage else None)),
            ("changed", line("; ".join(lineage.changes)) if lineage else None),
            ("ignoring", ", ".join(comparison.ignore.patterns)),
            ("read-only", ", ".join(comparison.declarations.read_only)),
        ],
        width,
    )


def _effects(comparison: AnyComparison, width: int) -> Iterator[Text]:
    """List the changed effects, unless no tool is declared and they would only repeat the tool calls."""
    changes, advice = comparison.effect_changes, effects_advice(comparison)
    adds_something = comparison.declarations.read_only or comparison.by == "effects" or len(comparison.turns) > 1
    listed = changes if adds_something else ()
    if listed or advice:
        yield from heading("Effects")
    for change in listed[:_MOST_LISTED]:
        turn = effect_turn(change)
        lead = Text.assemble("  ", (f"{change.change:<9}", _CALL_STYLES[change.change]), (turn and f"{turn}  ", "dim"))
        yield from indented(block(line(effect_words(change)), width - lead.cell_len, 3), lead)
    yield from _listed([], len(listed) - _MOST_LISTED, width)
    for sentence in advice:
        yield from indented(block(line(sentence, "dim"), width - 2, 6))


def _first_difference(comparison: Comparison, width: int) -> Iterator[Text]:
    if comparison.first is None:
        return
    half = _half(comparison, width)
    rest = width - 5 - half
    left, right = comparison.parting
    ours, theirs = marked_sides(str(words.in_full(left)), str(words.in_full(right)), context=half)
    yield from heading("First difference")
    yield from indented(
        side_by_side(_column("original", left, ours, half), _column("rerun", right, theirs, rest), half, rest)
    )


def _half(comparison: Comparison, width: int) -> int:
    """Return the width of one of the two columns."""
    sources = max((len(step.source) + 1 for step in comparison.rerun.steps if step.source), default=0)
    return (width - 5 - sources) // 2


def _column(side: str, step: Step | None, text: Text, width: int) -> list[Text]:
    if step is None:
        return [line(side, "dim"), line("no such step", "dim italic")]
    caption = joined(line(f"{side}, step {step.index}", "dim"), kind(step), source(step))
    return [caption, *block(text, width, 12)]


def _steps(comparison: Comparison, width: int) -> Iterator[Text]:
    pairs = comparison.pairs
    notable = [n for n, pair in enumerate(pairs) if pair.status not in ("same", "unused")][:_MOST_MARKED]
    notable += [n for n, pair in enumerate(pairs) if pair is comparison.first]
    around = [0, 1, 2, len(pairs) - 1, *(n + offset for n in notable for offset in (-1, 0, 1))]
    digits = len(str(max(len(comparison.original.steps), len(comparison.rerun.steps)) - 1))
    half = _half(comparison, width)

    def cell(step: Step | None, pair: Pair) -> Text:
        if step is None:
            return Text()
        text = Text.assemble((f"{step.index:>{digits}} ", "dim"), "  " * min(pair.depth, 6), gist(step))
        text.stylize("dim" if pair.status in ("unused", "retried") else "")
        return text

    rows = list(words.folded(len(pairs), range(len(pairs)) if len(pairs) <= _SHORT_RUN else around))
    used = {pairs[row].status for row in rows if isinstance(row, int)} - {"same"}
    legend = "  ".join(f"{mark.sign} {mark.meaning}" for status, mark in MARKS.items() if status in used)
    yield from heading("Steps")
    yield from indented(side_by_side([line("original", "dim")], [line("rerun", "dim")], half, half))
    for row in rows:
        if isinstance(row, range):
            yield fit(Text.assemble("  ", line(f"⋮ {hidden(pairs[row.start : row.stop])}", "dim")), width)
            continue
        pair = pairs[row]
        both = next(side_by_side([cell(pair.original, pair)], [cell(pair.rerun, pair)], half, half))
        mark = MARKS[pair.status]
        yield Text.assemble((mark.sign, TONES[mark.tone]), " ", both, " ", source(pair.rerun))
    if legend:
        yield from indented(block(Text(legend, "dim"), width - 2))


def _listed(lines: Sequence[Text], total: int, width: int) -> Iterator[Text]:
    for text in lines:
        yield from indented(block(text, width - 2, 3))
    if total > len(lines):
        yield from indented([line(f"… and {total - len(lines):,} more; --json has them all", "dim")])


def _calls(comparison: Comparison, width: int) -> Iterator[Text]:
    if not (calls := comparison.calls):
        return
    yield from heading("Tool calls")
    digits = len(str(max(change.at for change in calls[:_MOST_LISTED])))
    for change in calls[:_MOST_LISTED]:
        fields = ", ".join(map(str, change.fields))
        what = line(f"{change.call.name}: {fields}" if fields else words.call_words(change.call))
        how = (f"{change.change:<9}", _CALL_STYLES[change.change])
        lead = Text.assemble("  ", how, (f"step {change.at:<{digits}}  ", "dim"))
        yield from indented(block(what, width - lead.cell_len, 3), lead)
    yield from _listed([], len(calls) - _MOST_LISTED, width)


def _answer(comparison: Comparison, width: int) -> Iterator[Text]:
    before, after = comparison.original.output, comparison.rerun.output
    if after is None:
        if error := comparison.rerun.error if comparison.reason is None else None:
            yield from heading("Error", "the same in both" if error == comparison.original.error else "of the rerun")
            yield from indented(block(toned(words.failure(error)), width - 2, 6))
    elif answer_is_stale(comparison.rerun):
        yield from heading("Answer", STALE_ANSWER)
        yield from indented(block(after, width - 2, 8))
    elif before is None or not comparison.answer_changed:
        yield from heading("Answer", "the original has none" if before is None else "the same in both")
        yield from indented(block(after, width - 2, 8))
    elif fields := comparison.answer_fields:
        yield from heading("Answer")
        yield from _listed([line(str(field)) for field in fields[:_MOST_LISTED]], len(fields), width)
    else:
        yield from heading("Answer")
        yield from indented(block(marked(comparison.answer_diff, context=width), width - 2, 20))


def _blueprint(comparison: Comparison, width: int) -> Iterator[Text]:
    if not (changes := comparison.blueprint_changes):
        return
    several = len({step.name for step in comparison.original.steps if isinstance(step, AgentStep)}) > 1
    rows: list[tuple[str, Text]] = []
    for change in changes[:_MOST_LISTED]:
        before, after = ("" if value is None else as_text(value) for value in (change.before, change.after))
        if change.setting.startswith(("tools.", "guardrails.")) and not (before and after):
            what = line("added", "green") if after else line("removed", "red")
        elif isinstance(change.before, dict) and isinstance(change.after, dict):
            what = line(", ".join(map(str, json_changes(before, after))))
        elif change.setting in ("prompt", "input") or max(len(before), len(after)) > 60:
            what = marked(word_diff(before, after), context=width // 2)
        else:
            what = line(f"{before or '(not set)'} → {after or '(not set)'}")
        where = f"{change.agent}, " if several else ""
        rows.append((setting_name(change), what))
        if change.step > 1 or where:
            what.append_text(Text.assemble("  ", line(f"({where}from step {change.step})", "dim")))
    yield from heading("Blueprint")
    yield from indented(facts(rows, width - 2, 8))
    yield from _listed([], len(changes) - _MOST_LISTED, width)


def _unchecked(comparison: Comparison, width: int) -> Iterator[Text]:
    if notes := not_checked(comparison):
        yield from heading("Not checked")
        yield from _listed([line(note) for note in notes[:_MOST_LISTED]], len(notes), width)


def _totals(comparison: Comparison, width: int) -> Iterator[Text]:
    rows = [
        (line(total.name, "dim"), toned(total.original), toned(total.rerun), line(total.change))
        for total in totals(comparison)
    ]
    titles = ("", "original", "rerun", "change")
    columns = (Column(title, [row[n] for row in rows], right=n in (1, 2)) for n, title in enumerate(titles))
    yield from heading("Totals")
    yield from indented(table(columns, width - 2))
    if comparison.rerun.lineage:
        yield from indented(block(toned(spending(comparison)), width - 2))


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
