"""Saving cases in a folder, beside those that people have already edited, and pinning their traces."""

from __future__ import annotations

import dataclasses
import os
import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from spanreplay.agent.blocking import run_blocking
from spanreplay.cases.case import Case
from spanreplay.cases.discovery import SUFFIXES, case_paths
from spanreplay.cases.files import CaseFile, case_text, file_name, require_sound
from spanreplay.cases.making import effect_of
from spanreplay.cases.redaction import redacted, secret_warnings
from spanreplay.cases.yaml_subset import CaseError, FlawError
from spanreplay.checks import Checks
from spanreplay.errors import SpanreplayError, UsageError
from spanreplay.recording import Recording
from spanreplay.recording.conversation import Conversation, TurnStep, title_of, turns_of
from spanreplay.replay.comparison import Ignore, Verdict
from spanreplay.replay.replay import replay_of
from spanreplay.store import Store

_TRACE_ID = re.compile(r"""^[ -]*"?trace_id"?: *["']?([0-9a-f]{32})""", re.MULTILINE)
_TURN_COUNT = re.compile(r"""^ *"?turn_count"?:""", re.MULTILINE)


@dataclasses.dataclass(frozen=True)
class Saved:
    path: Path
    case: Case
    status: Literal["added", "amended", "kept"]
    warnings: tuple[str, ...]


def write_whole(path: Path, text: str) -> None:
    """Replace a file in one step, so that an interrupted write leaves the old one."""
    target = path.resolve()
    draft = target.with_name(f".{secrets.token_hex(8)}.draft")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(text.encode())
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    except OSError as error:
        raise SpanreplayError(f"{path} cannot be written: {error.strerror}.") from None
    finally:
        with suppress(OSError):
            draft.unlink()


class CaseFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        if self.path.exists() and not self.path.is_dir():
            raise UsageError(f"{self.path} is a file. Give a folder for the cases.")

    @cached_property
    def _by_trace(self) -> dict[tuple[str, bool], Path]:
        """Index the files by their first trace id and whether they hold a conversation, since people rename files."""
        paths: dict[tuple[str, bool], Path] = {}
        for path in case_paths(self.path) if self.path.exists() else ():
            with suppress(CaseError):
                run = CaseFile.open(path).text.rpartition("\nrun:")[2]
                if found := _TRACE_ID.search(run):
                    paths.setdefault((found[1], bool(_TURN_COUNT.search(run, 0, found.start()))), path)
        return paths

    def save(self, case: Case, *, redact: Sequence[str] = ()) -> Saved:
        """Add the case. If its trace has one here, that only gains the new expectations and redactions."""
        key = turns_of(case.run)[0].trace_id, isinstance(case.run, Conversation)
        file = CaseFile.open(self._by_trace[key]) if key in self._by_trace else None
        held = file.case() if file else None
        grown = []
        if held and len(turns_of(case.run)) > (count := len(turns_of(held.run))):
            grown = [f"The case holds {count} of the conversation's turns. For them all, delete it and add it again."]
        if held:
            amended = replace(
                held, expect=held.expect | case.expect, by=case.by or held.by, note=held.note or case.note
            )
            case = amended.declaring(case.declarations)
        try:
            require_sound(case)
        except FlawError as flaw:
            raise UsageError(f"{' '.join(key for key in flaw.place if isinstance(key, str))}: {flaw}") from None
        case, notes = _redacted(case, redact)
        warnings = (*grown, *notes, *_cautions(case), *secret_warnings(case))
        if file is None or held is None:
            write_whole(path := self._free_path(self.path, case), case_text(case))
            self._by_trace[key] = path
            return Saved(path, case, "added", warnings)
        if (text := file.text_for(case)) == file.text_for(held):
            return Saved(file.path, case, "kept", warnings)
        write_whole(file.path, text)
        if file.path.name == file_name(held) != file_name(case):  # the name held what is now redacted
            self._by_trace[key] = file.path.rename(self._free_path(file.path.parent, case))
        return Saved(self._by_trace[key], case, "amended", warnings)

    @staticmethod
    def _free_path(folder: Path, case: Case) -> Path:
        stem = file_name(case).removesuffix(SUFFIXES[0])
        path, number = folder / f"{stem}{SUFFIXES[0]}", 1
        while os.path.lexists(path):
            path = folder / f"{stem}-{(number := number + 1)}{SUFFIXES[0]}"
        return path


