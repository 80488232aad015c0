"""Making the report from what an experiment has stored: its groups, its totals, and its items, worst first."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from spanreplay.catalog.values import ConversationSummary
from spanreplay.checks.expectations import Expectations
from spanreplay.experiments.measures import CHANGED, conclude, measure_all, passes
from spanreplay.experiments.records import (
    ArmName,
    Definition,
    ItemRecord,
    RerunFacts,
    RerunRecord,
    definition_of,
    load_items,
)
from spanreplay.experiments.report import (
    ArmTotals,
    ChangeGroup,
    GroupKind,
    ItemCheck,
    ItemCounts,
    Report,
    ReportItem,
    SkippedItem,
)
from spanreplay.experiments.selection import conversation_around
from spanreplay.replay.check_results import CheckSpec
from spanreplay.replay.comparison import By, ToolDeclarations
from spanreplay.store import Store
from spanreplay.store.experiments import StoredExperiment

_MASKED_OUT = "The reason went when the store was masked."
_MOST_NOTICES = 5
_FAILED = "the rerun failed"
_UNKNOWN = "the rerun ended early or on stale replies, so its effects are unknown"


class Severity(NamedTuple):
    """How bad an item is. Each field is a share of its reruns, and the first three are beyond the control's."""

    fails_a_check: float
    changes: float
    breaks_down: float
    ever_fails_a_check: float
    ever_changes: float
    ever_breaks_down: float

    @property
    def flagged(self) -> bool:
        return bool(self.fails_a_check or self.changes)


def make_report(stored: StoredExperiment, items: Sequence[ItemRecord]) -> Report:
    definition = definition_of(stored)
    specs = definition.checks.specs()
    skipped = {item.trace_id: found for item in items if (found := _skipped(item))}
    live = [item for item in items if item.trace_id not in skipped]
    ran = [item for item in live if all(item.of_arm(arm) for arm in item.arms)]
    ranked = sorted(((_severity(item, len(specs)), item) for item in ran), key=lambda pair: pair[0], reverse=True)
    worst_first = tuple(_report_item(item, severity, specs) for severity, item in ranked)
    states = Counter("pending" if item.missing(definition.repeat) else _state(item) for item in live)
    counts = ItemCounts(
        items=max(stored.item_count, len(items)),
        deleted=max(stored.item_count - len(items), 0),
        flagged=sum(item.flagged for item in worst_first),
        **states,
        **Counter[str](each.cause for each in skipped.values()),
    )
    measures = measure_all(ran, definition, finished=not counts.pending)
    conclusion, reasons = conclude(measures, ran, counts)
    whole = [item for item in ran if all(_ended(item, arm) for arm in item.arms)]
    reruns = [rerun for item in ran for rerun in item.reruns.values()]
    return Report(
        name=stored.name,
        conclusion=conclusion,
        reasons=reasons,
        could_have_missed=max(measure.could_have_missed for measure in measures),
        effects=measures[0],
        groups=_groups([item for _, item in ranked], specs),
        checks=tuple(measures[1:]),
        change=_totals(whole, "change"),
        control=_totals(whole, "control"),
        counts=counts,
        changes=_changes(definition, items),
        by=definition.by,
        read_only=definition.read_only,
        ignore=definition.ignore,
        repeat=definition.repeat,
        control_kind=next((item.facts.control for item in live if item.facts.control), None),
        finished=not counts.pending,
        created_at=stored.created_at,
        spending=stored.spending,
        suggested_ignores=_most_common(name for rerun in reruns for name in rerun.facts.suggested_ignores),
        notices=_most_common(words for rerun in reruns for words in rerun.quotes.get("notices", "").splitlines()),
        skipped=tuple(skipped.values()),
        items=worst_first,
    )


def _changes(definition: Definition, items: Iterable[ItemRecord]) -> tuple[str, ...]:
    """Describe the experiment's changes.

    The definition says only that the prompt changed. The items say how, if it is the same way in all.
    """
    spelled = {item.quotes["prompt"] for item in items if "prompt" in item.quotes}
    prompt = spelled.pop() if len(spelled) == 1 else "prompt"
    program = [f"through {definition.program}"] if definition.program else []
    return (*(prompt if words == "prompt" else words for words in definition.changes), *program)


