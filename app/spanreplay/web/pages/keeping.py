"""Keeping a run: as a pin in the store, or as a regression case in a file."""

from __future__ import annotations

from dataclasses import dataclass
from urllib.parse import quote

from msgspec.structs import replace
from starlette.responses import Response

from spanreplay.cases.making import as_file, stored_case, why_incomplete
from spanreplay.cases.redaction import secret_warnings
from spanreplay.errors import UsageError
from spanreplay.replay.comparison import By, ToolDeclarations, checked_by
from spanreplay.store import Pin
from spanreplay.text.units import parse_end
from spanreplay.web.library import Run
from spanreplay.web.visit import Visit


@dataclass(frozen=True)
class Keeping:
    pin: Pin | None
    no_case: str | None  # why the run makes none


def keeping_of(visit: Visit, run: Run) -> Keeping:
    recording = run.recording
    replayable = recording.agents and not recording.blocking_gaps("recorded")
    return Keeping(visit.store.pin_of(run.id), why_incomplete(recording) if replayable else "it cannot be replayed.")


def pin_page(visit: Visit, problem: str | None = None) -> Response:
    trace_id = visit.store.resolve(visit.path["trace"])
    return visit.render("pin.html", status=400 if problem else 200, trace_id=trace_id, problem=problem)


def declared_in(visit: Visit) -> ToolDeclarations:
    """What a comparison's form declares, which its case keeps too."""
    read_only = visit.query.get("read_only", "").replace(",", " ").split()
    return ToolDeclarations.of(read_only, visit.query.get("ignore", "").split())


def by_in(visit: Visit) -> By | None:
    return checked_by(by) if (by := visit.query.get("by")) else None


def pin(visit: Visit) -> Response:
    reason, until = (visit.form.get(name, "").strip() for name in ("reason", "until"))
    try:
        placed = visit.store.pin(visit.path["trace"], reason, parse_end(until) if until else None)
    except UsageError as error:
        return pin_page(visit, str(error))
    return visit.go_back(f"/runs/{placed.trace_id}")


def unpin(visit: Visit) -> Response:
    trace_id = visit.store.resolve(visit.path["trace"])
    visit.store.unpin(trace_id)
    return visit.go_back(f"/runs/{trace_id}")


def download_case(visit: Visit) -> Response:
    trace_id = visit.store.resolve(visit.path["trace"])
    case = stored_case(visit.store, trace_id, declared_in(visit))
    case = replace(case, by=by_in(visit))
    if "anyway" not in visit.query and (warnings := secret_warnings(case)):
        return visit.render("secrets.html", trace_id=trace_id, warnings=warnings)
    name, text = as_file(case)
    disposition = f"attachment; filename*=UTF-8''{quote(name, safe='')}"
    return Response(text, media_type="application/yaml", headers={"Content-Disposition": disposition})
