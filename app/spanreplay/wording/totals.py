"""The tokens, cost and time of two runs, set against each other."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from spanreplay.recording import ModelStep, Recording, Step
from spanreplay.recording.cost import cost_of, known_cost
from spanreplay.recording.report import duration_ns, recording_cost, usage_known, usage_of
from spanreplay.replay.comparison import Comparison
from spanreplay.replay.comparison.conversation import AnyComparison
from spanreplay.text.counting import counted
from spanreplay.wording.figures import dollars, dollars_apart, elapsed, tokens
from spanreplay.wording.phrases import TonedText


class Total(NamedTuple):
    name: str
    original: TonedText
    rerun: TonedText
    change: str  # empty where there is none, or a side is unknown


def totals(comparison: Comparison, *, always_cost: bool = False) -> list[Total]:
    """Compare two runs' totals. A cost that is plainly the same is left out, to spare loading the price list."""
    original, rerun = comparison.original, comparison.rerun
    (our_in, our_out), (their_in, their_out) = _tokens(original), _tokens(rerun)
    rows = [
        _total("tokens in", our_in, their_in, "{:,}".format),
        _total("tokens out", our_out, their_out, "{:,}".format),
        _time(comparison),
    ]
    if always_cost or comparison.live_calls or not comparison.same_bill:
        before, after = recording_cost(original), recording_cost(rerun)
        rows.insert(2, _total("cost", before, after, dollars_apart(before, after)))
    return rows


def spending(comparison: AnyComparison) -> TonedText:
    if not (calls := comparison.paid_calls):
        return TonedText("The rerun called no model and spent nothing.", "quiet")
    amount = "an unknown amount" if comparison.spent is None else dollars(comparison.spent)
    used = tokens(usage_of(calls))
    spent = "may have spent" if any(call.lost_attempts for call in calls) else "spent"
    return TonedText(f"The rerun {spent} {amount} on {counted(len(calls), 'live call')}{used and ': '}{used}.")


def usage_words(steps: Iterable[Step]) -> tuple[str, str, str]:
    """Say the tokens and the cost of these steps and, if either is only a lower bound, why."""
    calls = [step for step in steps if isinstance(step, ModelStep)]
    unmeasured = sum(call.response.usage is None if call.response else call.error is None for call in calls)
    unpriced = sum(cost_of([call]) is None for call in calls) - unmeasured
    used, cost = tokens(usage_of(calls)), known_cost(calls)
    if unmeasured and used:
        used = f"at least {used}"
    if not (unmeasured or unpriced):
        return used, dollars(cost) if calls else "", ""
    lacking = [(unmeasured, "usage"), (unpriced, "price")]
    why = " and ".join(f"no {what} for {count:,}" for count, what in lacking if count)
    return used, f"at least {dollars(cost)}" if cost else "", f"{why} of {counted(len(calls), 'model call')}"


def _total(name: str, before: float | None, after: float | None, spell: Callable[[float], str]) -> Total:
    change = ""
    if before is not None and after is not None and before != after:
        share = f" ({(after - before) / before:+.0%})" if before else ""
        change = f"{'+' if after > before else '-'}{spell(abs(after - before)).lstrip('<')}{share}"
    ours, theirs = (
        TonedText("unknown", "quiet") if value is None else TonedText(spell(value)) for value in (before, after)
    )
    return Total(name, ours, theirs, change)


def _tokens(run: Recording) -> tuple[int | None, int | None]:
    return (run.usage.input_tokens, run.usage.output_tokens) if usage_known(run) else (None, None)


def _time(comparison: Comparison) -> Total:
    """Compare durations. Served steps take no time, so if there are any, only live calls are compared."""
    calls, name = comparison.live_calls, "time"
    before, after = duration_ns(comparison.original.steps), duration_ns(comparison.rerun.steps)
    if calls and any(step.source in ("recorded", "stale") for step in comparison.rerun.steps if step.kind != "agent"):
        live = {call.index for call in calls}
        theirs = [
            pair.original for pair in comparison.pairs if pair.original and pair.rerun and pair.rerun.index in live
        ]
        before, after = (sum(step.end_ns - step.start_ns for step in steps) or None for steps in (theirs, calls))
        name = "time of live calls"
    return _total(name, before, after, lambda took: elapsed(int(took)))
