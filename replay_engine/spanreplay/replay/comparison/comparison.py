"""The comparison of two runs: the verdict on their steps, their effects, and the JSON that reports both."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import dropwhile, takewhile
from typing import Literal, TypeAlias

from msgspec.structs import replace

from spanreplay.errors import NotReplayableError, UsageError
from spanreplay.messages import ToolCall
from spanreplay.messages.jsontext import JsonObject
from spanreplay.recording import ModelStep, Recording, Step, ToolStep
from spanreplay.recording.conversation import TurnStep, why_stale
from spanreplay.recording.cost import cost_of
from spanreplay.recording.report import duration_ns, milliseconds, plain, usage_json, usage_known, usage_of
from spanreplay.replay.comparison.align import Alignment
from spanreplay.replay.comparison.base import AfterEdit, By, ComparisonBase, checked_by, effects_json
from spanreplay.replay.comparison.blueprints import BlueprintChange, blueprint_changes
from spanreplay.replay.comparison.declarations import ToolDeclarations
from spanreplay.replay.comparison.effects import EffectComparison, effects_of
from spanreplay.replay.comparison.fields import FieldChange, Ignore
from spanreplay.replay.comparison.pairs import SUBSTITUTES, CallChange, Pair
from spanreplay.replay.comparison.phrases import describe
from spanreplay.replay.comparison.sequences import Words, word_diff

Verdict: TypeAlias = Literal["identical", "answer_changed", "diverged", "failed"]


@dataclass(frozen=True, kw_only=True)
class Comparison(ComparisonBase):
    verdict: Verdict
    diverged_at: int | None  # in the original's numbering
    first: Pair | None = field(repr=False)  # the pair that stands there
    pairs: tuple[Pair, ...] = field(repr=False)
    original: Recording = field(repr=False)
    rerun: Recording = field(repr=False)
    ignore: Ignore = field(repr=False, compare=False)
    declarations: ToolDeclarations = field(default=ToolDeclarations(), repr=False)
    by: By = "steps"  # what an exit status, a suite and a repeat follow

    @property
    def reason(self) -> str | None:
        """Why the rerun failed or was stopped."""
        lineage = self.rerun.lineage
        return (lineage.failure or lineage.stopped) if lineage else None

    @property
    def where(self) -> str | None:
        """The place of the first difference, in words."""
        return None if self.diverged_at is None else f"step {self.diverged_at}"

    @property
    def headline(self) -> str | None:
        """The first difference in a few words, such as `refund_order: amount 129.5 → 64.75`. It holds trace text."""
        pair = self.first
        if pair is None:
            return self.reason
        if pair.status == "unused":
            return "the rerun ended before this step"
        if pair.status == "reworded" and self.verdict == "diverged" and self.reason is None:
            return "a sub-agent answers in other words, so its tool has another result"
        return describe(pair, *self.parting)

    @property
    def turns(self) -> dict[int, Comparison]:
        """A run is one turn, so that this can be read like the comparison of two conversations."""
        return {1: self}

    def to_dict(self) -> JsonObject:
        """What `spanreplay diff --json` prints. Prices are looked up only if tokens were paid for or differ."""
        original, rerun = self.original, self.rerun
        before, after = original.usage, rerun.usage
        counted = usage_known(original) and usage_known(rerun)
        took_before, took_after = duration_ns(original.steps), duration_ns(rerun.steps)
        return {
            "verdict": self.verdict,
            "diverged_at": self.diverged_at,
            "first_difference": self.headline,
            "reason": self.reason,
            **effects_json(self),
            "original": _run_json(original),
            "rerun": _run_json(rerun),
            "calls": [change.to_dict() for change in self.calls],
            "answer": {
                "changed": self.answer_changed,
                "words": [{"change": words.change, "text": words.text} for words in self.answer_diff],
                "fields": [plain(field) for field in self.answer_fields],
            },
            "blueprint_changes": [plain(change) for change in self.blueprint_changes],
            "change": {
                "input_tokens": after.input_tokens - before.input_tokens if counted else None,
                "output_tokens": after.output_tokens - before.output_tokens if counted else None,
                "cost": self.cost_change,
                "duration_ms": None
                if took_before is None or took_after is None
                else milliseconds(took_after - took_before),
            },
            "spent": {
                "model_calls": len(self.paid_calls),
                "usage": usage_json(usage_of(self.paid_calls)),
                "cost": self.spent,
            },
            "ignored": list(self.ignore.patterns),
            "read_only": list(self.declarations.read_only),
            "pairs": [pair.to_dict() for pair in self.pairs],
        }

    @cached_property
    def effect_comparison(self) -> EffectComparison:
        """The effects of the two runs, compared.

        Steps beneath a tool that only one of the runs went into are left out, as they are from the verdict.
        """
        only_original = {pair.original.index for pair in self.unchecked if pair.original}
        only_rerun = {pair.rerun.index for pair in self.unchecked if pair.rerun}
        before = effects_of(self.original, self.declarations)
        after = effects_of(self.rerun_with_first_sources, self.declarations)
        return EffectComparison(
            [effect for effect in before if effect.step not in only_original],
            [effect for effect in after if effect.step not in only_rerun],
            self.ignore,
            stopped_early=self.reason is not None or (_unfinished(self.rerun) and not _unfinished(self.original)),
            why_stale=why_stale([self.rerun]),
        )

    @cached_property
    def rerun_with_first_sources(self) -> Recording:
        """The rerun, in which a result that was served from an earlier rerun has the source that it had there.

        A simulated result or a made-up error does not become real by being replayed.
        """
        first = {
            pair.rerun.index: pair.original.source
            for pair in self.pairs
            if isinstance(pair.original, ToolStep) and pair.original.source in ("miss", "override", *SUBSTITUTES)
            if pair.status == "same" and pair.rerun and pair.rerun.source in ("recorded", "stale")
        }
        steps = (replace(step, source=first[step.index]) if step.index in first else step for step in self.rerun.steps)
        return replace(self.rerun, steps=tuple(steps))

    @property
    def strict_failures(self) -> list[str]:
        """What `--strict` holds against a rerun with the same effects."""
        failures = [f"step {step.index}: the result of {step.name} is {step.source}" for step in self.substitutes]
        return [*failures, "the answer changed"] if self.answer_changed else failures

    @cached_property
    def after_edit(self) -> AfterEdit | None:
        """What the agent made of the first result that the rerun replaced, if it replaced one."""
        return after_first_edit([(None, self)])

    @cached_property
    def parting(self) -> tuple[Step | None, Step | None]:
        """What the original and the rerun did at the first difference."""
        return self.parting_at(self.first) if self.first else (None, None)

    def parting_at(self, at: Pair) -> tuple[Step | None, Step | None]:
        """Return what the original and the rerun did at a pair.

        Where one run has a model call that the other lacks, the other's next one is what it decided instead.
        """
        left, right = at.original, at.rerun
        if isinstance(at.step, ModelStep):
            following = dropwhile(lambda pair: pair is not at, self.pairs)
            for pair in takewhile(lambda pair: pair.depth >= at.depth, following):
                if pair.depth == at.depth and pair.status != "retried" and isinstance(pair.step, ModelStep):
                    left, right = left or pair.original, right or pair.rerun
        return left, right

    @cached_property
    def calls(self) -> tuple[CallChange, ...]:
        """The tool calls that were added, dropped, changed, or left unused because the rerun ended early."""
        return tuple(change for pair in self.pairs for change in _call_changes(pair))

    @property
    def unchecked(self) -> tuple[Pair, ...]:
        """Guardrails without a verdict, and steps beneath a tool that only one of the runs went into."""
        return tuple(pair for pair in self.pairs if pair.status == "unchecked")

    @cached_property
    def answer_changed(self) -> bool:
        return not self.ignore.same(None, self.original.output or "", self.rerun.output or "")

    @cached_property
    def answer_diff(self) -> tuple[Words, ...]:
        return word_diff(self.original.output or "", self.rerun.output or "")

    @cached_property
    def answer_fields(self) -> tuple[FieldChange, ...]:
        """What differs, where both answers are JSON."""
        changes = self.ignore.changes(None, self.original.output or "", self.rerun.output or "")
        return tuple(change for change in changes if change.path)

    @cached_property
    def blueprint_changes(self) -> tuple[BlueprintChange, ...]:
        return blueprint_changes(self.pairs)

    @property
    def live_calls(self) -> tuple[ModelStep, ...]:
        """The model calls that the rerun really made, and paid for."""
        return tuple(step for step in self.rerun.model_steps if step.source == "live")

    @property
    def paid_calls(self) -> tuple[ModelStep, ...]:
        """The live calls, and those of a simulator."""
        return (*self.live_calls, *(self.rerun.lineage.simulator_calls if self.rerun.lineage else ()))

    @cached_property
    def same_bill(self) -> bool:
        """Whether the same models used the same tokens, so that no price is needed to say that the cost is equal."""
        return _bill(self.original) == _bill(self.rerun)

    @property
    def cost_change(self) -> float | None:
        """How much more the rerun costs as a whole run, in US dollars; None where a price is unknown."""
        if self.same_bill and usage_known(self.rerun):
            return 0.0
        before, after = cost_of(self.original.steps), cost_of(self.rerun.steps)
        return None if before is None or after is None else round(after - before, 12)


def compare(
    original: Recording,
    rerun: Recording,
    *,
    ignore: Iterable[str] = (),
    read_only: Iterable[str] = (),
    by: By = "steps",
) -> Comparison:
    """Compare the steps and the effects of any two runs.

    `ignore` names volatile fields, as `Ignore` describes, and `read_only` the tools whose calls are no effects.
    """
    if not (isinstance(original, Recording) and isinstance(rerun, Recording)):
        raise UsageError("compare takes two recordings. A Replay and a rerun's result each have one, as `.recording`.")
    declarations = ToolDeclarations.of(read_only, ignore)
    ignored = Ignore(declarations.ignore)
    failed = rerun.lineage is not None and rerun.lineage.failure is not None
    stopped = rerun.lineage is not None and rerun.lineage.stopped is not None
    _require_content(original)
    if not (failed or stopped):
        _require_content(rerun)

    alignment = Alignment(original, rerun, ignored)
    first = alignment.first
    verdict: Verdict
    if failed:
        verdict = "failed"
    elif stopped or alignment.decisions_differ:
        verdict = "diverged"
    else:
        verdict = "answer_changed" if first else "identical"
    return Comparison(
        verdict=verdict,
        diverged_at=first.at if first else None,
        first=first,
        pairs=tuple(alignment.pairs),
        original=original,
        rerun=rerun,
        ignore=ignored,
        declarations=declarations,
        by=checked_by(by),
    )


def after_first_edit(turns: Sequence[tuple[int | None, Comparison]]) -> AfterEdit | None:
    """Follow an edit through the comparisons of some turns, each with its number. A single run has none."""
    located = [
        (pair.at if number is None else str(TurnStep(number, pair.at)), pair, turn)
        for number, turn in turns
        for pair in turn.pairs
    ]
    following = list(dropwhile(lambda each: not (each[1].rerun and each[1].rerun.source == "override"), located))
    if not following:
        return None
    edited_at = following[0][0]
    later = [(at, pair, turn) for at, pair, turn in following[1:] if _agent_chose(pair)]
    for at, pair, turn in later:
        if pair.is_decision:
            what = describe(pair, *turn.parting_at(pair))
            return AfterEdit(edited_at, at, f"the first changed decision is at step {at}: {what}")
    earlier = located[: -len(following)]
    had_changed = any(_agent_chose(pair) and pair.is_decision for _, pair, _ in earlier)
    none = "no further decision" if had_changed else "no decision"
    if any(turn.reason is not None for _, turn in turns):
        return AfterEdit(edited_at, None, f"{none} had changed when the rerun ended")
    if any(isinstance(pair.rerun, ModelStep) and pair.rerun.source == "stale" for _, pair, _ in later):
        return AfterEdit(edited_at, None, f"{none} could change, since the replies are the recorded ones")
    if any(turn.answer_changed for _, turn in turns):
        return AfterEdit(edited_at, None, f"{none} changed, but the answer did")
    return AfterEdit(edited_at, None, f"{none} changed")


def _run_json(run: Recording) -> JsonObject:
    return {
        "trace_id": run.trace_id,
        "output": run.output,
        "error": run.error,
        "usage": usage_json(run.usage),
        "duration_ms": milliseconds(duration_ns(run.steps)),
    }


def _unfinished(run: Recording) -> bool:
    return any(agent.outcome == "unfinished" for agent in run.agents[-1:])


def _agent_chose(pair: Pair) -> bool:
    """Whether a step was the agent's own choice, and not an edit, a consequence of a reply, or an early end."""
    if pair.status == "unused" or (isinstance(pair.step, ToolStep) and pair.step.call_id is not None):
        return False
    return pair.rerun is None or (pair.rerun.source not in ("override", "miss") and pair.rerun.error is None)


