"""How a span ended: with an error and perhaps an HTTP status, or with a pause that only looks like an error."""

from __future__ import annotations

from spanreplay.recording.observation import Observation
from spanreplay.recording.parsing.attributes import SpanSource, text
from spanreplay.recording.profiles import JUMP_EXCEPTIONS, PAUSE_EXCEPTIONS, profile_of

# The exception classes of the providers' SDKs and of LiteLLM, each of which stands for one status.
_STATUS_OF_TYPE = {
    **dict.fromkeys(("BadRequestError", "ContextWindowExceededError", "ValidationException", "InvalidArgument"), 400),
    **dict.fromkeys(("AuthenticationError", "Unauthenticated"), 401),
    **dict.fromkeys(("PermissionDeniedError", "AccessDeniedException", "PermissionDenied"), 403),
    **dict.fromkeys(("NotFoundError", "ResourceNotFoundException"), 404),
    "ConflictError": 409,
    "RequestTooLargeError": 413,
    "UnprocessableEntityError": 422,
    **dict.fromkeys(("RateLimitError", "ThrottlingException", "ResourceExhausted"), 429),
    **dict.fromkeys(("InternalServerError", "InternalServerException"), 500),
    "BadGatewayError": 502,
    **dict.fromkeys(("ServiceUnavailableError", "ServiceUnavailableException", "ServiceUnavailable"), 503),
    "OverloadedError": 529,
}


def note_error(source: SpanSource, seen: Observation) -> None:
    span = source.span
    raised = next((event.attributes for event in reversed(span.events) if event.name == "exception"), {})
    error_type = text(span.attributes, "error.type")
    if not (span.failed or error_type or raised or seen.error):
        seen.pauses = seen.pauses or _is_held_back(source, seen) or None
        return
    class_name = (text(raised, "exception.type") or error_type or "").rpartition(".")[2]
    # Some instrumentations record only the exception as it prints.
    signal = class_name or (seen.error or span.status_message).partition("(")[0].rpartition(".")[2]
    if signal in PAUSE_EXCEPTIONS or signal in JUMP_EXCEPTIONS:
        seen.error, seen.pauses = None, signal in PAUSE_EXCEPTIONS or None
        seen.result = None if seen.pauses else seen.result
        return
    came_to_nothing = seen.kind in ("model", "tool") and not (seen.reply and seen.reply.parts) and seen.result is None
    if span.failed or error_type or (raised and came_to_nothing):
        seen.error_type = class_name or None
        seen.http_status = seen.http_status or _STATUS_OF_TYPE.get(class_name)
        told = (text(raised, "exception.message") or "", span.status_message)
        message, status = (words.partition("Traceback (most recent call last)")[0].strip() for words in told)
        seen.error = seen.error or message or status or seen.error_type or "failed"


def _is_held_back(source: SpanSource, seen: Observation) -> bool:
    if seen.kind != "tool" or seen.result is not None or "result" in seen.losses or not seen.holds("arguments"):
        return False
    return profile_of([(source.span.scope, seen.convention)]).pauses_in_empty_tool_span
