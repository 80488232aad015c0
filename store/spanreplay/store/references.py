"""The ways to name a trace."""

from __future__ import annotations

import re

from spanreplay.store.interface import UnknownTraceError

_TRACEPARENT = re.compile(r"(?:traceparent[:=]\s*)?[0-9a-f]{2}-([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}(?:-.*)?")
_PREFIX = re.compile(r"(?:0x)?([0-9a-f]{1,32})")


def id_prefix(reference: str) -> str:
    """The hex digits that the trace's id begins with."""
    text = reference.strip().lower()
    match = _TRACEPARENT.fullmatch(text) or _PREFIX.fullmatch(text)
    if text.startswith("conversation:"):
        raise UnknownTraceError(
            f"{reference[:80]!r} names a conversation, and this takes one trace. `spanreplay show` lists its turns."
        )
    if match is None:
        raise UnknownTraceError(
            f"{reference[:80]!r} is not a trace id. Give its 32 hex digits, a unique prefix of them, or a traceparent."
        )
    return match[1]
