"""The `replay` command that tries a fix, with the checks and options of the blame."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from spanreplay.checks import Checks
from spanreplay.experiments.blame.suspects import Candidate, Suspects
from spanreplay.messages.jsontext import as_text, dump_json
from spanreplay.recording.changes import Changes
from spanreplay.recording.conversation import Conversation
from spanreplay.replay.options import Options

OWN_COMMAND = "COMMAND"  # the user's own may hold a secret, and is never stored

_REPEATS = "10"
_NEW_RULE = ("--prompt-append", "A NEW RULE")


def fix_command(suspects: Suspects, causes: Sequence[Candidate], step: int | None, options: Sequence[str]) -> list[str]:
    """`causes` are to be replaced together. Without any, it tries a rule at the deciding `step`, a position."""
    subject = suspects.subject
    reference = subject.reference if isinstance(subject, Conversation) else subject.trace_id
    return ["spanreplay", "replay", reference, *_change(suspects, causes, step), "--repeat", _REPEATS, *options]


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
