"""The statuses and messages of requests that fail.

A sender throws a batch away after any status that it does not retry, and 500 and UNKNOWN are among those. So an error
is retryable unless it is marked here as the request's own fault.
"""

from __future__ import annotations

from dataclasses import dataclass

from google.rpc import code_pb2, error_details_pb2, status_pb2

from spanreplay.errors import SpanreplayError, UsageError
from spanreplay.otlp.signals import OtlpError
from spanreplay.otlp.values import encodable

# Python's exporters give up at once on a hint longer than their ten seconds, and run out of attempts on a shorter one.
RETRY_SECONDS = 2
_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    408: {"Connection": "close"},
    503: {"Retry-After": str(RETRY_SECONDS)},
}
_MESSAGE_BYTES = 1000  # gRPC sends it twice, escaped, in headers of at most 8 KB


class TooLargeError(UsageError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause}; send smaller batches (OTEL_BSP_MAX_EXPORT_BATCH_SIZE) or raise --max-request-size")


class TooSlowError(SpanreplayError):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"the request did not arrive within {seconds:g} s; send less at once, or raise --slow-client")


class OverloadedError(SpanreplayError):
    def __init__(self) -> None:
        super().__init__("the receiver has too many requests in progress; try again")


class UnsupportedMediaError(UsageError):
    """The content type or the compression is not one of OTLP's."""


class UnauthenticatedError(UsageError):
    """The request has no token, or one that is not good."""


class ForbiddenError(UsageError):
    """The request's token, or the page that it comes from, is not allowed this."""


@dataclass(frozen=True)
class Refusal:
    http: int
    grpc: int
    message: str

    @property
    def retry_info(self) -> error_details_pb2.RetryInfo | None:
        retryable = self.grpc == code_pb2.UNAVAILABLE
        return error_details_pb2.RetryInfo(retry_delay={"seconds": RETRY_SECONDS}) if retryable else None

    @property
    def status(self) -> status_pb2.Status:
        status = status_pb2.Status(code=self.grpc, message=self.message)
        if retry_info := self.retry_info:
            status.details.add().Pack(retry_info)
        elif self.http == 400:
            violation = {"field": "body", "description": self.message}
            status.details.add().Pack(error_details_pb2.BadRequest(field_violations=[violation]))
        return status


def refusal_for(error: Exception) -> Refusal:
    match error:
        case TooLargeError():
            return Refusal(413, code_pb2.RESOURCE_EXHAUSTED, shortened(str(error)))
        case TooSlowError():
            return Refusal(408, code_pb2.DEADLINE_EXCEEDED, str(error))
        case UnsupportedMediaError():
            return Refusal(415, code_pb2.INVALID_ARGUMENT, shortened(str(error)))
        case UnauthenticatedError():
            return Refusal(401, code_pb2.UNAUTHENTICATED, shortened(str(error)))
        case ForbiddenError():
            return Refusal(403, code_pb2.PERMISSION_DENIED, shortened(str(error)))
        case OtlpError() | UsageError():
            return Refusal(400, code_pb2.INVALID_ARGUMENT, shortened(str(error)))
        case SpanreplayError():
            return Refusal(503, code_pb2.UNAVAILABLE, shortened(str(error)))
    return Refusal(503, code_pb2.UNAVAILABLE, f"the receiver failed with {type(error).__name__}; see its log")


def otlp_refusal_for(error: Exception) -> Refusal:
    """Like `refusal_for`, but a slow sender gets 503, since OTLP forbids retrying a 408."""
    if isinstance(error, TooSlowError):
        return Refusal(503, code_pb2.UNAVAILABLE, str(error))
    return refusal_for(error)


def headers_for(http_status: int) -> dict[str, str]:
    return _HEADERS.get(http_status, {})


def no_route(http: int, method: str, path: str) -> Refusal:
    return Refusal(
        http,
        code_pb2.NOT_FOUND if http == 404 else code_pb2.UNIMPLEMENTED,
        shortened(
            f"nothing answers {method} {path[:200]}. OTLP is sent with POST to /v1/traces and /v1/logs; an exporter's "
            "endpoint= and OTEL_EXPORTER_OTLP_TRACES_ENDPOINT are used as given, so they must end with that path"
        ),
    )


def shortened(message: str) -> str:
    encoded = encodable(message).encode()
    return encoded[:_MESSAGE_BYTES].decode(errors="ignore") + ("..." if len(encoded) > _MESSAGE_BYTES else "")