def _require_content(recording: Recording) -> None:
    for gap in recording.blocking_gaps("recorded"):
        raise NotReplayableError(f"Trace {recording.trace_id} cannot be compared. {gap.message} {gap.fix}")
    if not recording.steps:
        raise NotReplayableError(f"Trace {recording.trace_id} cannot be compared: it holds no steps of an agent.")


def _bill(recording: Recording) -> Counter[object]:
    answered = ((step, step.response) for step in recording.model_steps if step.response)
    return Counter((step.route.provider, reply.model or step.request.model, reply.usage) for step, reply in answered)


def _call_changes(pair: Pair) -> Iterable[CallChange]:
    if isinstance(pair.step, ToolStep) and pair.step.call_id is not None:
        return  # the model step that asked for it has the change
    unreached = pair.status == "unused" or (pair.rerun is not None and pair.rerun.error is not None)
    for found in pair.differences:
        name = found.tool or ""
        if found.kind == "call_added":
            yield CallChange(change="added", at=pair.at, call=ToolCall(name, found.after or ""))
        elif found.kind == "call_dropped":
            call = ToolCall(name, found.before or "")
            yield CallChange(change="unused" if unreached else "dropped", at=pair.at, call=call)
        elif found.kind == "arguments":
            yield CallChange(change="changed", at=pair.at, call=ToolCall(name, found.after or ""), fields=found.fields)
