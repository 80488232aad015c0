"""Making a blame's report from the state of the search, with the `replay` command that tries a fix."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from msgspec.structs import asdict

from spanreplay.checks import Checks
from spanreplay.experiments.blame.evidence import Arm, Evidence, GradeCounts
from spanreplay.experiments.blame.report import BlameCause, BlameReport, GoodRate, StepRate
from spanreplay.experiments.blame.search import SearchState
from spanreplay.experiments.blame.statistics import interval
from spanreplay.experiments.blame.suspects import Candidate, Suspects
from spanreplay.messages.jsontext import as_text, dump_json
from spanreplay.recording.changes import Changes
from spanreplay.replay.comparison.phrases import shortened
from spanreplay.replay.options import Options
from spanreplay.store.experiments import StoredExperiment

_LONGEST_TEXT = 300
_PREFERRED = ("paragraph", "user_turn", "tool_result")  # the last is the likeliest to be what a person can put right

OWN_COMMAND = "COMMAND"  # the user's own may hold a secret, and is never stored

_REPEATS = "10"
_NEW_RULE = ("--prompt-append", "A NEW RULE")


def blame_report(
    stored: StoredExperiment,
    suspects: Suspects,
    evidence: Evidence,
    state: SearchState,
    checks: Checks,
    options: Sequence[str],
) -> BlameReport:
    """Build the report. `options` are appended to the command that tries a fix."""
    candidates = suspects.candidates
    named = [(each, arm) for arm in state.causes for each in arm.withheld]
    main = max(named, key=lambda pair: (_PREFERRED.index(candidates[pair[0]].withheld.kind), pair[0]), default=None)
    cause_at = candidates[main[0]].at if main else None
    to_replace = [candidates[each] for each in main[1].withheld] if main else []
    step = state.step.position
    return BlameReport(
        name=stored.name,
        reference=suspects.reference,
        trace_ids=tuple(turn.trace_id for turn in suspects.turns),
        checks=tuple(map(str, checks.specs)),
        model_labelled=any(spec.model_labelled for spec in checks.specs),
        only_forbids=all(spec.name in ("not_called", "not_contains") for spec in checks.specs),
        conclusive=state.step.conclusive and state.causes_conclusive,
        finished=not state.wanted,
        step=None if step is None else suspects.address(suspects.calls[step].at),
        decided="unknown" if not state.step.conclusive else "from_the_start" if step is None else "at_step",
        cause=suspects.address(cause_at) if cause_at else None,
        causes=tuple(_causes(suspects, evidence, state.causes)),
        causes_conclusive=state.causes_conclusive,
        steps=tuple(
            StepRate(step=suspects.address(call.at), **asdict(_rate(evidence.tally(Arm(position)))))
            for position, call in enumerate(suspects.calls)
        ),
        candidates=len(candidates),
        reruns=len(evidence.samples),
        substitutes=sum(sample.substitutes for sample in evidence.samples),
        spending=stored.spending,
        command=tuple(fix_command(suspects, to_replace, step, options)),
    )


def _causes(suspects: Suspects, evidence: Evidence, arms: Sequence[Arm]) -> Iterator[BlameCause]:
    for group, arm in enumerate(sorted(arms, key=lambda arm: arm.withheld), 1):
        good = next(sample for sample in evidence.of(arm) if sample.grade == "good")
        for candidate in (suspects.candidates[each] for each in arm.withheld):
            yield BlameCause(
                kind=candidate.withheld.kind,
                step=suspects.address(candidate.at) if candidate.at else None,
                text=shortened(candidate.withheld.text, _LONGEST_TEXT),
                group=group,
                from_step=suspects.address(suspects.calls[arm.start].at),
                withheld=_rate(evidence.tally(arm)),
                unchanged=_rate(evidence.tally(Arm(arm.start))),
                rerun=good.rerun,
                rerun_trace_ids=good.trace_ids,
            )


def _rate(tally: GradeCounts) -> GoodRate:
    low, high = interval(tally.good, tally.total)
    return GoodRate(
        good=tally.good,
        total=tally.total,
        short=tally.short,
        rate=tally.good / tally.total if tally.total else None,
        interval=(round(low, 4), round(high, 4)),
    )


def fix_command(suspects: Suspects, causes: Sequence[Candidate], step: int | None, options: Sequence[str]) -> list[str]:
    """Build the `replay` command that tries a fix.

    `causes` are to be replaced together. Without any, it tries a rule at the deciding `step`, a position.
    """
    return [
        "spanreplay",
        "replay",
        suspects.reference,
        *_change(suspects, causes, step),
        "--repeat",
        _REPEATS,
        *options,
    ]


def _change(suspects: Suspects, causes: Sequence[Candidate], step: int | None) -> list[str]:
    if not causes:
        return [*(() if step is None else ("--fork-at", str(suspects.address(suspects.calls[step].at)))), *_NEW_RULE]
    places = [cause.at if cause.at and cause.replaceable else suspects.calls[cause.first_seen].at for cause in causes]
    words = ["--fork-at", str(suspects.address(min(places)))]
    for cause, at in zip(causes, places, strict=True):
        edit: Sequence[str]
        if not cause.replaceable:
            edit = _NEW_RULE
        elif cause.withheld.kind == "tool_result":
            edit = ("--result", f"{suspects.address(at)}=THE RIGHT RESULT")
        elif cause.withheld.kind == "user_turn":
            edit = ("--input", "A BETTER REQUEST")
        else:
            edit = ("--prompt-replace", cause.withheld.text, "A BETTER PARAGRAPH")
        if edit[0] == "--result" or edit[0] not in words:
            words += edit
    return words


def option_words(options: Options, checks: Checks, changes: Changes) -> Iterator[str]:
    """Spell the options that decide how a rerun goes. Caps and time limits do not."""
    for spec in checks.specs:
        flag = f"--{spec.name}" if spec.name in ("check", "judge") else f"--expect-{spec.name.replace('_', '-')}"
        yield from (flag, (dump_json if spec.name == "json" else as_text)(spec.arguments[0]))
    read_only = [options.read_only] if isinstance(options.read_only, str) else options.read_only
    values = {
        "--judge-model": [checks.judge_model],
        "--read-only": read_only,
        "--ignore": options.ignore,
        "--on-miss": [",".join(options.miss_ways).removesuffix(",stop")],
        "--simulator-model": [options.simulator_model],
        "--stub": [f"{name}={result}" for name, result in changes.stubs.items()],
        "--allow-tool": options.allow_tools,
        "--max-steps": [options.max_steps],
        "--mode": [None if options.mode == "live" else options.mode],
        "--by": [options.by],
    }
    for flag, given in values.items():
        for value in filter(None, given):
            yield from (flag, str(value))
    if options.live_tools:
        yield "--live-tools"
    if not options.pin:
        yield "--no-pin"
