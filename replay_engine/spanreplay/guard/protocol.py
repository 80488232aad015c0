"""The guard's side of the guard protocol, which docs/guard-protocol.md describes."""

from __future__ import annotations

import json
import os
import threading
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary

GATEWAY_VARIABLE = "SPANREPLAY_GATEWAY"
VERSION = "1"
VERSION_HEADER = "spanreplay-guard-protocol"
LANGUAGE_HEADER = "spanreplay-guard-language"
_TIME_LIMIT = 600  # seconds; the gateway may ask a model for a result

# A task or thread that a function's replay leaves behind stays in that replay, so it can never run a tool for real.
task_gateway: ContextVar[str | None] = ContextVar("task_gateway", default=None)
thread_gateways: WeakKeyDictionary[threading.Thread, str] = WeakKeyDictionary()


class ReplayStopped(BaseException):
    """The replay is over, and the tool did not run. No `except Exception` can fall back on something that would."""


def current_gateway() -> str | None:
    """Return the address of the replay's gateway, or None outside a replay."""
    return os.environ.get(GATEWAY_VARIABLE) or task_gateway.get() or thread_gateways.get(threading.current_thread())


def send(gateway: str, topic: str, /, language: str = "python", **message: Any) -> dict[str, Any]:
    """Send a message and return the answer. Raises ReplayStopped if there is none."""
    # http.client, because it knows no proxies. It is imported late, because only a replay needs it.
    from http.client import HTTPConnection, HTTPException
    from urllib.parse import urlsplit

    try:
        address = urlsplit(gateway)
        if address.hostname != "127.0.0.1":
            raise ValueError("it is not an address on this machine")
        connection = HTTPConnection(address.hostname, address.port, timeout=_TIME_LIMIT)
        try:
            headers = {VERSION_HEADER: VERSION, LANGUAGE_HEADER: language}
            connection.request("POST", f"{address.path}/guard/{topic}", json.dumps(message).encode(), headers)
            response = connection.getresponse()
            answer: dict[str, Any] = json.loads(response.read())
        finally:
            connection.close()
        if response.status != 200:
            raise ReplayStopped(answer["error"]["message"])
    except (OSError, HTTPException, ValueError, LookupError, TypeError) as error:
        advice = (
            f"Outside a replay, unset {GATEWAY_VARIABLE}."
            if os.environ.get(GATEWAY_VARIABLE)
            else "This thread or task was started by a replay that is over."
        )
        raise ReplayStopped(
            f"The replay's gateway cannot be reached ({error}), so no guarded tool runs. {advice}"
        ) from None
    return answer
