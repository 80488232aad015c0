"""Pinning a run, and downloading it as a regression case."""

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
from spanreplay.web.request import PageRequest
from spanreplay.web.run_cache import Run
from spanreplay.web.views.fork_form import listed


@dataclass(frozen=True)
class PinAndCase:
    pin: Pin | None
    why_no_case: str | None


def pin_and_case_of(request: PageRequest, run: Run) -> PinAndCase:
    recording = run.recording
    replayable = recording.agents and not recording.blocking_gaps("recorded")
    return PinAndCase(
        request.store.pin_of(run.id), why_incomplete(recording) if replayable else "it cannot be replayed."
    )


def pin_page(request: PageRequest, problem: str | None = None) -> Response:
    trace_id = request.store.resolve(request.path["trace"])
    typed = dict(request.form)
    if not problem and (pin := request.store.pin_of(trace_id)):  # a new pin replaces it
        typed = {"reason": pin.reason, "until": pin.until.isoformat() if pin.until else ""}
    status = 400 if problem else 200
    return request.render("run/pin.html", status=status, trace_id=trace_id, typed=typed, problem=problem)


def declared_in(request: PageRequest) -> ToolDeclarations:
    """Read the tool declarations of a comparison's form, which its case keeps too."""
    return ToolDeclarations.of(listed(request.query.get("read_only", "")), listed(request.query.get("ignore", "")))


def by_in(request: PageRequest) -> By | None:
    return checked_by(by) if (by := request.query.get("by")) else None


def pin(request: PageRequest) -> Response:
    reason, until = (request.form.get(name, "").strip() for name in ("reason", "until"))
    try:
        placed = request.store.pin(request.path["trace"], reason, parse_end(until) if until else None)
    except UsageError as error:
        return pin_page(request, str(error))
    return request.go_back(f"/runs/{placed.trace_id}")


def unpin(request: PageRequest) -> Response:
    trace_id = request.store.resolve(request.path["trace"])
    request.store.unpin(trace_id)
    return request.go_back(f"/runs/{trace_id}")


def download_case(request: PageRequest) -> Response:
    trace_id = request.store.resolve(request.path["trace"])
    case = stored_case(request.store, trace_id, declared_in(request))
    case = replace(case, by=by_in(request))
    if "anyway" not in request.query and (warnings := secret_warnings(case)):
        return request.render("run/secrets.html", trace_id=trace_id, warnings=warnings)
    name, text = as_file(case)
    disposition = f"attachment; filename*=UTF-8''{quote(name, safe='')}"
    return Response(text, media_type="application/yaml", headers={"Content-Disposition": disposition})
