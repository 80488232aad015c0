"""Adding stored runs and reruns to a suite."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from spanreplay.cases.folders import CaseFolder, Saved, pin_source
from spanreplay.cases.making import as_case, stored_case
from spanreplay.checks.expectations import Expectations, expectations_from
from spanreplay.errors import NotReplayableError
from spanreplay.messages.jsontext import JsonObject
from spanreplay.replay.comparison import By, Comparison, ToolDeclarations
from spanreplay.store import Store


@dataclass(frozen=True)
class Added:
    saved: Sequence[Saved]
    refused: dict[str, str]  # why, by trace id

    def to_dict(self) -> JsonObject:
        return {
            "cases": [
                {"file": str(case.path), "trace_id": case.trace_id, "status": case.status, "warnings": [*case.warnings]}
                for case in self.saved
            ],
            "refused": [{"trace_id": trace_id, "error": reason} for trace_id, reason in self.refused.items()],
        }


def add_cases(
    store: Store,
    folder: Path,
    ids: Sequence[str],
    *,
    expect: Expectations,
    say: Callable[[str], None],
    declared: ToolDeclarations,
    by: By | None = None,
    redact: Sequence[str] = (),
    note: str | None = None,
) -> Added:
    """Add a case for each id. An unknown id stops all before any is written; a run that makes no case does not.

    Warnings are said at once, so that no file with a secret is left unannounced by an error in a later run.
    """
    cases, saved, refused = CaseFolder(folder), [], {}
    for trace_id in dict.fromkeys(map(store.resolve, ids)):
        try:
            case = stored_case(store, trace_id, declared)
        except NotReplayableError as error:
            refused[trace_id] = str(error)
            say(f"not added: {error}")
            continue
        saved.append(pin_source(store, cases.save(replace(case, expect=expect, by=by, note=note), redact=redact)))
        for warning in saved[-1].warnings:
            say(f"warning: {saved[-1].path}: {warning}")
    return Added(saved, refused)


def add_rerun(
    comparison: Comparison,
    store: Store | None,
    folder: str | Path,
    *,
    expect: Mapping[str, object],
    redact: Sequence[str],
    note: str | None,
) -> Saved:
    """Add the case of a rerun that has just been made. It is judged as that rerun was."""
    expectations = expectations_from(**expect)
    case = as_case(comparison.rerun, comparison.original, comparison.declarations)
    by = None if comparison.by == "steps" else comparison.by
    saved = CaseFolder(folder).save(replace(case, expect=expectations, by=by, note=note), redact=redact)
    return pin_source(store, saved) if store else saved
