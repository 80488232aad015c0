"""What a receiver's answer means for the records in the request."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from spanreplay.exporter.config import OtlpEndpoint
from spanreplay.otlp.signals import OtlpResponse
from spanreplay.text.inert import one_line

REPLY_BYTES = 4 * 2**20
USER_AGENT = "spanreplay-exporter"
CHECK_TOKEN = "Check SPANREPLAY_TOKEN, which needs the scope ingest."
CHECK_ENDPOINT = "Check the endpoint: gRPC is usually on port 4317 and HTTP on 4318, and TLS needs https://."


@dataclass(frozen=True)
class Accepted:
    rejected: int = 0
    message: str = ""


@dataclass(frozen=True)
class Refused:
    """The request is too large, or holds a record that will never be taken. A part of it may be."""

    reason: str


@dataclass(frozen=True)
class Retryable:
    """The request failed for a reason that is not its content, such as an outage or a wrong token."""

    reason: str
    retry_after: float = 0.0


Answer: TypeAlias = Accepted | Refused | Retryable


def accepted(endpoint: OtlpEndpoint, response: OtlpResponse) -> Accepted:
    partial = response.partial_success
    rejected = getattr(partial, f"rejected_{endpoint.signal.records}")
    return Accepted(max(rejected, 0), quoted(endpoint, partial.error_message))


def advice_on(fault: str) -> str:
    """Return the fix for a failed connection, going by OpenSSL's message."""
    if "CERTIFICATE_VERIFY_FAILED" in fault:
        return "Check SPANREPLAY_CA_FILE."
    if "WRONG_VERSION_NUMBER" in fault:
        return "It does not speak TLS: check that the endpoint begins with http://."
    return ""


def quoted(endpoint: OtlpEndpoint, text: object) -> str:
    """Make another program's message fit for the agent's log: short, on one line, and without our credentials."""
    words = str(text)
    for secret in (*(value.rpartition(" ")[2] for value in endpoint.headers.values()), endpoint.address.query):
        words = words.replace(secret, "[hidden]") if len(secret) >= 8 else words
    return one_line(words[:500]).strip().rstrip(".")
