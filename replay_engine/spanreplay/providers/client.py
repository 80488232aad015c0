"""The HTTP client for model calls, with time-outs and retries."""

from __future__ import annotations

import asyncio
import math
import random
import re
import time
from asyncio import sleep
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from spanreplay.errors import SpanreplayError, UsageError
from spanreplay.messages import Usage
from spanreplay.messages.jsontext import dump_json, parse_or_text
from spanreplay.messages.shapes import wire
from spanreplay.messages.shapes.streams import read_anthropic_stream
from spanreplay.providers.endpoint import HIDDEN, REAL_KEY_LENGTH, BaseUrl, scrub, scrubbed_log
from spanreplay.providers.service import Credentials, setting
from spanreplay.text.http import parse_retry_after
from spanreplay.text.inert import one_line

if TYPE_CHECKING:
    import ssl

    import httpx2

_CONNECT_SECONDS = 10.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 8.0
_LONGEST_RETRY_AFTER = 60.0
_LONGEST_QUOTE = 1000


class ProviderError(SpanreplayError):
    """A model call failed. `status` is the HTTP status, or None where no answer came."""

    def __init__(self, message: str, status: int | None = None, words: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.words = words  # the provider's own
        self.may_be_billed = status in (200, 504)  # the model may have answered all the same
        self.lost_attempts: tuple[Usage, ...] = ()  # see `Completion`


@dataclass(frozen=True)
class RetryPolicy:
    timeout: float  # seconds for one attempt
    retries: int

    @classmethod
    def of(cls, timeout: float | None, retries: int | None) -> RetryPolicy:
        seconds = _limit("timeout", timeout, "SPANREPLAY_PROVIDER_TIMEOUT", 600, least=0.001)
        return cls(seconds, int(_limit("retries", retries, "SPANREPLAY_PROVIDER_RETRIES", 2, least=0)))


def _limit(name: str, given: float | None, variable: str, default: float, least: float) -> float:
    source, value = (name, given) if given is not None else setting(variable) or (name, default)
    number = wire.number(value)
    if number is None or number < least:
        raise UsageError(f"{source} must be a number of at least {least}, not {value!r}.")
    return number


@dataclass(frozen=True)
class RetryWait:
    """A pause before an attempt, for whoever watches the call."""

    reason: str  # the failure that caused it
    until: float  # on the monotonic clock

    @property
    def seconds_left(self) -> float:
        return self.until - time.monotonic()


class Backoff:
    """A pause that all the calls of a batch observe, once one of them has been told to slow down."""

    def __init__(self) -> None:
        self._longest = RetryWait("", 0.0)

    def extend(self, wait: RetryWait) -> None:
        if wait.until > self._longest.until:
            self._longest = wait

    async def wait(self, on_wait: Callable[[RetryWait], None] | None = None) -> None:
        if (left := self._longest.seconds_left) > 0:
            left *= random.uniform(1, 1.25)  # so that they do not all come back at once
            if on_wait:
                on_wait(RetryWait(self._longest.reason, time.monotonic() + left))
            await sleep(left)


@dataclass(frozen=True)
class _FailedAttempt:
    error: ProviderError
    retryable: bool  # another attempt may succeed
    not_started: bool  # the model has certainly not started on the request
    wait: float | None = None


@cache
def _tls() -> ssl.SSLContext:
    import httpx2

    return httpx2.create_ssl_context()


def _retry_after(answer: httpx2.Response, text: str) -> float | None:
    if (milliseconds := wire.number(answer.headers.get("retry-after-ms"))) is not None:
        return max(milliseconds / 1000, 0)
    in_body = re.search(r'"retryDelay":\s*"([\d.]+)s"', text)  # Gemini's way
    return parse_retry_after(answer.headers.get("retry-after") or (in_body[1] if in_body else ""))


def _words(body: object) -> str:
    """Return the message in an error's body, wherever this kind of server puts it."""
    if isinstance(body, list):
        return "; ".join(map(_words, body))
    if not isinstance(body, dict):
        return str(body)
    if "msg" in body:  # FastAPI, which would also echo the whole request
        return f"{'.'.join(map(str, wire.one_or_many(body.get('loc'))))}: {body['msg']}"
    inner = wire.first(body, "error", "message", "Message", "detail")
    words = dump_json(body) if inner is None else _words(inner)
    details = map(wire.word, (body.get("param"), wire.section(body.get("metadata")).get("raw")))  # raw: OpenRouter
    return " ".join([words, *(f"({detail})" for detail in details if detail and detail not in words)])


class HttpClient:
    """Posts requests with retries. It keeps no connection, so any thread or event loop may use it."""

    def __init__(self, endpoint: BaseUrl, credentials: Credentials, retry_policy: RetryPolicy, key_source: str) -> None:
        self._endpoint, self._credentials, self._retry_policy = endpoint, credentials, retry_policy
        self._key_source = key_source

    @property
    def _secrets(self) -> list[str]:
        return [*self._endpoint.secrets, *self._credentials.secrets]

    def error(self, what: str, words: str = "", status: int | None = None, advice: str = "") -> ProviderError:
        words = one_line(scrub(words, self._secrets)[:_LONGEST_QUOTE]).strip()
        message = f"{self._endpoint} {what}: {words}" if words else f"{self._endpoint} {what}"
        return ProviderError(f"{message.rstrip('.')}. {advice}" if advice else message, status, words)

    async def post(
        self,
        path: str,
        headers: Mapping[str, str],
        body: wire.Body,
        *,
        repeatable: bool,
        before_paying_again: Callable[[], None],
        backoff: Backoff | None = None,
        on_wait: Callable[[RetryWait], None] | None = None,
    ) -> wire.Body:
        """Send a request. One that is not `repeatable` is retried only if the model cannot have started on it."""
        url, content = self._endpoint.url(path), dump_json(body).encode()
        attempt = 0
        while True:
            if backoff:
                await backoff.wait(on_wait)
            outcome = await self._attempt(url, headers, content)
            if not isinstance(outcome, _FailedAttempt):
                return outcome
            outcome.error.may_be_billed |= outcome.error.status is None and not outcome.not_started
            if (
                attempt >= self._retry_policy.retries
                or not outcome.retryable
                or not (repeatable or outcome.not_started)
            ):
                raise outcome.error
            if outcome.error.may_be_billed:
                before_paying_again()
            pause = min(_FIRST_PAUSE * 2 ** min(attempt, 10), _LONGEST_PAUSE) * random.uniform(0.75, 1)
            pause = pause if outcome.wait is None else outcome.wait
            wait = RetryWait(str(outcome.error), time.monotonic() + pause)
            if backoff and outcome.error.status == 429:
                backoff.extend(wait)
            if on_wait:
                on_wait(wait)
            await sleep(pause)
            attempt += 1

    async def _attempt(self, url: str, headers: Mapping[str, str], content: bytes) -> wire.Body | _FailedAttempt:
        import httpx2

        signed = await self._credentials.sign(url, content)
        headers = {"content-type": "application/json", **headers, **self._endpoint.headers, **signed}
        try:
            client = httpx2.AsyncClient(
                verify=_tls(),
                timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
                follow_redirects=False,
                trust_env=not self._endpoint.is_loopback,  # a proxy cannot reach this machine's own servers
            )
        except (ImportError, OSError, ValueError, httpx2.InvalidURL) as error:
            raise self.error(
                f"cannot be called with the proxy and certificate settings ({type(error).__name__})"
            ) from None
        is_stream = False  # once a stream has begun it is being billed, and is not tried again
        try:
            with scrubbed_log("httpx2", self._secrets):
                async with (
                    client,
                    asyncio.timeout(self._retry_policy.timeout) as deadline,
                    client.stream("POST", url, headers=headers, content=content) as answer,
                ):
                    is_stream = answer.is_success and "event-stream" in answer.headers.get("content-type", "")
                    text = await self._receive(answer, deadline if is_stream else None)
        except TimeoutError:
            advice = "--timeout or SPANREPLAY_PROVIDER_TIMEOUT allows more."
            late = self.error(f"did not answer within {self._retry_policy.timeout:g} s", advice=advice)
            return _FailedAttempt(late, retryable=not is_stream, not_started=False)
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError, UnicodeError) as error:
            not_started = isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout)
            what = "cannot be reached" if not_started else "gave no answer"
            failed = self.error(what, str(error) or type(error).__name__, advice=f"Check {self._endpoint.source}.")
            return _FailedAttempt(failed, isinstance(error, httpx2.TransportError) and not is_stream, not_started)
        if not answer.is_success:
            return self._rejection(answer, text)
        return self._read(answer, dump_json(read_anthropic_stream(text.split("\n"))) if is_stream else text)

    async def _receive(self, answer: httpx2.Response, deadline: asyncio.Timeout | None) -> str:
        """Read the body. With a `deadline`, the time-out is on silence: each piece that arrives moves it on."""
        pieces: list[str] = []
        async for piece in answer.aiter_text():
            pieces.append(piece)
            if deadline:
                deadline.reschedule(asyncio.get_running_loop().time() + self._retry_policy.timeout)
        return "".join(pieces)

    def _read(self, answer: httpx2.Response, text: str) -> wire.Body:
        for secret in self._secrets:  # a reply goes into spans
            text = text.replace(secret, HIDDEN) if len(secret) >= REAL_KEY_LENGTH else text
        body = parse_or_text(text)
        if not isinstance(body, dict):
            advice = f"Check {self._endpoint.source}."
            raise self.error("did not answer with a JSON object", text, answer.status_code, advice)
        if body.get("error"):  # OpenRouter, and a failed response of OpenAI's
            raise self.error("reported an error", _words(body), answer.status_code)
        return body

    def _rejection(self, answer: httpx2.Response, text: str) -> _FailedAttempt:
        status, wait = answer.status_code, _retry_after(answer, text)
        retryable = (status in (408, 409, 429) or status >= 500) and "insufficient_quota" not in text
        retryable = {"true": True, "false": False}.get(answer.headers.get("x-should-retry", ""), retryable)
        advice = ""
        if status in (401, 403):
            advice = f"Check {self._key_source}."
        elif 300 <= status < 400:
            advice = f"A redirect is not followed, since the key would go along. Correct {self._endpoint.source}."
        elif retryable and wait is not None and wait > _LONGEST_RETRY_AFTER:
            retryable, advice = False, f"It asks to be left alone for {math.ceil(wait)} s."
        error = self.error(f"answered {status}", _words(parse_or_text(text)), status, advice)
        return _FailedAttempt(error, retryable, not_started=status == 429, wait=wait)
