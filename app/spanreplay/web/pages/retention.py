"""Policies, disk use, sweeps and pins."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from msgspec import json
from starlette.responses import Response

from spanreplay.catalog.digests import DIGESTER
from spanreplay.errors import UsageError
from spanreplay.retention import Explanation, GaveUpError, Policy, Progress, Retention, Sweep, history, parse_policy
from spanreplay.retention.policies import FieldNames
from spanreplay.retention.usage import unknown_names
from spanreplay.retention.values import Share
from spanreplay.store import UnknownTraceError
from spanreplay.text.units import format_size, parse_size
from spanreplay.web.request import PageRequest, redirect

DRY_RUN_SECONDS = 5.0
_TURN_SECONDS = 0.5  # enough for the dry run of a page that was just left to end
_AGENTS_SHOWN = 8
_PINS_A_PAGE = 50
_SWEEPS_SHOWN = 5
_LABELS = FieldNames("“Keep for”", "“Protect the newest”", "“At most”", "“Only reruns”", "the outcome error")

# Few pages are made at once, so slow ones must not take all the places.
_one_dry_run = threading.Lock()


def page(request: PageRequest) -> Response:
    retention, runs = _retention(request), request.runs
    usage, every_pin, after = retention.usage(), retention.pins(), request.query.get("pins_after")
    start = next((place + 1 for place, pin in enumerate(every_pin) if pin.trace_id == after), 0)
    pins = every_pin[start : start + _PINS_A_PAGE]
    sweeps = retention.history(_SWEEPS_SHOWN + 1)
    explanation, unexplained = _explain(request, request.query.get("explain"))
    return request.render(
        "retention/overview.html",
        policies=retention.policies(),
        usage=usage,
        by_agent=_largest(usage.by_agent),
        pin_count=len(every_pin),
        pins=[(pin, runs.find(pin.trace_id)) for pin in pins],
        more_pins=start + len(pins) < len(every_pin),
        history=sweeps[:_SWEEPS_SHOWN],
        more_history=len(sweeps) > _SWEEPS_SHOWN,
        next_sweep=request.service.next_sweep,
        explanation=explanation,
        unexplained=unexplained,
    )


def sweep_page(request: PageRequest) -> Response:
    """Show the dry run, which the Retention page loads by itself since it can be slow."""
    return request.render("retention/dry_run.html", sweep=_dry_run(request))


def history_page(request: PageRequest) -> Response:
    return request.render(
        "retention/history.html", history=_retention(request).history(history.KEPT), kept=history.KEPT
    )


def policy_page(request: PageRequest) -> Response:
    """Show the form for a new policy, or with `?name=` for editing one."""
    existing = _named(request, request.query.get("name", ""))
    return _policy_form(request, _fields_of(existing) if existing else {}, existing)


def set_policy(request: PageRequest) -> Response:
    """Save a policy, but show first what it would do if it replaces one or has a name that may be mistyped."""
    retention = _retention(request)
    fields = {name: text.strip() for name, text in request.form.items() if text.strip()}
    existing = _named(request, fields.get("name", ""))
    if existing and fields.get("editing") != existing.name:  # the form did not show its terms, so none was cleared
        fields = _fields_of(existing) | fields
    try:
        policy = _policy(fields)
    except UsageError as error:
        return _policy_form(request, fields, existing, problem=str(error))
    doubts = list(unknown_names(policy, retention.usage())) if policy.agent or policy.service else []
    reviewed = fields.get("reviewed") == _signature(policy)
    if "preview" in fields or ((existing or doubts) and not reviewed):
        return _policy_form(request, fields, existing, proposed=policy, doubts=doubts)
    retention.set_policy(policy)
    return redirect("/retention")


def remove_policy(request: PageRequest) -> Response:
    _retention(request).remove_policy(request.form.get("name", ""))
    return redirect("/retention")


def _retention(request: PageRequest) -> Retention:
    return Retention(request.store, DIGESTER)


@contextmanager
def _bounded(request: PageRequest) -> Iterator[Callable[[Progress], None]]:
    """Yield a progress callback that gives up after `DRY_RUN_SECONDS`, or once the browser has gone."""
    if not _one_dry_run.acquire(timeout=_TURN_SECONDS):
        raise GaveUpError("another dry run is under way")
    deadline = time.monotonic() + DRY_RUN_SECONDS

    def check(_: Progress) -> None:
        if request.abandoned.is_set() or time.monotonic() > deadline:
            raise GaveUpError("it takes too long for a page")

    try:
        yield check
    finally:
        _one_dry_run.release()


def _dry_run(request: PageRequest, proposed: Policy | None = None) -> Sweep | None:
    """Return None while another is under way."""
    try:
        with _bounded(request) as progress:
            return _retention(request).preview(progress, proposed=proposed)
    except GaveUpError:
        return None


def _explain(request: PageRequest, reference: str | None) -> tuple[Explanation | None, str | None]:
    """Return the explanation that was asked for, or else why there is none."""
    if not reference:
        return None, None
    try:
        trace_id = request.store.resolve(reference)
        with _bounded(request) as progress:
            return _retention(request).explain(trace_id, progress), None
    except UnknownTraceError:
        return None, f"No stored run has the id {reference[:40]}. A sweep may have deleted it."
    except GaveUpError as error:
        return None, f"That cannot be worked out here, since {error}. Run `spanreplay retention explain {trace_id}`."


def _named(request: PageRequest, name: str) -> Policy | None:
    return next((policy for policy in _retention(request).policies() if policy.name == name), None)


def _policy_form(
    request: PageRequest,
    fields: Mapping[str, str],
    existing: Policy | None,
    *,
    problem: str | None = None,
    proposed: Policy | None = None,
    doubts: Sequence[str] = (),
) -> Response:
    return request.render(
        "retention/policy.html",
        status=400 if problem else 200,
        fields=fields,
        existing=existing,
        problem=problem,
        proposed=proposed,
        reviewed=proposed and _signature(proposed),
        doubts=doubts,
        sweep=proposed and _dry_run(request, proposed),
    )


def _signature(policy: Policy) -> str:
    """The form sends this back, so that a policy that was edited again is shown again."""
    return json.encode(policy).decode()


def _fields_of(policy: Policy) -> dict[str, str]:
    fields = {
        "name": policy.name,
        "keep": policy.period,
        "keep_latest": policy.keep_latest,
        "max_size": policy.max_bytes and _exact_size(policy.max_bytes),
        "service": policy.service,
        "agent": policy.agent,
        "status": policy.status,
        "reruns": policy.reruns,
    }
    return {name: str(value) for name, value in fields.items() if value}


def _exact_size(size: int) -> str:
    spellings = (format_size(size), f"{size >> 30} GiB", f"{size >> 20} MiB")
    return next((text for text in spellings if "e" not in text and parse_size(text) == size), f"{size} B")


def _policy(fields: Mapping[str, str]) -> Policy:
    latest, status = fields.get("keep_latest"), fields.get("status")
    if latest and not (latest.isdecimal() and len(latest) < 20):
        raise UsageError(f"The newest runs to protect are a number, such as 10, and not {latest[:40]!r}.")
    if status not in (None, "ok", "error"):
        raise UsageError("A policy's outcome is ok or error.")
    return parse_policy(
        fields.get("name", ""),
        keep=fields.get("keep"),
        keep_latest=int(latest) if latest else None,
        max_size=fields.get("max_size"),
        service=fields.get("service"),
        agent=fields.get("agent"),
        status=None if status is None else "ok" if status == "ok" else "error",
        reruns="reruns" in fields,
        names=_LABELS,
    )


def _largest(shares: Sequence[Share]) -> list[Share]:
    if len(rest := shares[_AGENTS_SHOWN:]) < 2:
        return list(shares)
    others = Share(f"{len(rest):,} others", sum(each.traces for each in rest), sum(each.bytes for each in rest))
    return [*shares[:_AGENTS_SHOWN], others]
