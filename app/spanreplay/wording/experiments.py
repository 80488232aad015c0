"""An experiment's report in words and tables, for the terminal, Markdown and the console alike."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from spanreplay.experiments.measures import signed
from spanreplay.experiments.report import ArmRate, ChangeGroup, Measure, Report, ReportItem, SkippedItem
from spanreplay.store.experiments import Spending, StoredExperiment
from spanreplay.text.counting import counted
from spanreplay.wording.figures import dollars, dollars_apart, elapsed
from spanreplay.wording.phrases import Tone, TonedText

_TONES: dict[str, Tone] = {"conclusive": "good", "differs": "bad", "no_difference": "good"}
_STATES = {
    "failed": "failed",
    "unknown": "with unknown effects",
    "not_replayable": "not replayable",
    "not_changed": "not changed",
    "refused": "refused",
    "pending": "still to run",
    "deleted": "deleted since",
}


class TotalsRow(NamedTuple):
    label: str
    control: str
    change: str
    difference: str
    control_value: float | None
    change_value: float | None


def conclusion_title(report: Report) -> TonedText:
    """Name the conclusion. A difference is shown as good if it is only that checks pass more often."""
    moved = [measure for measure in (report.effects, *report.checks) if measure.direction]
    is_better = any(each is not report.effects for each in moved) and not any(
        each.direction == "less" for each in report.checks
    )
    title, tone = conclusion_word(report.conclusion)
    return TonedText(title, "good" if is_better else tone)


def conclusion_word(conclusion: str | None) -> TonedText:
    return TonedText((conclusion or "unfinished").replace("_", " "), _TONES.get(conclusion or "", "warning"))


def what_was_tried(report: Report) -> str:
    change = ", ".join(report.changes) or "no change"
    times = f", {report.repeat} times each" if report.repeat > 1 else ""
    control = {"unchanged": "beside a control", "rebuilt": "beside the agent rebuilt from each trace"}
    beside = control.get(report.control_kind or "", "with no control")
    return f"{change}, on {counted(report.counts.items, 'item')}{times}, {beside}"


def stored_change(experiment: StoredExperiment) -> str:
    definition = experiment.definition
    if experiment.kind != "change":
        return f"{experiment.kind} of {str(definition.get('trace_id'))[:8]}"
    changes = definition.get("changes")
    words = [*(changes if isinstance(changes, list) else ()), definition.get("program")]
    return ", ".join(str(each) for each in words if each) or "no change"


def item_counts(report: Report) -> str:
    counts = report.counts
    others = (f"{getattr(counts, name):,} {words}" for name, words in _STATES.items() if getattr(counts, name))
    return ", ".join([f"{counts.compared:,} compared", f"{counts.flagged:,} flagged", *others])


def group_count(group: ChangeGroup) -> str:
    return f"{group.count:,}" + (f" (control: {group.control:,})" if group.control else "")


def measure_label(measure: Measure) -> str:
    return f"{measure.label} (model-labelled)" if measure.model_labelled else measure.label


def rate_words(rate: ArmRate | None) -> str:
    return "" if rate is None else f"{rate.count:,}/{rate.total:,} {percent(rate.rate)}"


def percent(share: float) -> str:
    return f"{share * 100:.1f}".removesuffix(".0") + "%"


def difference_words(measure: Measure) -> str:
    """Format a difference in percentage points, with its 95% interval."""
    low, high = measure.interval
    return "" if measure.difference is None else f"{signed(measure.difference)} ({signed(low)} to {signed(high)})"


def p_words(measure: Measure) -> str:
    return "" if measure.p_value is None else f"{measure.p_value:.2g}"


def totals_rows(report: Report) -> Iterator[TotalsRow]:
    """The means for one rerun."""
    if (change := report.change) is None:
        return
    control = report.control
    spellings: dict[str, tuple[str, Callable[[float], str]]] = {
        "cost": ("cost", dollars_apart(change.cost, control.cost if control else None)),
        "input_tokens": ("tokens in", "{:,.0f}".format),
        "output_tokens": ("tokens out", "{:,.0f}".format),
        "steps": ("steps", "{:,.1f}".format),
        "latency_ms": ("latency", lambda milliseconds: elapsed(round(milliseconds * 1e6))),
    }
    for name, (label, spell) in spellings.items():
        before, after = getattr(control, name, None), getattr(change, name)
        words = ["unknown" if value is None else spell(value) for value in (before, after)]
        difference = f"{round(100 * (after / before - 1)):+,}%" if before and after is not None else ""
        yield TotalsRow(label, words[0] if control else "", words[1], difference, before, after)


def substitutes_words(report: Report) -> str | None:
    change, control = report.change, report.control
    if change is None:
        return None
    if not (change.substitutes or (control and control.substitutes)):
        return "No tool result was a substitute."
    in_control = f" (control: {control.substitutes:,} of {control.tool_calls:,})" if control else ""
    resting = sum(item.flagged and item.substitutes > 0 for item in report.items)
    flagged = f"; {resting:,} of the flagged items had one" if report.counts.flagged else ""
    return (
        f"Substitutes were {change.substitutes:,} of {counted(change.tool_calls, 'tool result')}{in_control}{flagged}."
    )


def spending_words(spending: Spending) -> str:
    calls = counted(spending.calls, "model call")
    if not spending.unpriced_calls:
        return f"{dollars(spending.spent)} on {calls}"
    return f"at least {dollars(spending.spent)} on {calls}" if spending.spent else f"{calls} of unknown price"


def worth_a_look(report: Report) -> list[ReportItem]:
    """The flagged items, or if there are none, those in which anything happened."""
    return [item for item in report.items if item.flagged] or [item for item in report.items if item.summary]


def skipped_by_cause(report: Report) -> Iterator[tuple[str, SkippedItem]]:
    """Yield a count in words for each cause, with its first item."""
    for cause, count in Counter(item.cause for item in report.skipped).items():
        yield f"{count:,} {_STATES[cause]}", next(item for item in report.skipped if item.cause == cause)


def advice(report: Report) -> Iterator[str]:
    if report.suggested_ignores:
        options = " ".join(f"--ignore {pattern}" for pattern in report.suggested_ignores)
        yield f"Some effects differ only in their wording. If that does not matter, add {options}."
    yield from report.notices


def short_reference(reference: str) -> str:
    return reference if reference.startswith("conversation:") else reference[:8]
