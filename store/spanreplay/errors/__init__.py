"""The kinds of error that spanreplay raises on purpose. Their text names the cause and the fix."""

__all__ = ["NotReplayableError", "SpanreplayError", "UsageError"]


class SpanreplayError(Exception):
    """Something that was asked for properly could not be done."""

    code = "failed"  # names the kind for programs, in the JSON of commands and of the API


class UsageError(SpanreplayError):
    """The call itself is wrong: a bad argument, an unknown id, a file that is not what it should be."""

    code = "invalid_request"


class NotReplayableError(SpanreplayError):
    """The trace lacks something that the replay needs."""

    code = "not_replayable"
