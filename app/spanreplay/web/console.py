"""The console as a part of a service."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.routing import BaseRoute, Match
from starlette.types import Receive, Scope, Send

from spanreplay.errors import UsageError
from spanreplay.service import Service

if TYPE_CHECKING:
    from spanreplay.web.site import Site

_SECTIONS = ("", "runs", "failures", "reruns", "compare", "retention", "sign-in", "sign-out", "static", "favicon.ico")
_FOR_PROGRAMS = ("v1", "api")


class Console(BaseRoute):
    """Give `routes` to a `Service`, and enter the console after it: leaving stops and stores the reruns under way.

    `live_budget` is the most that all live reruns together may spend, in US dollars; without it there are none.
    `model_url` is a server that speaks OpenAI's API and takes any key, to answer in place of the providers.
    `prices` are values of `--price`, for models that have no list price.
    """

    def __init__(
        self, *, live_budget: float | None = None, model_url: str | None = None, prices: Sequence[str] = ()
    ) -> None:
        if live_budget is not None and not 0 < live_budget < math.inf:
            raise UsageError(f"--live-budget must be a number of US dollars above 0, such as 5, not {live_budget:g}")
        self._live_budget, self._model_url = live_budget, model_url
        if prices:
            from spanreplay.recording.price_list import parse_prices  # most services never load the replay engine

            parse_prices(prices)
        self._prices = tuple(prices)
        self._site: Site | None = None
        self._loading = asyncio.Lock()

    @property
    def live_reruns(self) -> str:
        """Whether there are any, in words."""
        if self._live_budget is None:
            return "live reruns are off; see --live-budget"
        return f"live reruns may spend ${self._live_budget:g} in all"

    def routes(self, service: Service) -> list[BaseRoute]:
        self._service = service
        return [self]

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        """Its own sections, and a browser's wrong turns. A program that has the wrong path gets the service's hint."""
        section = scope["path"].removeprefix("/").partition("/")[0]
        looks = scope["method"] in ("GET", "HEAD")
        if section in _SECTIONS:
            ours = looks or section != ""
        else:
            ours = looks and section not in _FOR_PROGRAMS and "text/html" in Headers(scope=scope).get("accept", "")
        return Match.FULL if ours else Match.NONE, {}

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with self._loading:
            site = self._site = self._site or await run_in_threadpool(self._load)
        await site(scope, receive, send)

    def _load(self) -> Site:
        from spanreplay.web.reruns import Reruns
        from spanreplay.web.site import Site

        return Site(self._service, Reruns(self._live_budget, self._model_url, self._prices))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._site:
            self._site.reruns.close()
