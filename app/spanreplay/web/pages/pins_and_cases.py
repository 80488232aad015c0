"""Pinning a run, and downloading it as a regression case."""

from __future__ import annotations

from dataclasses import dataclass
from urllib.parse import quote

from msgspec.structs import replace
from starlette.responses import Response

from spanreplay.cases.making import as_file, stored_case, why_incomplete
from spanreplay.cases.redaction import secret_warnings
from spanreplay.errors import UsageError
from spanreplay.recording.conversation import turns_of
from spanreplay.replay.comparison import By, ToolDeclarations, checked_by
from spanreplay.store import Pin
from spanreplay.text.units import parse_end
from spanreplay.web.request import PageRequest
from spanreplay.web.run_cache import Chat, Run
from spanreplay.web.views.fork_form import listed
from spanreplay.wording.commands import command_line


@dataclass(frozen=True)
class PinAndCase:
    pin: Pin | None
    why_no_case: str | None
    of_conversation: bool


def pin_and_case_of(request: PageRequest, kept: Run | Chat) -> PinAndCase:
    """A conversation counts as pinned only if every turn is."""
    subject = kept.conversation if isinstance(kept, Chat) else kept.recording
    turns = turns_of(subject)
    replayable = all(turn.agents and not turn.blocking_gaps("recorded") for turn in turns)
    pins = [request.store.pin_of(turn.trace_id) for turn in turns]
    why_no_case = why_incomplete(subject) if replayable else "it cannot be replayed."
    return PinAndCase(None if None in pins else pins[0], why_no_case, isinstance(kept, Chat))


def _chat_meant(request: PageRequest) -> Chat | None:
    """Return the run's conversation, if the request is about that and not the run alone."""
    meant = request.form.get("conversation") or request.query.get("conversation")
    return request.runs.chat(request.run()) if meant else None


def _traces_meant(request: PageRequest) -> tuple[str, ...]:
    chat = _chat_meant(request)
    return chat.summary.trace_ids if chat else (request.store.resolve(request.path["trace"]),)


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
    trace_ids = _traces_meant(request)
    try:
        for trace_id in trace_ids:
            request.store.pin(trace_id, reason, parse_end(until) if until else None)
    except UsageError as error:
        return pin_page(request, str(error))
    return request.go_back(f"/runs/{trace_ids[0]}")


def unpin(request: PageRequest) -> Response:
    trace_ids = _traces_meant(request)
    for trace_id in trace_ids:
        request.store.unpin(trace_id)
    return request.go_back(f"/runs/{trace_ids[0]}")


def download_case(request: PageRequest) -> Response:
    trace_id = request.store.resolve(request.path["trace"])
    chat = _chat_meant(request)
    case = stored_case(request.store, chat.conversation if chat else trace_id, declared_in(request))
    case = replace(case, by=by_in(request))
    if "anyway" not in request.query and (warnings := secret_warnings(case)):
        named = chat.arguments if chat else (trace_id,)
        adding = command_line([("spanreplay", "suite", "add", "tests/replays", *named, "--store", request.service_url)])
        back = chat.url if chat else f"/runs/{trace_id}"
        return request.render("run/secrets.html", adding=adding, back=back, warnings=warnings)
    name, text = as_file(case)
    disposition = f"attachment; filename*=UTF-8''{quote(name, safe='')}"
    return Response(text, media_type="application/yaml", headers={"Content-Disposition": disposition})
