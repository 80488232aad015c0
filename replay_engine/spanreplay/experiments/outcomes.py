"""What an experiment keeps of a rerun. The rerun itself is stored as a trace."""

from __future__ import annotations

from collections.abc import Iterator

from spanreplay.experiments.records import RerunFacts, RerunRecord
from spanreplay.experiments.selection import checksum
from spanreplay.recording import ModelStep, ToolStep
from spanreplay.recording.cost import cost_of
from spanreplay.recording.report import usage_known, usage_of
from spanreplay.replay.comparison.conversation import AnyComparison
from spanreplay.replay.comparison.effects import EffectComparison
from spanreplay.replay.comparison.phrases import shortened
from spanreplay.replay.conversations.result import AnyResult
from spanreplay.replay.repeat import decided_otherwise, tells_something

LONGEST_QUOTE = 400
_LONGEST_ANSWER = 120
_MOST_NOTICES = 5
# These are about one call of one rerun. The report counts substitutes, and the rerun itself has the rest.
_ROUTINE_NOTICES = (
    *("similar_call", "borrowed_call", "ignored_values_differ", "read_after_new_effect", "replacement_unused"),
    *("live_from_difference", "live_from_new_call", "retrieval_served", "embeddings_served"),
)


def record_of(result: AnyResult) -> RerunRecord:
    comparison = result.comparison
    effects = comparison.effect_comparison
    changed = decided_otherwise(comparison) if tells_something(comparison) else None
    steps = [step for turn in result.turns for step in turn.steps]
    usage = usage_of(steps) if all(usage_known(turn.recording) for turn in result.turns) else None
    provider_failed = result.verdict == "failed" and any(call.error for call in comparison.paid_calls)
    never_began = result.verdict == "failed" and not any(isinstance(step, ModelStep) for step in steps)
    ineffective = result.coverage.ineffective
    facts = RerunFacts(
        reference=result.reference,
        trace_ids=tuple(turn.trace_id for turn in result.turns),
        verdict=result.verdict,
        effects=result.effects,
        changed=changed,
        labels=tuple(dict.fromkeys(_labels(comparison))) if changed else (),
        effects_checksum=checksum(repr(sorted(effects.ignore.call_key(effect.call) for effect in effects.rerun))),
        no_effects=effects.empty,
        checks=tuple(check.value for check in result.checks),
        not_changed=bool(ineffective),
        retry=provider_failed
        or never_began
        or any(check.error and check.check.model_labelled for check in result.checks),
        cost=cost_of(steps),
        input_tokens=usage.input_tokens if usage else None,
        output_tokens=usage.output_tokens if usage else None,
        steps=len(steps),
        latency_ms=round(sum(max(call.end_ns - call.start_ns, 0) for call in comparison.live_calls) / 1e6, 3),
        tool_calls=sum(isinstance(step, ToolStep) for step in steps),
        substitutes=len(comparison.substitutes),
        suggested_ignores=effects.suggested_ignores,
    )
    quotes = {
        "summary": (effects.summary if comparison.by == "effects" else comparison.headline) if changed else None,
        "answer": shortened(result.output or "", _LONGEST_ANSWER) if False in facts.checks else None,
        "error": comparison.reason or " ".join(map(str, ineffective)),
        **{f"check_{place}": check.reason for place, check in enumerate(result.checks) if check.value is not True},
    }
    notices = "\n".join(
        shortened(words, LONGEST_QUOTE) for words in list(dict.fromkeys(_notices(result)))[:_MOST_NOTICES]
    )
    short = {name: shortened(text or "", LONGEST_QUOTE) for name, text in quotes.items()}
    return RerunRecord(facts, {name: text for name, text in (short | {"notices": notices}).items() if text})


def _notices(result: AnyResult) -> Iterator[str]:
    for turn in result.turns:
        lineage = turn.recording.lineage
        yield from (str(each) for each in (lineage.notices if lineage else ()) if each.code not in _ROUTINE_NOTICES)
        if turn.store_refusal:
            yield turn.store_refusal


def _labels(comparison: AnyComparison) -> Iterator[str]:
    """Say what changed without its values, so that runs which changed alike fall into one group."""
    if comparison.effect_comparison.changes:
        yield from _effect_labels(comparison.effect_comparison)
    elif decision := next((pair for pair in comparison.pairs if pair.is_decision), None):
        tools = sorted({found.tool for found in decision.differences if found.tool})
        yield f"the same effects, with other calls of {_named(tools)}" if tools else "the same effects, by other steps"
    else:
        yield "stops short of the original's end"


def _effect_labels(effects: EffectComparison) -> Iterator[str]:
    added, dropped = (
        _named(sorted({change.call.name for change in effects.changes if change.change == kind}))
        for kind in ("added", "dropped")
    )
    if added and dropped:
        yield f"calls {added} where the original called {dropped}"
    elif added or dropped:
        yield f"adds a call of {added}" if added else f"drops a call of {dropped}"
    for change in effects.changes:
        if change.change == "changed":
            # Only the outermost names: a key further in may be the run's own data.
            names = sorted({field.path.partition("[")[0].partition(".")[0] for field in change.fields} - {""})
            other = f"another {_named(names)}" if names else "other arguments"
            yield f"calls {_named([change.call.name])} with {other}"


def _named(names: list[str]) -> str:
    return shortened(", ".join(f"`{name}`" for name in names))