def _most_common(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(text for text, _ in Counter(texts).most_common(_MOST_NOTICES))


def _skipped(item: ItemRecord) -> SkippedItem | None:
    if item.facts.skipped:
        reason = item.quotes.get("reason", _MASKED_OUT)
        return SkippedItem(original=item.reference, trace_id=item.trace_id, cause=item.facts.skipped, reason=reason)
    for rerun in item.of_arm("change"):
        if rerun.facts.not_changed:
            reason = rerun.quotes.get("error", _MASKED_OUT)
            return SkippedItem(original=item.reference, trace_id=item.trace_id, cause="not_changed", reason=reason)
    return None


def _ended(item: ItemRecord, arm: ArmName) -> list[RerunFacts]:
    return [rerun.facts for rerun in item.of_arm(arm) if rerun.facts.changed is not None]


def _state(item: ItemRecord) -> str:
    if CHANGED.paired(item):
        return "compared"
    return "failed" if any(rerun.facts.verdict == "failed" for rerun in item.reruns.values()) else "unknown"


def _severity(item: ItemRecord, check_count: int) -> Severity:
    change, control = ([rerun.facts for rerun in item.of_arm(arm)] for arm in ("change", "control"))

    def share(holds: Iterable[object]) -> float:
        return fmean([bool(each) for each in holds] or [0])

    questions = [passes(place) for place in range(check_count)]
    losses = [(each.baseline(item).value, each.rate(item, "change").value) for each in questions]
    labels = {label for rerun in change for label in rerun.labels}
    beyond = [
        share(label in rerun.labels for rerun in change) - share(label in rerun.labels for rerun in control)
        for label in labels
    ]
    breaks_down = share(rerun.changed is None for rerun in change)
    return Severity(
        fails_a_check=sum(max((1 if old is None else old) - new, 0) for old, new in losses if new is not None),
        changes=max([0.0, *beyond]),
        breaks_down=max(breaks_down - share(rerun.changed is None for rerun in control), 0),
        ever_fails_a_check=share(False in rerun.checks for rerun in change),
        ever_changes=share(rerun.changed for rerun in change),
        ever_breaks_down=breaks_down,
    )


def _worst(reruns: Sequence[RerunRecord]) -> RerunRecord:
    def badness(rerun: RerunRecord) -> tuple[int, bool, bool]:
        return rerun.facts.checks.count(False), bool(rerun.facts.changed), rerun.facts.changed is None

    return max(reruns, key=badness)


def _report_item(item: ItemRecord, severity: Severity, specs: Sequence[CheckSpec]) -> ReportItem:
    rerun = _worst(item.of_arm("change"))
    control = _worst(item.of_arm("control")).facts if item.facts.control else None
    questions = [passes(place) for place in range(len(specs))]
    checks = tuple(
        ItemCheck(
            name=spec.name,
            arguments=spec.arguments,
            model_labelled=spec.model_labelled,
            value=question.of_rerun(rerun.facts),
            reason=rerun.quotes.get(f"check_{place}", ""),
            original=question.of_original(item),
            control=question.of_rerun(control) if control else None,
        )
        for place, (spec, question) in enumerate(zip(specs, questions, strict=True))
    )
    gains = (pair.difference > 0 for question in questions if (pair := question.paired(item)))
    return ReportItem(
        original=item.reference,
        rerun=rerun.facts.reference,
        control=control.reference if control else None,
        trace_id=item.trace_id,
        flagged=severity.flagged,
        improved=not severity.fails_a_check and any(gains),
        summary=_summary(rerun, checks, specs),
        input=item.quotes.get("input", ""),
        verdict=rerun.facts.verdict,
        effects=rerun.facts.effects,
        control_effects=control.effects if control else None,
        checks=checks,
        substitutes=rerun.facts.substitutes,
    )


def _summary(rerun: RerunRecord, checks: Sequence[ItemCheck], specs: Sequence[CheckSpec]) -> str:
    facts, quotes = rerun.facts, rerun.quotes
    named = list(zip(checks, specs, strict=True))
    parts = [check.reason or f"fails `{spec}`" for check, spec in named if check.value is False]
    if facts.changed:
        parts.append(quotes.get("summary") or "; ".join(facts.labels))
    elif facts.changed is None:
        parts.append(quotes.get("error") or (_FAILED if facts.verdict == "failed" else _UNKNOWN))
    else:
        parts += [check.reason or f"`{spec}` is unchecked" for check, spec in named if check.value is None]
    return "; ".join(parts) + (f" (answer: {quotes['answer']!r})" if "answer" in quotes else "")


def _happenings(item: ItemRecord, arm: ArmName, specs: Sequence[CheckSpec]) -> Iterator[tuple[GroupKind, str]]:
    """Yield what set any of the arm's reruns apart from the original."""
    for rerun in (each.facts for each in item.of_arm(arm)):
        yield from (("effects", label) for label in rerun.labels)
        if rerun.changed is None:
            yield ("failed", _FAILED) if rerun.verdict == "failed" else ("unknown", _UNKNOWN)
        for place, spec in enumerate(specs):
            before, after = passes(place).of_original(item), passes(place).of_rerun(rerun)
            if after is False and before is not False:
                yield "check_failed", f"fails `{spec}`" + (" where the original passed" if before else "")
            elif after and before is False:
                yield "check_fixed", f"passes `{spec}` where the original failed"


def _groups(worst_first: Sequence[ItemRecord], specs: Sequence[CheckSpec]) -> tuple[ChangeGroup, ...]:
    """Group the items by what changed, sorted by how much more often that came with the change than the control."""
    members: dict[tuple[GroupKind, str], list[str]] = {}
    for item in worst_first:
        for key in dict.fromkeys(_happenings(item, "change", specs)):
            members.setdefault(key, []).append(item.reference)
    in_control = Counter(key for item in worst_first for key in set(_happenings(item, "control", specs)))
    has_control = any(item.facts.control for item in worst_first)
    groups = (
        ChangeGroup(
            kind=kind,
            label=label,
            count=len(originals),
            control=in_control[kind, label] if has_control else None,
            originals=tuple(originals),
        )
        for (kind, label), originals in members.items()
    )
    return tuple(sorted(groups, key=lambda group: ((group.control or 0) - group.count, -group.count, group.label)))


def _totals(items: Sequence[ItemRecord], arm: ArmName) -> ArmTotals | None:
    by_item = [reruns for item in items if (reruns := _ended(item, arm))]
    if not (every := [rerun for reruns in by_item for rerun in reruns]):
        return None

    def mean(name: str) -> float | None:
        if any(getattr(rerun, name) is None for rerun in every):
            return None
        return fmean(fmean(getattr(rerun, name) for rerun in reruns) for reruns in by_item)

    return ArmTotals(
        reruns=len(every),
        cost=mean("cost"),
        input_tokens=mean("input_tokens"),
        output_tokens=mean("output_tokens"),
        steps=mean("steps") or 0.0,
        latency_ms=mean("latency_ms") or 0.0,
        tool_calls=sum(rerun.tool_calls for rerun in every),
        substitutes=sum(rerun.substitutes for rerun in every),
        reruns_with_substitutes=sum(rerun.substitutes > 0 for rerun in every),
    )


@dataclass(frozen=True)
class FlaggedItems:
    """The originals, worst first, and how the experiment judged them, so that their cases catch the same faults."""

    references: list[str | ConversationSummary]
    expect: Expectations
    declared: ToolDeclarations
    by: By


def flagged_items(store: Store, name: str) -> FlaggedItems:
    """Return the items to keep as regression cases.

    An item that a check shows improved is left out: its case would expect the fault that the change mended.
    """
    stored = store.experiments.get(name)
    definition = definition_of(stored)
    items = load_items(store, name)
    conversations = {item.trace_id for item in items if item.facts.conversation}
    kept = [item.trace_id for item in make_report(stored, items).items if item.flagged and not item.improved]
    return FlaggedItems(
        references=[conversation_around(store, each) if each in conversations else each for each in kept],
        expect=definition.checks,
        declared=ToolDeclarations.of(definition.read_only, definition.ignore),
        by=definition.by,
    )
