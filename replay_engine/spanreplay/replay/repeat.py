"""A change run many times beside unchanged controls, so that a fix can be told from luck."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, Protocol, get_args

from typing_extensions import TypeVar

from spanreplay.errors import UsageError
from spanreplay.messages.jsontext import JsonObject
from spanreplay.recording import AgentStep
from spanreplay.recording.changes import Changes
from spanreplay.recording.conversation import turns_of
from spanreplay.recording.notices import said_once
from spanreplay.replay.check_results import CheckSpec, pass_rate
from spanreplay.replay.comparison import Effects, Verdict
from spanreplay.replay.comparison.conversation import AnyComparison
from spanreplay.replay.conversations.result import AnyResult
from spanreplay.replay.engine.scheduler import Scheduler
from spanreplay.replay.plan import Plan
from spanreplay.replay.rates import Rate, p_value
from spanreplay.replay.result import RerunResult

RepeatedResult = TypeVar("RepeatedResult", bound=AnyResult, default=RerunResult, covariant=True)


class Repeatable(Protocol[RepeatedResult]):
    """The runner of a run or of a conversation."""

    async def run(self) -> RepeatedResult: ...


@dataclass(frozen=True)
class CheckRates:
    """How often one check passed with the change and without, among the runs for which it had a value."""

    check: CheckSpec
    changed: Rate
    control: Rate

    @property
    def p_value(self) -> float | None:
        return p_value(self.changed, self.control) if self.changed.total and self.control.total else None

    def to_dict(self) -> JsonObject:
        rates = {"changed": self.changed, "controls": self.control}
        return self.check.to_dict() | {
            **{
                group: {"passed": rate.count, "tested": rate.total, "rate": rate.value, "interval": list(rate.interval)}
                for group, rate in rates.items()
            },
            "p_value": self.p_value,
        }


@dataclass(frozen=True)
class Repeated(Generic[RepeatedResult]):
    changed: tuple[RepeatedResult, ...]
    controls: tuple[RepeatedResult, ...]  # none where nothing was changed

    @property
    def changed_rate(self) -> Rate:
        """How many of the changed runs decided otherwise than the original. Failed runs tested nothing."""
        return _divergence(self.changed)

    @property
    def control_rate(self) -> Rate:
        return _divergence(self.controls)

    @property
    def p_value(self) -> float:
        return p_value(self.changed_rate, self.control_rate)

    @property
    def check_rates(self) -> tuple[CheckRates, ...]:
        return tuple(
            CheckRates(
                first.check,
                pass_rate(run.checks[place] for run in self.changed),
                pass_rate(run.checks[place] for run in self.controls),
            )
            for place, first in enumerate(self.changed[0].checks)
        )

    @property
    def notices(self) -> tuple[str, ...]:
        runs = (*self.changed, *self.controls)
        lineages = (turn.lineage for run in runs for turn in turns_of(run.comparison.rerun) if turn.lineage)
        noted = (notice for lineage in lineages for notice in lineage.notices)
        return said_once((words for run in runs for words in run.notices), noted)

    def to_dict(self) -> JsonObject:
        """Describe the worst of the changed runs as a single rerun, and then both groups."""
        worst = max(self.changed, key=_badness)
        return worst.to_dict() | {
            "stored": all(run.stored for run in (*self.changed, *self.controls)),
            "notices": list(self.notices),
            "changed": _group_json(self.changed),
            "controls": _group_json(self.controls),
            "p_value": self.p_value if self.controls else None,
            "check_rates": [rates.to_dict() for rates in self.check_rates],
        }


def _badness(run: AnyResult) -> tuple[int, ...]:
    by_effects = get_args(Effects).index(run.effects) if run.comparison.by == "effects" else 0
    return by_effects, get_args(Verdict).index(run.verdict), sum(check.value is False for check in run.checks)


def _divergence(results: Sequence[AnyResult]) -> Rate:
    tested = [result.comparison for result in results if tells_something(result.comparison)]
    return Rate(sum(map(decided_otherwise, tested)), len(tested))


def tells_something(comparison: AnyComparison) -> bool:
    return comparison.verdict != "failed" and (comparison.by == "steps" or comparison.effects != "unknown")


def decided_otherwise(comparison: AnyComparison) -> bool:
    """Whether the agent made another decision than in the original.

    Another tool result is no decision. If it counted, every stub and edit would seem to work every time.
    """
    if comparison.by == "effects":
        return comparison.effects == "changed"
    decided = comparison.reason is not None or any(pair.is_decision for pair in comparison.pairs)
    return comparison.verdict == "diverged" and decided


def _group_json(results: Sequence[AnyResult]) -> JsonObject:
    rate = _divergence(results)
    return {
        "verdicts": dict(Counter(str(result.verdict) for result in results)),
        "effects": dict(Counter(str(result.effects) for result in results)),
        "substitutes": sum(len(result.comparison.substitutes) for result in results),
        "decided_otherwise": rate.count,
        "tested": rate.total,
        "rate": rate.value,
        "interval": list(rate.interval),
        "runs": [
            {
                **_identity_json(run),
                "verdict": run.verdict,
                "diverged_at": run.diverged_at,
                "effects": run.effects,
                "checks": [check.value for check in run.checks],
                "error": run.error,
            }
            for run in results
        ],
    }


def _identity_json(run: AnyResult) -> JsonObject:
    if isinstance(run, RerunResult):
        return {"trace_id": run.trace_id}
    return {"conversation_id": run.conversation_id, "diverged_turn": run.diverged_turn}


def require_repeatable(plan: Plan, times: int, *, code_may_vary: bool = False) -> None:
    """Refuse to repeat side effects. Recorded answers are worth repeating only where the user's `code_may_vary`."""
    if times < 1:
        raise UsageError(f"A run can be repeated once or more, not {times} times.")
    if not (plan.live or (code_may_vary and (plan.own_code or plan.code))):
        raise UsageError("Recorded answers are the same every time. Repeat in the mode live or deterministic.")
    steps = plan.recording.steps
    harmless = {name for name, tool in plan.code.items() if tool.replay_class != "side_effecting"}
    if plan.own_code:  # a tool that only wraps a sub-agent, whose own tools are guarded in turn
        harmless |= {steps[s.parent].name for s in steps if isinstance(s, AgentStep) and s.parent is not None}
    risky = [name for name in plan.options.allow_tools if name not in harmless]
    risky += [name for name in plan.changes.overrides if plan.override_code[name].replay_class == "side_effecting"]
    if risky:
        raise UsageError(
            f"{risky[0]} may have side effects, so it cannot run repeatedly. Give it a stub instead, "
            'or declare it with @replayable(replay_class="read_only") or "idempotent" if that is true.'
        )


def control_of(plan: Plan) -> Plan | None:
    """Return the same rerun without its change, or None if it has no change."""
    redefines = bool(plan.redefined)
    if not (plan.changes.described or redefines):
        return None
    return replace(plan, changes=Changes(), keeps_definitions=redefines)


async def repeat(
    scheduler: Scheduler,
    runners: Sequence[Repeatable[RepeatedResult]],
    times: int,
    done: Callable[[RepeatedResult], None] | None,
) -> Repeated[RepeatedResult]:
    """Run what a fork's `repeat_runners` gave."""
    results: dict[int, RepeatedResult] = {}

    # The groups take turns, so that a provider's bad minute or the end of the budget falls on both alike.
    async def run(number: int) -> None:
        results[number] = await runners[number % len(runners)].run()
        if done:
            done(results[number])

    await scheduler.each(range(times * len(runners)), run)
    ordered = tuple(results[number] for number in sorted(results))
    return Repeated(ordered[::2], ordered[1::2]) if len(runners) == 2 else Repeated(ordered, ())
