"""Adding stored runs to a suite."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from spanreplay.cases.case import Expectations
from spanreplay.cases.making import stored_case
from spanreplay.cases.saving import CaseFolder, Saved, pin_source
from spanreplay.errors import NotReplayableError, UsageError
from spanreplay.messages.jsontext import Json, JsonObject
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
    ignore: Sequence[str] = (),
    redact: Sequence[str] = (),
    note: str | None = None,
) -> Added:
    """An unknown id stops it before anything is written. A run that makes no case does not stop the others.

    Warnings are said at once, so that no file with a secret is left unannounced by an error in a later run.
    """
    cases, saved, refused = CaseFolder(folder), [], {}
    for trace_id in dict.fromkeys(map(store.resolve, ids)):
        try:
            case = stored_case(store, trace_id, ignore=ignore)
        except NotReplayableError as error:
            refused[trace_id] = str(error)
            say(f"not added: {error}")
            continue
        saved.append(pin_source(store, cases.save(replace(case, expect=expect, note=note), redact=redact)))
        for warning in saved[-1].warnings:
            say(f"warning: {saved[-1].path}: {warning}")
    return Added(saved, refused)


def expected_json(text: str | None) -> Json:
    if text is None:
        return None
    try:
        value: Json = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"""--expect-json takes JSON, such as '{{"total": 129.5}}'. {error}.""") from None
    if value is None:
        raise UsageError("For an answer of null, use --expect-output null.")
    return value
