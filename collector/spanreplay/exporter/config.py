"""The receiver's address and connection settings, from the arguments, `SPANREPLAY_*` and `OTEL_EXPORTER_OTLP_*`."""

from __future__ import annotations

import hashlib
import logging
import math
import os
import re
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeAlias, get_args
from urllib.parse import SplitResult, unquote, urlsplit

from spanreplay.errors import UsageError
from spanreplay.otlp.signals import LOGS, TRACES, Signal

OtlpProtocol: TypeAlias = Literal["http/protobuf", "http/json", "grpc"]

_GRPC_PORT = 4317
_OUR_TOKEN = "srt_"
_SIGNAL_PATH = re.compile(r"(/v1/(traces|logs))?/*$")
PREFIX = "OTEL_EXPORTER_OTLP_"
HEADER_VALUE = re.compile(r"[ -~]*")
_HEADER_NAME = re.compile(r"[a-z0-9_.-]+")
_TIMEOUT_SECONDS = 10.0
_LEAST_MILLISECONDS = 500  # the specification counts the time-out in milliseconds, and Python's exporters in seconds

log = logging.getLogger("spanreplay.exporter")


@dataclass(frozen=True)
class OtlpEndpoint:
    signal: Signal
    protocol: OtlpProtocol
    address: SplitResult = field(repr=False)  # its query may hold a key
    given_headers: Mapping[str, str] = field(repr=False)
    token: str = field(repr=False)
    compression: str
    timeout: float
    ca_file: str | None
    client_certificate: str | None
    client_key: str | None

    def __str__(self) -> str:
        return self.address._replace(query="").geturl()

    @property
    def headers(self) -> dict[str, str]:
        return {**self.given_headers, **({"authorization": f"Bearer {self.token}"} if self.token else {})}

    @property
    def host(self) -> str:
        return self.address.hostname or ""

    @property
    def port(self) -> int:
        return _port(self.address)

    @property
    def is_secure(self) -> bool:
        return self.address.scheme == "https"

    @property
    def identity(self) -> str:
        """The spool's name. It is part of the spool's format, so it must not change.

        Headers can choose a tenant, so they count; our token can be replaced, so it does not. Other credentials add a
        suffix, by which their spools can be found once they turn out to have been a mistake.
        """
        routing = {name: value for name, value in self.given_headers.items() if not _is_credential(name, value)}
        name = self._name_with(routing)
        return name if routing == self.given_headers else f"{name}-{self._digest(self.given_headers)}"

    @property
    def former_identity(self) -> str:
        """The spool's name in release 0.1, which had no suffix."""
        return self._name_with(self.given_headers)

    @property
    def has_our_token(self) -> bool:
        return self.token.startswith(_OUR_TOKEN)

    def _name_with(self, headers: Mapping[str, str]) -> str:
        return f"{re.sub(r'[^a-z0-9.-]', '_', self.host)[:60]}-{self.port}-{self.signal.name}-{self._digest(headers)}"

    def _digest(self, headers: Mapping[str, str]) -> str:
        lines = sorted(f"{name}:{value}" for name, value in headers.items())
        return digest_of(self.address.scheme, self.host, str(self.port), self.address.path, self.address.query, *lines)


def digest_of(*facts: str) -> str:
    return hashlib.sha256("\n".join(facts).encode(errors="replace")).hexdigest()[:16]


def _is_credential(name: str, value: str) -> bool:
    return name == "authorization" or _OUR_TOKEN in value  # the second is our token under a wrong name


def endpoint_at(
    signal: Signal, location: str | Path | None, token: str | None = None, protocol: OtlpProtocol | None = None
) -> OtlpEndpoint | None:
    """Return the receiver that the location names, or None if it names a store."""
    named = named_location(location)
    if named and not re.match("https?://", named, re.IGNORECASE):
        return None
    variables = Variables(signal)
    source, given = variables.named("ENDPOINT")
    if not (named or given):
        return None
    address = _address(named, "The service's URL") if named else _address(variables.with_scheme(given), source)
    if named and given and not _same_origin(address, variables.with_scheme(given)):
        variables = Variables(None)  # they describe another back end, and may hold its key

    if protocol and protocol not in get_args(OtlpProtocol):
        raise UsageError(f"The protocol is one of {', '.join(get_args(OtlpProtocol))}, not {protocol!r}.")
    usual = "grpc" if address.port == _GRPC_PORT else "http/protobuf"
    chosen = protocol or variables.choice("PROTOCOL", get_args(OtlpProtocol), usual)
    if chosen == "grpc":
        address = address._replace(path="", query="")
    elif named or source != f"{PREFIX}{signal.name.upper()}_ENDPOINT":  # that one is used as given
        address = address._replace(path=_SIGNAL_PATH.sub(f"/v1/{signal.name}", address.path, count=1))
    return OtlpEndpoint(
        signal,
        chosen,  # type: ignore[arg-type]
        address._replace(netloc=address.netloc.rpartition("@")[2], fragment=""),
        *_credentials(variables, address, token),
        variables.choice("COMPRESSION", ("none", "gzip", "deflate"), "none"),
        variables.timeout(),
        variables.file("CERTIFICATE") or absolute(setting("SPANREPLAY_CA_FILE")),
        variables.file("CLIENT_CERTIFICATE"),
        variables.file("CLIENT_KEY"),
    )


