"""`Console`, which adds the web pages to a service and loads them on first use."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Self

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.routing import BaseRoute, Match
from starlette.types import Receive, Scope, Send

from spanreplay.errors import UsageError
from spanreplay.service import Service
from spanreplay.store.sql.charges import KEPT
from spanreplay.text.units import format_duration

if TYPE_CHECKING:
    from spanreplay.web.routes import ConsoleApp

_SECTIONS = (
    "",
    "runs",
    "conversations",
    "failures",
    "experiments",
    "reruns",
    "compare",
    "retention",
    "sign-in",
    "sign-out",
    "static",
    "favicon.ico",
)
_FOR_PROGRAMS = ("v1", "api")


class Console(BaseRoute):
    """Give `routes` to a `Service`, and enter the console after it: leaving stops and stores the reruns under way.

    `live_budget` is the most that all live reruns together may spend in any `live_budget_period`, in US dollars.
    It is counted in the store, with what other services spend. Without it there are no live reruns.
    `model_url` is a server that speaks OpenAI's API and takes any key, to answer in place of the providers.
    `prices` are values of `--price`, for models that have no list price.
    """

    def __init__(
        self,
        *,
        live_budget: float | None = None,
        live_budget_period: timedelta = timedelta(days=30),
        model_url: str | None = None,
        prices: Sequence[str] = (),
    ) -> None:
        if live_budget is not None and not 0 < live_budget < math.inf:
            raise UsageError(f"--live-budget must be a number of US dollars above 0, such as 5, not {live_budget:g}")
        if not timedelta(0) < live_budget_period <= KEPT:
            raise UsageError(f"--live-budget-period must be more than 0 and at most {format_duration(KEPT)}")
        self._live_budget = live_budget
        self._period = live_budget_period
        self._model_url = model_url
        if prices:
            from spanreplay.recording.price_list import parse_prices  # most services never load the replay engine

            parse_prices(prices)
        self._prices = tuple(prices)
        self._app: ConsoleApp | None = None
        self._loading = asyncio.Lock()

    @property
    def live_reruns(self) -> str:
        """A phrase for the start-up message that says whether live reruns are allowed."""
        if self._live_budget is None:
            return "live reruns are off; see --live-budget"
        return f"live reruns may spend ${self._live_budget:g} in {format_duration(self._period)}"

    def routes(self, service: Service) -> list[BaseRoute]:
        self._service = service
        return [self]

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        """Match the console's sections, and any unknown path that a browser asks for. Programs get the API's 404."""
        section = scope["path"].removeprefix("/").partition("/")[0]
        reads = scope["method"] in ("GET", "HEAD")
        if section in _SECTIONS:
            ours = reads or section != ""
        else:
            ours = reads and section not in _FOR_PROGRAMS and "text/html" in Headers(scope=scope).get("accept", "")
        return Match.FULL if ours else Match.NONE, {}

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with self._loading:
            app = self._app = self._app or await run_in_threadpool(self._load)
        await app(scope, receive, send)

    def _load(self) -> ConsoleApp:
        from spanreplay.web.jobs import RerunJobs
        from spanreplay.web.live_budget import LiveBudget
        from spanreplay.web.routes import ConsoleApp

        charges = self._service.store.live_charges
        budget = None if self._live_budget is None else LiveBudget(charges, self._live_budget, self._period)
        return ConsoleApp(self._service, RerunJobs(budget, self._model_url, self._prices))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._app:
            self._app.jobs.close()
