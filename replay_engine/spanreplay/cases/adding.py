"""Adding stored runs and reruns to a suite."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from spanreplay.cases.folders import CaseFolder, Saved, pin_source
from spanreplay.cases.making import as_case, stored_case
from spanreplay.catalog.references import conversation_named, read_conversation
from spanreplay.catalog.values import ConversationSummary
from spanreplay.checks.expectations import Expectations, expectations_from
from spanreplay.checks.masked import with_stand_ins
from spanreplay.errors import NotReplayableError
from spanreplay.messages.jsontext import JsonObject
from spanreplay.recording import Recording
from spanreplay.recording.conversation import Conversation, turns_of
from spanreplay.recording.read import read_trace
from spanreplay.replay.comparison import By, ToolDeclarations
from spanreplay.replay.comparison.conversation import AnyComparison
from spanreplay.store import Store


@dataclass(frozen=True)
class Added:
    saved: Sequence[Saved]
    refused: Sequence[tuple[Recording | Conversation, str]]  # each with why

    def to_dict(self) -> JsonObject:
        return {
            "cases": [
                {"file": str(each.path), **ids_json(each.case.run), "status": each.status, "warnings": [*each.warnings]}
                for each in self.saved
            ],
            "refused": [ids_json(subject) | {"error": reason} for subject, reason in self.refused],
        }


def ids_json(subject: Recording | Conversation) -> JsonObject:
    if isinstance(subject, Conversation):
        return {"trace_id": None, "conversation_id": subject.conversation_id, "trace_ids": [*subject.trace_ids]}
    return {"trace_id": subject.trace_id}


def add_cases(
    store: Store,
    folder: Path,
    references: Sequence[str | ConversationSummary],
    *,
    expect: Expectations,
    say: Callable[[str], None],
    declared: ToolDeclarations,
    by: By | None = None,
    redact: Sequence[str] = (),
    note: str | None = None,
    service: str | None = None,
    user: str | None = None,
) -> Added:
    """Add a case for each reference.

    An unknown reference raises before any file is written. A run that cannot be a case is skipped and reported.

    Warnings are said at once, so that no file with a secret is left unannounced by an error in a later run.
    """
    cases, saved, refused = CaseFolder(folder), [], []
    found = [
        (conversation_named(store, each, service=service, user=user) or store.resolve(each))
        if isinstance(each, str)
        else each
        for each in references
    ]
    for each in dict.fromkeys(found):
        subject = read_trace(store.load(each)) if isinstance(each, str) else read_conversation(store, each)
        try:
            case = stored_case(store, subject, declared)
        except NotReplayableError as error:
            refused.append((subject, str(error)))
            say(f"not added: {error}")
            continue
        case = replace(case, expect=with_stand_ins(expect, store, turns_of(subject)), by=by, note=note)
        saved.append(pin_source(store, cases.save(case, redact=redact)))
        for warning in saved[-1].warnings:
            say(f"warning: {saved[-1].path}: {warning}")
    return Added(saved, refused)


def add_rerun(
    comparison: AnyComparison,
    store: Store | None,
    folder: str | Path,
    *,
    expect: Mapping[str, object],
    redact: Sequence[str],
    note: str | None,
    turn: int | None,
) -> Saved:
    """Add the case of a rerun that has just been made. It is judged as that rerun was."""
    both = [*turns_of(comparison.rerun), *turns_of(comparison.original)]
    expectations = with_stand_ins(expectations_from(**expect).of_turn(turn), store, both)
    case = as_case(comparison.rerun, comparison.original, comparison.declarations)
    by = None if comparison.by == "steps" else comparison.by
    saved = CaseFolder(folder).save(replace(case, expect=expectations, by=by, note=note), redact=redact)
    return pin_source(store, saved) if store else saved
