"""Differences in a few words. The words hold trace text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from spanreplay.recording import ModelStep, Step
from spanreplay.replay.comparison.fields import FieldChange
from spanreplay.replay.comparison.pairs import Difference, Pair

_LONGEST_PHRASE = 120
_FIELDS_NAMED = 3
_NOUNS = {"agent": "agent", "llm": "model call", "tool": "tool", "guardrail": "guardrail"}


def describe(pair: Pair, left: Step | None, right: Step | None) -> str:
    """Say how a pair differs, given what the original and the rerun did there."""
    if isinstance(left, ModelStep) and isinstance(right, ModelStep):
        ours, theirs = _choice(left), _choice(right)
        if left.response and right.response and ours != theirs and pair.status != "reworded":
            return f"the rerun {theirs} where the original {ours}"
    failure = [found for found in pair.differences if found.kind == "error"]
    decisions = failure or [found for found in pair.differences if found.kind != "text"] or pair.differences
    if not decisions:
        side = "original" if pair.original else "rerun"
        name = "" if pair.step.kind == "llm" else f": {pair.step.name}"
        return f"only the {side} has this {_NOUNS[pair.step.kind]}{name}"
    more = f" (and {len(decisions) - 1} more)" if len(decisions) > 1 else ""
    return _phrase(decisions[0], pair) + more


def changed_fields(fields: Sequence[FieldChange]) -> str:
    named = ", ".join(shortened(str(change)) for change in fields[:_FIELDS_NAMED] if change.path)
    return f"{named}, …" if len(fields) > _FIELDS_NAMED else named


def counted_names(names: Iterable[str]) -> str:
    times_of = Counter(sorted(names))
    return shortened(", ".join(name if times == 1 else f"{name} {times} times" for name, times in times_of.items()))


def _choice(step: ModelStep) -> str:
    if step.response and step.response.finish_reason == "refusal":
        return "refuses"
    calls = step.response.message.tool_calls if step.response else ()
    return f"calls {counted_names(call.name for call in calls)}" if calls else "answers"


def shortened(text: str, longest: int = _LONGEST_PHRASE) -> str:
    """Return the start of a text, on one line."""
    line = " ".join(text[: 4 * longest].split())
    return line if len(line) <= longest else line[: longest - 1] + "…"


def _phrase(found: Difference, pair: Pair) -> str:
    name = found.tool or ("the model call" if pair.step.kind == "llm" else pair.step.name)
    fields = changed_fields(found.fields)
    if found.kind == "error":
        if found.after is None:
            return f"{name} no longer fails"
        if pair.rerun and pair.rerun.kind == "llm" and pair.rerun.source == "miss":
            return "the recording has no reply to this request"
        return f"{name} fails{'' if found.before is None else ' in another way'}: {shortened(found.after)}"
    return {
        "call_added": f"the rerun adds a call of {name}",
        "call_dropped": f"the rerun drops a call of {name}",
        "arguments": f"{name}: {fields or 'other arguments'}",
        "result": f"{name} returns {fields or 'something else'}",
        "guardrail": f"guardrail {name}: {found.before} → {found.after}",
        "handoff": f"handoff: {found.before} → {found.after}",
        "outcome": f"{name}: {found.before} → {found.after}".replace("handed_off", "handed off"),
        "miss": f"nothing was recorded for this call of {name}" if found.tool else "this request was not recorded",
        "substitute": f"{name} got a {found.after} result",
        "text": fields or "the text differs",
    }[found.kind]
