"""The error page, and the HTTP status of each kind of error."""

from __future__ import annotations

from starlette.exceptions import HTTPException
from starlette.responses import Response

from spanreplay.errors import NotReplayableError, SpanreplayError, UsageError
from spanreplay.receiver.statuses import ForbiddenError, UnauthenticatedError
from spanreplay.store import DamagedTraceError, StoreUnavailableError, UnknownTraceError
from spanreplay.store.experiments import UnknownExperimentError
from spanreplay.web.request import PageRequest

_KINDS: tuple[tuple[type[Exception], int, str], ...] = (
    (UnauthenticatedError, 401, "Sign in first"),
    (ForbiddenError, 403, "Your token does not allow this"),
    (UnknownTraceError, 404, "No such run"),
    (UnknownExperimentError, 404, "No such experiment"),
    (UsageError, 400, "That did not work"),
    (NotReplayableError, 422, "The trace does not hold enough"),
    (DamagedTraceError, 500, "This trace is damaged"),
    (StoreUnavailableError, 503, "The store does not answer"),
    (SpanreplayError, 503, "That cannot be done now"),
    (Exception, 500, "Something went wrong"),
)


def _kind(error: Exception) -> tuple[int, str]:
    if isinstance(error, HTTPException):
        return error.status_code, "No such page" if error.status_code == 404 else "That did not work"
    return next((status, title) for kind, status, title in _KINDS if isinstance(error, kind))


def status_of(error: Exception) -> int:
    return _kind(error)[0]


def page(request: PageRequest, error: Exception) -> Response:
    status, title = _kind(error)
    message = "This is a fault in spanreplay. The service's log has the details."
    if isinstance(error, HTTPException | SpanreplayError):
        message = error.detail if isinstance(error, HTTPException) else str(error)
    return request.render("error.html", status=status, code=status, title=title, message=message)


def no_such_page(request: PageRequest) -> Response:
    return page(request, HTTPException(404, "The console has nothing at this address."))
