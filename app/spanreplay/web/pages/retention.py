"""Policies, disk use, the next sweep and pins."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from starlette.responses import Response

from spanreplay.catalog.digests import DIGESTER
from spanreplay.errors import UsageError
from spanreplay.retention import Policy, Retention, parse_policy
from spanreplay.retention.values import Share
from spanreplay.web.visit import Visit, redirect

_AGENTS_SHOWN = 8
_PINS_A_PAGE = 50
_SWEEPS_SHOWN = 5


def page(visit: Visit, problem: str | None = None) -> Response:
    retention, library = _retention(visit), visit.library
    usage, every_pin, after = retention.usage(), retention.pins(), visit.query.get("pins_after")
    start = next((place + 1 for place, pin in enumerate(every_pin) if pin.trace_id == after), 0)
    pins = every_pin[start : start + _PINS_A_PAGE]
    return visit.render(
        "retention.html",
        status=400 if problem else 200,
        problem=problem,
        policies=retention.policies(),
        usage=usage,
        by_agent=_largest(usage.by_agent),
        pin_count=len(every_pin),
        pins=[(pin, library.find(pin.trace_id)) for pin in pins],
        more_pins=start + len(pins) < len(every_pin),
        history=retention.history(_SWEEPS_SHOWN),
        explanation=retention.explain(asked) if (asked := visit.query.get("explain")) else None,
    )


def sweep_page(visit: Visit) -> Response:
    """Apart from the rest, since a dry run of a large store takes a while."""
    return visit.render("sweep.html", sweep=_retention(visit).preview())


def set_policy(visit: Visit) -> Response:
    try:
        _retention(visit).set_policy(_policy(visit.form))
    except UsageError as error:
        return page(visit, str(error))
    return redirect("/retention")


def remove_policy(visit: Visit) -> Response:
    _retention(visit).remove_policy(visit.form.get("name", ""))
    return redirect("/retention")


def _retention(visit: Visit) -> Retention:
    return Retention(visit.store, DIGESTER)


def _policy(form: Mapping[str, str]) -> Policy:
    given = {name: text.strip() for name, text in form.items() if text.strip()}
    latest, status = given.get("keep_latest"), given.get("status")
    if latest and not (latest.isdecimal() and len(latest) < 20):
        raise UsageError(f"The newest runs to protect are a number, such as 10, and not {latest[:40]!r}.")
    if status not in (None, "ok", "error"):
        raise UsageError("A policy's outcome is ok or error.")
    return parse_policy(
        given.get("name", ""),
        keep=given.get("keep"),
        keep_latest=int(latest) if latest else None,
        max_size=given.get("max_size"),
        service=given.get("service"),
        agent=given.get("agent"),
        status=None if status is None else "ok" if status == "ok" else "error",
        reruns="reruns" in given,
    )


def _largest(shares: Sequence[Share]) -> list[Share]:
    if len(rest := shares[_AGENTS_SHOWN:]) < 2:
        return list(shares)
    others = Share(f"{len(rest):,} others", sum(each.traces for each in rest), sum(each.bytes for each in rest))
    return [*shares[:_AGENTS_SHOWN], others]
