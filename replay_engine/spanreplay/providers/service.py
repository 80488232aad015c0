"""The base class that describes a provider: its names, address, credentials and paths."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import ClassVar
from urllib.parse import quote

from spanreplay.errors import UsageError
from spanreplay.messages import Api, Request
from spanreplay.providers.endpoint import BaseUrl

# Where addresses and keys are looked up. A gateway in the user's process has pointed the real variables at itself.
environment: ContextVar[Mapping[str, str]] = ContextVar("environment", default=os.environ)


class Credentials:
    """Headers that are the same for every request."""

    def __init__(self, headers: Mapping[str, str] | None = None, secrets: Sequence[str] = ()) -> None:
        self._headers = dict(headers or {})
        self.secrets = tuple(secrets)

    async def sign(self, url: str, body: bytes) -> Mapping[str, str]:
        return self._headers


def setting(*variables: str) -> tuple[str, str] | None:
    """Return the name and value of the first of these variables that is set and not empty."""
    return next(((name, value) for name in variables if (value := environment.get().get(name, "").strip())), None)


def header_value(source: str, value: str) -> str:
    if not (value.isascii() and value.isprintable()):
        raise UsageError(f"{source} holds a line break or another character that no key has. Copy it again.")
    return value


def path_segment(model: str) -> str:
    """Quote a model's name for a URL. It comes from a trace, so it must not lead to another path."""
    if not model.strip("."):
        raise UsageError(f"{model!r} is not the name of a model. Give one with --model.")
    return quote(model, safe="", errors="replace")


class ProviderService:
    name: ClassVar[str]  # as OpenTelemetry names it
    option: ClassVar[str]  # as users name it
    aliases: ClassVar[tuple[str, ...]] = ()  # as other instrumentations do
    apis: ClassVar[tuple[Api, ...]]  # the first serves where a trace names none
    url_variables: ClassVar[tuple[str, ...]]
    key_variables: ClassVar[tuple[str, ...]]
    default_url: ClassVar[str | None] = None
    hosts: ClassVar[str | None] = None  # a pattern for the hosts that the provider runs itself; these need a key
    models: ClassVar[str | None] = None  # a pattern for the start of the model names that only it serves
    takes_revisions: ClassVar[bool] = True

    def runs(self, host: str | None) -> bool:
        return bool(self.hosts and host and re.fullmatch(self.hosts, host))

    def makes(self, model: str | None) -> bool:
        return bool(self.models and model and re.match(self.models, model))

    def configured_endpoint(self) -> BaseUrl | None:
        found = setting(*self.url_variables)
        return BaseUrl(found[1], source=found[0]) if found else None

    def default_endpoint(self) -> BaseUrl | None:
        return BaseUrl(self.default_url, self.url_variables[0]) if self.default_url else None

    def credentials(self, endpoint: BaseUrl, api_key: str | None) -> Credentials:
        found = ("api_key", api_key.strip()) if api_key and api_key.strip() else setting(*self.key_variables)
        if found is None:
            return self.without_key(endpoint)
        source, key = found
        return Credentials(self.key_headers(header_value(source, key), source), [key])

    def without_key(self, endpoint: BaseUrl) -> Credentials:
        if self.runs(endpoint.host):
            raise UsageError(f"A live call to {endpoint.host} needs a key. Set {' or '.join(self.key_variables)}.")
        return Credentials()

    def key_headers(self, key: str, source: str) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"}

    def headers(self, request: Request) -> dict[str, str]:
        return {}

    def must_stream(self, request: Request) -> bool:
        """Whether the API wants this request streamed, because its reply may take long."""
        return False

    def path(self, endpoint: BaseUrl, api: Api, model: str) -> str:
        """Return the request's path below the base URL."""
        return "/responses" if api == "openai_responses" else "/chat/completions"