def _redacted(case: Case, patterns: Sequence[str]) -> tuple[Case, list[str]]:
    if not patterns:
        return case, []
    clean, unmatched = redacted(case, patterns)
    notes = [f"--redact pattern {number} matched nothing." for number in unmatched]
    if _verdict(clean.run) != _verdict(case.run):
        raise UsageError(
            f"{title_of(case.run)} would no longer replay if redacted so, as when a guardrail looks for that text. "
            "Narrow the pattern."
        )
    if clean.change and clean.change.effect and clean.original:  # it may quote a piece that the pattern does not match
        clean = replace(clean, change=replace(clean.change, effect=effect_of(clean.original, clean.run, clean.ignore)))
    if _instructions(clean.run) != _instructions(case.run):
        notes.append(
            "The prompt or a tool's definition was redacted. A command that sends the real text will differ from the "
            "case at its first model call: have it send the stand-in in tests, or narrow the pattern."
        )
    return clean, notes


def _verdict(run: Recording | Conversation) -> Verdict:
    return replay_of(run).rerun().verdict


def _instructions(run: Recording | Conversation) -> list[object]:
    requests = (step.request for turn in turns_of(run) for step in turn.model_steps)
    return [(request.system, request.tools, request.output_format) for request in requests]


def _cautions(case: Case) -> Iterator[str]:
    run, last = case.run, turns_of(case.run)[-1]
    if last.agents and last.agents[-1].outcome not in ("answered", "paused"):
        yield "The run ends without an answer, and the case expects just that. To expect a fix, add its rerun."
    if missed := "; ".join(_names_unmet(case)):
        yield f"The run itself does not meet what is expected ({missed}), so the case fails until a fix is accepted."
    for name in sorted(set(case.expect.not_called) - case.known_tools):
        yield f"The run has no tool {name}, so `not_called` holds unless your code offers one of just that name."
    if isinstance(run, Conversation):
        yield from (gap.message for _, gap in run.gaps)
    substitutes = [
        f"{TurnStep(number, step.index) if isinstance(run, Conversation) else step.index} ({step.source})"
        for number, turn in enumerate(turns_of(run), 1)
        for step in turn.steps
        if step.source
    ]
    if substitutes:
        yield f"Not every result in it is real. These steps are substitutes: {', '.join(substitutes)}."
    if case.change and case.change.stale_inputs:
        yield f"From turn {case.change.stale_inputs[0]} on, the user's messages answer replies that have changed since."
    if case.change and case.original is None:
        yield "The original of this rerun is no longer stored, so the case holds the rerun alone."


def _names_unmet(case: Case) -> list[str]:
    """Name the built-in checks that the case's own run fails. Reasons are left out, as they may quote a secret."""
    checks = Checks().with_expectations(case.expect)
    results = run_blocking(checks.evaluate(turns_of(case.run), ignore=Ignore(case.ignore)))
    return list(dict.fromkeys(result.check.name for result in results if result.value is False))


def pin_source(store: Store, saved: Saved) -> Saved:
    """Keep each trace for good. A pin that it already has keeps its reason. The case itself needs no pin."""
    try:
        for turn in turns_of(saved.case.run):
            pin = store.pin_of(turn.trace_id)
            if pin is None or pin.until is not None:
                store.pin(turn.trace_id, (pin and pin.reason) or f"regression case {saved.path.name}")
    except SpanreplayError as error:
        warning = f"The case is whole, but its trace was not pinned, so retention may delete it. {error}"
        return dataclasses.replace(saved, warnings=(*saved.warnings, warning))
    return saved
