"""The API's answer to a request that failed."""

from __future__ import annotations

import logging

import msgspec
from starlette.responses import Response

from spanreplay.errors import SpanreplayError, UsageError
from spanreplay.otlp.signals import OtlpError
from spanreplay.otlp.values import encodable
from spanreplay.receiver.statuses import OverloadedError, TooSlowError, headers_for, refusal_for
from spanreplay.store import DamagedTraceError, StoreUnavailableError, UnknownTraceError
from spanreplay.store.experiments import UnknownExperimentError
from spanreplay.store.remote.contract import Problem

_NAMES = {
    400: "invalid_request",
    401: "unauthenticated",
    403: "forbidden",
    404: "no_route",
    405: "method_not_allowed",
    408: "too_slow",
    409: "refused",
    413: "too_large",
    415: "unsupported_media",
    500: "internal",
    503: "unavailable",
}

log = logging.getLogger("spanreplay.service")


def is_api(path: str) -> bool:
    return path == "/api" or path.startswith("/api/")


def problem(status: int, message: str, name: str | None = None) -> Response:
    body = msgspec.json.encode(Problem(name or _NAMES[status], encodable(message)))
    return Response(body, status, headers_for(status), "application/json")


def problem_for(error: Exception) -> Response:
    match error:
        case UnknownTraceError() | UnknownExperimentError():
            return problem(404, str(error), error.code)
        case DamagedTraceError():
            return problem(500, str(error), error.code)
        case UsageError() | OtlpError() | StoreUnavailableError() | OverloadedError() | TooSlowError():
            return problem(refusal_for(error).http, str(error))
        case SpanreplayError():
            return problem(409, str(error))
    log.error("a request to the API failed", exc_info=error)
    return problem(500, f"the service failed with {type(error).__name__}; see its log")
