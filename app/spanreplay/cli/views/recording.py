"""A run as `show` prints it: the facts, the tree of its steps, and its gaps."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

from rich.text import Text

from spanreplay.catalog.references import StoredRerun
from spanreplay.cli.views.layout import (
    Column,
    block,
    emit,
    facts,
    heading,
    indented,
    joined,
    line,
    page_width,
    styled,
    table,
    toned,
)
from spanreplay.cli.views.retention import pin_words
from spanreplay.cli.views.steps import branches, kind, source
from spanreplay.otlp import Span, Trace
from spanreplay.recording import AgentStep, Gap, GuardrailStep, Lineage, ModelStep, Recording, Step, ToolStep
from spanreplay.recording.conversation import TurnGap
from spanreplay.recording.cost import cost_of
from spanreplay.recording.gaps import describe_gaps
from spanreplay.recording.report import duration_ns
from spanreplay.store.interface import Pin, TraceSummary
from spanreplay.text.counting import counted
from spanreplay.wording import steps as words
from spanreplay.wording.figures import dollars_aligned, elapsed, local_time
from spanreplay.wording.steps import document_label, evaluation_words, retrieval_words
from spanreplay.wording.totals import usage_words
from spanreplay.wording.traces import reading_order, title

_FIRST_ROWS, _LAST_ROWS, _FAILED_ROWS = 120, 40, 20
_RERUNS_SHOWN = 10
_DOCUMENTS, _ATTACHMENT_ROWS = 3, 12
_Row = dict[str, Text]


def print_recording(
    recording: Recording,
    trace: Trace,
    summary: TraceSummary,
    children: Sequence[StoredRerun],
    *,
    pin: Pin | None = None,
    everything: bool = False,
) -> None:
    width = page_width()
    reruns = rerun_lines([(each.trace_id, each.experiment) for each in children], everything)
    lines = [*_head(recording, summary, reruns, pin, width)]
    if recording.steps:
        if said := list(
            facts([("input", recording.input), *ending_facts(recording)], width, None if everything else 6)
        ):
            lines += Text(), *said
        lines += Text(), *step_tree(recording, width, everything)
    elif trace.spans:
        lines += heading("Spans", "no agent, model call or tool was recognised among them")
        lines += _span_tree(trace.spans, width, everything)
    emit([*lines, *gap_lines(recording.gaps, width)])


def ending_facts(recording: Recording) -> list[tuple[str, Text | str | None]]:
    ending = ("error", styled(recording.error, "red")) if recording.error else ("answer", recording.output)
    return [ending, ("waiting", "\n".join(words.call_words(step.call) for step in recording.waiting_calls))]


def gap_lines(gaps: Sequence[Gap], width: int) -> Iterator[Text]:
    return _gap_lines([("", gap) for gap in gaps], width)


def turn_gap_lines(gaps: Sequence[TurnGap], width: int) -> Iterator[Text]:
    """List a conversation's gaps, each once with the turns that have it."""
    turns: dict[Gap, list[str]] = {}
    for number, gap in gaps:
        turns.setdefault(gap, []).append(str(number))
    return _gap_lines(
        [(f"turn{'s' if some[1:] else ''} {', '.join(some)}: ", gap) for gap, some in turns.items()], width
    )


def _gap_lines(gaps: Sequence[tuple[str, Gap]], width: int) -> Iterator[Text]:
    if gaps:
        yield from heading("Gaps", "what the trace does not hold")
    for place, gap in gaps:
        first, *rest = describe_gaps([gap]).splitlines()
        yield from indented(block(line(place + first, "yellow" if gap.blocks == "nothing" else "red"), width - 2))
        for sentence in rest:
            yield from indented(block(sentence.strip(), width - 4, 12), "    ")


def rerun_lines(reruns: Sequence[tuple[str, str | None]], everything: bool) -> list[str]:
    """List the newest reruns, each given with its experiment. Those of an experiment are only counted."""
    if everything:
        return [reference for reference, _ in reruns]
    plain = [reference for reference, experiment in reruns if not experiment]
    if (older := len(plain) - _RERUNS_SHOWN) > 0:
        plain = [f"… {older:,} older", *plain[older:]]
    tried = Counter(experiment for _, experiment in reruns if experiment)
    return [*plain, *(f"{count:,} in experiment {name}" for name, count in tried.items())]


def _head(
    recording: Recording, summary: TraceSummary, children: Sequence[str], pin: Pin | None, width: int
) -> Iterator[Text]:
    outcome, calls, lineage = words.run_outcome(recording), len(recording.model_steps), recording.lineage
    names = title(recording, summary.service)
    yield from block(joined(line(names, "bold"), toned(outcome) if outcome else None), width, 2)
    logs = counted(summary.log_count, "log record") if summary.log_count else None
    usage = joined(counted(calls, "model call"), *usage_words(recording.steps))
    yield from facts(
        [
            ("trace", joined(line(summary.trace_id, "cyan"), counted(summary.span_count, "span"), logs)),
            ("service", line(summary.service)),
            ("conversation", line(recording.conversation_id)),
            ("user", line(recording.user_id)),
            ("masked", line("some values are stand-ins") if recording.masked else None),
            ("started", joined(local_time(summary.started_at), elapsed(summary.duration_ns))),
            ("usage", usage if calls else None),
            *(_lineage(lineage) if lineage else [("rerun of", line(summary.parent_trace_id, "cyan"))]),
            ("reruns", styled("\n".join(children), "cyan")),
            ("pinned", pin_words(pin) if pin else None),
        ],
        width,
    )