def named_location(location: str | Path | None) -> str:
    return str(location or "").strip() or setting("SPANREPLAY_STORE")


def _credentials(variables: Variables, address: SplitResult, token: str | None) -> tuple[dict[str, str], str]:
    """Return the headers, and separately a spanreplay token."""
    headers = variables.headers()
    if address.username:
        pair = unquote(f"{address.username}:{address.password or ''}")
        headers["authorization"] = f"Basic {b64encode(pair.encode()).decode()}"
    given = headers.pop("authorization", "")
    token = (token or "").strip() or ("" if given else setting("SPANREPLAY_TOKEN"))
    if not HEADER_VALUE.fullmatch(token):
        raise UsageError("The token holds a line break or a character beyond ASCII. Copy it again.")
    if token or not given:
        return headers, token
    if given.startswith(f"Bearer {_OUR_TOKEN}"):
        return headers, given.removeprefix("Bearer ")
    return headers | {"authorization": given}, ""


def _address(url: str, source: str) -> SplitResult:
    try:
        address = urlsplit(url)
        if address.scheme in ("http", "https") and address.hostname and _port(address) and " " not in url:
            return address
    except ValueError:
        pass
    raise UsageError(f"{source} must look like http://HOST:4318 or https://HOST.")  # not echoed: it may hold a key


def _same_origin(address: SplitResult, url: str) -> bool:
    try:
        other = urlsplit(url)
        return (address.scheme, address.hostname, _port(address)) == (other.scheme, other.hostname, _port(other))
    except ValueError:
        return False


def _port(address: SplitResult) -> int:
    return address.port or (443 if address.scheme == "https" else 80)


def setting(variable: str) -> str:
    return os.environ.get(variable, "").strip()


class Variables:
    """The OTLP variables that apply to a signal. As the specification asks, a bad value is reported and ignored."""

    def __init__(self, signal: Signal | None) -> None:
        self._prefixes = [f"{PREFIX}{signal.name.upper()}_", PREFIX] if signal else []
        if signal is LOGS and not self.named("ENDPOINT")[1]:  # a trace's messages belong where its spans go
            self._prefixes.insert(1, f"{PREFIX}{TRACES.name.upper()}_")

    def named(self, name: str) -> tuple[str, str]:
        found = ((prefix + name, value) for prefix in self._prefixes if (value := setting(prefix + name)))
        return next(found, ("", ""))

    def file(self, name: str) -> str | None:
        return absolute(self.named(name)[1])

    def with_scheme(self, url: str) -> str:
        insecure = self.named("INSECURE")[1].lower() == "true"
        return url if "://" in url else f"{'http' if insecure else 'https'}://{url}"

    def choice(self, name: str, choices: tuple[str, ...], default: str) -> str:
        variable, value = self.named(name)
        if value and value.lower() not in choices:
            log.warning("%s is one of %s, not %r. Using %s.", variable, ", ".join(choices), value, default)
            return default
        return value.lower() or default

    def timeout(self) -> float:
        variable, value = self.named("TIMEOUT")
        try:
            number = float(value or _TIMEOUT_SECONDS)
        except ValueError:
            number = math.nan
        if not 0 < number < 10**9:
            log.warning("%s is a positive number, not %r. Using %g s.", variable, value, _TIMEOUT_SECONDS)
            return _TIMEOUT_SECONDS
        return number / 1000 if number >= _LEAST_MILLISECONDS else number

    def headers(self) -> dict[str, str]:
        variable, text = self.named("HEADERS")
        headers = {}
        for number, pair in enumerate(text.split(","), 1):
            name, equals, value = (unquote(part).strip() for part in pair.partition("="))
            if equals and _HEADER_NAME.fullmatch(name.lower()) and HEADER_VALUE.fullmatch(value):
                headers[name.lower()] = value
            elif pair.strip():
                log.warning("Entry %d of %s is not name=value in ASCII, and is left out.", number, variable)
        return headers


def absolute(path: str) -> str | None:
    """Make a path absolute now, since the agent may change its folder before the file is read."""
    return os.path.abspath(os.path.expanduser(path)) if path else None  # noqa: PTH100, PTH111 (these never raise)
