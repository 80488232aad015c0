"""Requests to a service's API: the token, TLS, retries, and turning error responses into exceptions."""

from __future__ import annotations

import os
import re
import ssl
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar
from urllib.parse import urlsplit

import httpx2
import msgspec

from spanreplay.errors import SpanreplayError, UsageError
from spanreplay.store.experiments import UnknownExperimentError
from spanreplay.store.interface import DamagedTraceError, StoreUnavailableError, UnknownTraceError
from spanreplay.store.remote.contract import API, Problem
from spanreplay.store.remote.trust import trusting
from spanreplay.text.http import is_loopback

T = TypeVar("T")

PAUSES = (0.5, 2.0)  # seconds before each further attempt
_TIMEOUT = httpx2.Timeout(600, connect=10)  # a sweep, or a search of a large store, is answered only when it is done
_BUSY = (429, 502, 503, 504)
_ERRORS = {
    "unknown_trace": UnknownTraceError,
    "damaged_trace": DamagedTraceError,
    "unknown_experiment": UnknownExperimentError,
    "refused": SpanreplayError,
}
_WHICH_URL = "Give the URL of the HTTP port of `spanreplay serve`, such as https://traces.example.com:4318."


class Connection:
    def __init__(self, url: str, token: str | None = None) -> None:
        self.url, host = _base_url(url)
        try:
            self._client = httpx2.Client(
                headers=_authorization(token),
                verify=_trusted() if self.url.startswith("https") else False,
                timeout=_TIMEOUT,
                trust_env=not is_loopback(host),
            )
        except (ImportError, ValueError, httpx2.InvalidURL) as error:
            raise UsageError(f"The proxy in HTTPS_PROXY or its like cannot be used ({type(error).__name__}).") from None

    def close(self) -> None:
        self._client.close()

    def call(
        self, method: str, path: str, reply: type[T], *, query: Mapping[str, Any] | None = None, body: object = None
    ) -> T:
        content = None if body is None else msgspec.json.encode(body)
        headers = {"Content-Type": "application/json"} if content else {}
        return self.read(self.send(method, path, query, content, headers), reply)

    def read(self, response: httpx2.Response, reply: type[T]) -> T:
        try:
            return msgspec.json.decode(response.content, type=reply)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise self.not_a_service(response) from None

    def send(
        self,
        method: str,
        path: str,
        query: Mapping[str, Any] | None = None,
        content: bytes | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> httpx2.Response:
        """Return a successful response, read whole."""

        def whole(response: httpx2.Response) -> httpx2.Response:
            response.read()
            return response

        return self.stream(method, path, whole, query, content, headers)

    def stream(
        self,
        method: str,
        path: str,
        read: Callable[[httpx2.Response], T],
        query: Mapping[str, Any] | None = None,
        content: bytes | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> T:
        """`read` a successful response as it arrives. No operation of the API does harm when it is repeated."""
        given = {name: value for name, value in (query or {}).items() if value is not None}
        pauses = iter(PAUSES)
        while True:
            try:
                url = self.url + API + path
                with self._client.stream(method, url, params=given, content=content, headers=headers) as response:
                    if response.is_success:
                        return read(response)
                    response.read()
            except httpx2.InvalidURL as error:
                raise UsageError(f"The request cannot be sent to {self.url}: {error}") from None
            except httpx2.HTTPError as error:
                dropped = isinstance(error, httpx2.ReadError | httpx2.WriteError | httpx2.RemoteProtocolError)
                failure, passing = self._unreachable(error), dropped
            else:
                failure, passing = self._refusal(response), response.status_code in _BUSY
            if not passing or (pause := next(pauses, None)) is None:
                raise failure
            time.sleep(pause)

    def not_a_service(self, response: httpx2.Response) -> StoreUnavailableError:
        answer = f"{response.status_code} {response.reason_phrase}".strip()
        if response.is_redirect:  # never followed, since the token would go along
            answer += f", a redirect to {response.headers.get('location', '').partition('?')[0][:200]}"
        return StoreUnavailableError(
            f"{self.url} does not answer as a spanreplay service does ({answer}). {_WHICH_URL}"
        )

    def _refusal(self, response: httpx2.Response) -> SpanreplayError:
        try:
            problem = self.read(response, Problem)
        except StoreUnavailableError as error:
            if response.status_code not in _BUSY:
                return error
            return StoreUnavailableError(f"The service at {self.url} is unavailable ({response.status_code}).")
        if kind := _ERRORS.get(problem.error):
            return kind(problem.message)
        kind = UsageError if response.is_client_error and response.status_code != 408 else StoreUnavailableError
        return kind(f"{self.url}: {problem.message.removesuffix('.')}.")

    def _unreachable(self, error: httpx2.HTTPError) -> SpanreplayError:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            advice = "If your own authority signed its certificate, name that one's file in SPANREPLAY_CA_FILE."
        elif "SSL" in str(error):
            advice = "If it was started without --tls-cert, its URL begins with http://."
        elif isinstance(error, httpx2.ConnectError | httpx2.TimeoutException):
            advice = "Is `spanreplay serve` running there?"
        else:
            advice = f"{_WHICH_URL} With --tls-cert it begins with https://."
        cause = (str(error) or type(error).__name__)[:200].removesuffix(".")
        return StoreUnavailableError(f"The service at {self.url} cannot be reached: {cause}. {advice}")


def _base_url(url: str) -> tuple[str, str]:
    """Return the service's base URL and host. Errors never quote the URL, since it may hold a secret."""
    try:
        parts = urlsplit(url)
        host, _ = parts.hostname, parts.port
    except ValueError:
        host = None
    if not host:
        raise UsageError(f"The store's URL has no host, or a port that is no number. {_WHICH_URL}")
    if "@" in parts.netloc or parts.query:
        raise UsageError("A service's URL takes no user, password or query. Put the token in SPANREPLAY_TOKEN.")
    path = re.sub(rf"({API}|/v1/traces)?/*$", "", parts.path, count=1)
    return f"{parts.scheme}://{parts.netloc}{path}", host


def _authorization(token: str | None) -> dict[str, str]:
    token = (os.environ.get("SPANREPLAY_TOKEN", "") if token is None else token).strip().removeprefix("Bearer ")
    if not re.fullmatch("[!-~]*", token):
        raise UsageError("SPANREPLAY_TOKEN has characters that no token has. Set it to what `token create` printed.")
    return {"Authorization": f"Bearer {token}"} if token else {}


def _trusted() -> ssl.SSLContext:
    try:
        return trusting(os.environ.get("SPANREPLAY_CA_FILE", "").strip())
    except OSError as error:
        raise UsageError(f"SPANREPLAY_CA_FILE: {error}.") from None
