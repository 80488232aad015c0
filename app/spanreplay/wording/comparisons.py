"""A comparison in words: its verdict, its effects, the marks beside its steps, and what it could not check."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from spanreplay.recording import GuardrailStep, Recording
from spanreplay.recording.conversation import turns_of
from spanreplay.replay.check_results import CheckResult
from spanreplay.replay.comparison import Comparison, EffectChange, Pair, effects_headline
from spanreplay.replay.comparison.blueprints import BlueprintChange
from spanreplay.replay.comparison.conversation import AnyComparison, ConversationComparison
from spanreplay.replay.comparison.sequences import Words
from spanreplay.text.counting import counted
from spanreplay.text.suggestions import nearest
from spanreplay.wording.commands import shell_word
from spanreplay.wording.phrases import Phrase, Tone, TonedText, phrase
from spanreplay.wording.steps import STOPPED, call_words


class Mark(NamedTuple):
    sign: str
    tone: Tone
    meaning: str


MARKS = {
    "same": Mark(" ", "plain", ""),
    "reworded": Mark("≈", "warning", "other text"),
    "changed": Mark("≠", "bad", "changed"),
    "added": Mark("+", "good", "added"),
    "dropped": Mark("-", "bad", "dropped"),
    "unused": Mark("·", "quiet", "not reached"),
    "retried": Mark("↻", "quiet", "retried"),
    "unchecked": Mark("?", "warning", "not checked"),
}
STALE_ANSWER = "stale: the recorded one, which knows nothing of the change"
STALE_INPUT = "answers the old reply"
_VERDICTS = {
    "identical": TonedText("✓ identical", "good"),
    "answer_changed": TonedText("≈ answer changed", "warning"),
    "diverged": TonedText("✗ diverged", "bad"),
    "failed": TonedText("✗ failed", "bad"),
}
_EFFECT_MARKS = {"same": TonedText("✓", "good"), "changed": TonedText("✗", "bad"), "unknown": TonedText("?", "warning")}


def was_stopped(comparison: AnyComparison) -> bool:
    """Whether the verdict is `failed` only because the rerun was interrupted."""
    lineage = turns_of(comparison.rerun)[-1].lineage
    return comparison.verdict == "failed" and lineage is not None and lineage.interrupted


def verdict_title(comparison: AnyComparison) -> TonedText:
    if was_stopped(comparison):
        return TonedText(f"■ {STOPPED.text}", STOPPED.tone)
    said, at = _VERDICTS[comparison.verdict], comparison.where
    return said if at is None or comparison.verdict == "failed" else TonedText(f"{said.text} at {at}", said.tone)


def verdict_summary(comparison: AnyComparison) -> str:
    if was_stopped(comparison):
        return "it was interrupted before its end, so nothing was tested"
    if comparison.verdict == "failed":
        return "nothing was tested"
    return comparison.headline or "the same decisions and the same answer"


def effects_title(comparison: AnyComparison) -> TonedText:
    """Name the effects, in colour only if they decide the outcome or have changed."""
    mark = _EFFECT_MARKS["unknown" if comparison.effect_comparison.empty else comparison.effects]
    stands_out = comparison.by == "effects" or comparison.effects == "changed"
    return TonedText(f"{mark.text} {effects_headline(comparison)}", mark.tone if stands_out else "plain")


def check_title(check: CheckResult) -> TonedText:
    if check.value is None:
        return TonedText(f"? unchecked: {check.check}", "warning")
    return TonedText("✓ check passed", "good") if check.value else TonedText("✗ check failed", "bad")


def effects_facts(comparison: AnyComparison) -> Phrase:
    """How many effects there are, and how much of the rerun rests on substitutes."""
    effects = comparison.effect_comparison
    before, after = len(effects.original), len(effects.rerun)
    count = counted(after, "effect") if before == after else f"{before:,} → {counted(after, 'effect')}"
    return phrase(
        TonedText(count, "quiet") if before or after else None,
        TonedText("in another order", "quiet") if effects.reordered else None,
        TonedText(substitutes_words(comparison), "warning"),
    )


def substitutes_words(comparison: AnyComparison) -> str:
    sources = Counter(step.source for step in comparison.substitutes)
    each = ", ".join(f"{count:,} {source}" for source, count in sources.items())
    return f"{counted(sources.total(), 'substitute')} ({each})" if sources else ""


def effect_words(change: EffectChange) -> str:
    fields = ", ".join(str(field) for field in change.fields if field.path)
    return f"{change.call.name}: {fields}" if fields else call_words(change.call)


def effect_turn(change: EffectChange) -> str:
    """Say in which turn a changed effect came. For a single run it is empty."""
    effect = change.rerun or change.original
    return f"turn {effect.turn}" if effect and effect.turn else ""


def turn_title(comparison: ConversationComparison, number: int) -> TonedText:
    """Say in a word or two how one turn of the original came out."""
    if number in comparison.turns:
        return verdict_title(comparison.turns[number])
    skipped = any(later > number for later in comparison.turns) or comparison.reason is None
    return TonedText("- not in the rerun", "bad") if skipped else TonedText("· not reached", "quiet")


def effects_advice(comparison: AnyComparison) -> list[str]:
    effects, advice = comparison.effect_comparison, []
    if patterns := effects.suggested_ignores:
        options = " ".join(f"--ignore {shell_word(pattern)}" for pattern in patterns)
        advice.append(f"Only the wording of an argument differs. If that does not matter, add {options}")
    if effects.changes and comparison.by == "effects" and not comparison.declarations.read_only:
        advice.append("Every call counts as an effect until its tool is declared with --read-only or `tools set`.")
    return advice + _mistyped_declarations(comparison)


def _mistyped_declarations(comparison: AnyComparison) -> list[str]:
    """Find the patterns that look mistyped.

    A pattern may be meant for other runs, so it is named only if it is nearly the name of a changed effect.
    """
    changed = {change.call.name for change in comparison.effect_changes}
    agents = (agent for turn in (*turns_of(comparison.original), *turns_of(comparison.rerun)) for agent in turn.agents)
    known = changed | {tool.name for agent in agents for tool in agent.blueprint.tools}
    return [
        f"The read-only pattern {pattern} matches no tool of these runs. Did you mean {meant}?"
        for pattern in comparison.declarations.read_only
        if not any(fnmatchcase(name, pattern) for name in known) and (meant := nearest(pattern, changed, cutoff=0.85))
    ]


def setting_name(change: BlueprintChange) -> str:
    return change.setting.replace("served_model", "served by")


def not_checked(comparison: Comparison) -> list[str]:
    guardrails = dict.fromkeys(p.step.name for p in comparison.unchecked if isinstance(p.step, GuardrailStep))
    notes = [f"guardrail {name}: one of the runs has no verdict of it" for name in guardrails]
    if beneath := sum(not isinstance(pair.step, GuardrailStep) for pair in comparison.unchecked):
        notes.insert(0, f"{counted(beneath, 'step')} beneath a tool that only one of the runs went into")
    return notes


def hidden(pairs: Sequence[Pair]) -> str:
    statuses, count = {pair.status for pair in pairs}, counted(len(pairs), "step")
    if statuses == {"unused"}:
        return f"{count} not reached"
    differing = sum(pair.differs for pair in pairs)
    return f"{count}, of which {differing:,} differ" if differing else f"{count} with no difference"


def answer_is_stale(rerun: Recording) -> bool:
    agent = rerun.agents[-1]
    last = next((step for step in reversed(rerun.model_steps) if step.parent == agent.index), agent)
    return last.source == "stale"


def alike(diff: Sequence[Words]) -> bool:
    """Whether two texts share enough words for a word diff to help."""
    same, removed, added = (sum(len(w.text) for w in diff if w.change == kind) for kind in ("same", "removed", "added"))
    return same > 0 and 2 * same >= min(removed, added)