def _lineage(lineage: Lineage) -> Iterator[tuple[str, Text]]:
    forked = "forked" if lineage.fork_span_id or lineage.fork_call_id else None
    yield "rerun of", joined(line(lineage.parent_trace_id, "cyan"), lineage.mode, forked)
    yield "changed", line("; ".join(lineage.changes))
    yield "stopped", line(lineage.stopped, "yellow")
    yield "failed", line(lineage.failure, "red")


def _tree(
    parents: Sequence[int | None],
    failed: Iterable[int],
    rows_of: Callable[[int], tuple[_Row, list[Text | None]]],
    noun: str,
    everything: bool,
) -> dict[str, list[Text]]:
    """Return the cells of each column. A long tree keeps its start, its end and its first failures."""
    count = len(parents)
    ends = (*range(_FIRST_ROWS), *range(count - _LAST_ROWS, count), *islice(failed, _FAILED_ROWS))
    drawn = branches(parents)
    rows: list[_Row] = []
    for shown in words.folded(count, range(count) if everything else ends):
        if isinstance(shown, range):
            rows.append({"what": line(f"⋮ {len(shown):,} more {noun}s; --all shows them", "dim")})
            continue
        (row, details), (branch, rail) = rows_of(shown), drawn[shown]
        rows.append(row | {"what": Text.assemble((branch, "dim"), row["what"])})
        rows += ({"what": Text.assemble((rail, "dim"), detail)} for detail in details if detail)
    names = ("index", "what", "source", "in", "out", "cost", "time")
    blank = Text()
    return {name: [row.get(name, blank) for row in rows] for name in names}


def step_tree(recording: Recording, width: int, everything: bool, turn: int | None = None) -> Iterator[Text]:
    steps, attached = recording.steps, _attachment_lines(recording, everything)
    failed = (step.index for step in steps if step.error is not None)
    costs = dollars_aligned([cost_of([s]) if isinstance(s, ModelStep) and s.response else None for s in steps])
    parents = [step.parent for step in steps]
    cells = _tree(parents, failed, lambda n: _step_row(steps[n], costs[n], attached[n]), "step", everything)
    numbers = [Text.assemble((f"{turn}.", "dim"), cell) if turn and cell else cell for cell in cells["index"]]
    columns = [
        Column("#", numbers, right=True),
        Column("STEP", cells["what"], least=34),
        Column("SOURCE", cells["source"]),
        Column("IN", cells["in"], right=True, spare=2),
        Column("OUT", cells["out"], right=True, spare=2),
        Column("COST", cells["cost"], right=True, spare=3),
        Column("TIME", cells["time"], right=True, spare=1),
    ]
    return table(columns, width)


def _attachment_lines(recording: Recording, everything: bool) -> defaultdict[int, list[Text]]:
    """Return each step's lines for its retrievals, their first documents, and its evaluations."""
    lines: defaultdict[int, list[Text]] = defaultdict(list)
    for found in recording.retrievals:
        lines[found.step].append(toned(*retrieval_words(found)))
        for document in () if found.kind == "embedding" else found.documents[: None if everything else _DOCUMENTS]:
            words_of_it = joined(line(document_label(document), "cyan"), line(document.content, "dim"))
            lines[found.step].append(Text.assemble("  ", words_of_it))
    for step_lines in () if everything else lines.values():
        if (hidden := len(step_lines) - _ATTACHMENT_ROWS) > 1:
            step_lines[_ATTACHMENT_ROWS:] = [line(f"⋮ {hidden:,} more lines; --all shows them", "dim")]
    for evaluation in recording.evaluations:
        lines[evaluation.step].append(toned(*evaluation_words(evaluation)))
    return lines


def _step_row(step: Step, cost: str, attached: Sequence[Text]) -> tuple[_Row, list[Text | None]]:
    row = {
        "index": line(str(step.index), "dim"),
        "source": source(step),
        "cost": line(cost),
        "time": line(elapsed(duration_ns([step])), "dim"),
    }
    detail = None if step.error is None else toned(words.failure(step.error))
    match step:
        case AgentStep():
            what = joined(line(step.name, "bold"), toned(words.outcome(step)), line("an aside" * step.aside, "dim"))
        case ModelStep():
            what, detail = line(step.request.model or step.name), toned(*words.decision(step))
            if step.response and (usage := step.response.usage):
                row["in"], row["out"] = line(f"{usage.input_tokens:,}"), line(f"{usage.output_tokens:,}")
        case ToolStep():
            what, detail = line(words.call_words(step.call)), toned(words.result(step))
        case GuardrailStep():
            what = joined(step.name, line(step.stage.replace("_", " "), "dim"), toned(words.verdict(step)))
            detail = detail or line(step.reason, "dim")
    return row | {"what": joined(kind(step), what, between=" ")}, [detail, *attached]


def _span_tree(spans: Sequence[Span], width: int, everything: bool) -> Iterator[Text]:
    ordered, parents = reading_order(spans)

    def row(position: int) -> tuple[_Row, list[Text | None]]:
        span = ordered[position]
        took = elapsed(span.end_ns - span.start_ns if span.end_ns >= span.start_ns else None)
        cells = {"what": line(span.name or "(no name)"), "time": line(took, "dim")}
        return cells, [toned(words.failure(span.status_message)) if span.failed else None]

    cells = _tree(parents, (n for n, span in enumerate(ordered) if span.failed), row, "span", everything)
    return table([Column("SPAN", cells["what"], least=20), Column("TIME", cells["time"], right=True)], width)
