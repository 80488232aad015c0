"""A console on the tour's runs and a few more, whose live reruns the scripted model answers."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from spanreplay.agent import AgentError
from spanreplay.demo.model import ScriptedModel
from spanreplay.demo.shop import shop_traced_to
from spanreplay.demo.tour import Tour, take_tour
from spanreplay.service import Network, Service
from spanreplay.web import Console

_BUDGET = 5.0  # of make-believe dollars


@contextmanager
def sample_console(store: Path, model: ScriptedModel, port: int) -> Iterator[tuple[Service, Tour]]:
    console = Console(live_budget=_BUDGET, model_url=model.url)
    with Service(store, Network(http_port=port), routes=console.routes) as service, console:
        tour = take_tour(service, model)
        _add_samples(service, model)
        yield service, tour


def _add_samples(service: Service, model: ScriptedModel) -> None:
    """Add what the tour does not show: failures, a sub-agent and a long run."""
    with shop_traced_to(service) as shop:
        shop.support().run("I would like a refund for order B-77.")
        model.fails_on_call = model.calls + 2
        with suppress(AgentError):
            shop.support().run("Order A-1107 was the wrong roast. Please refund it.")
        shop.front_desk().run("Hello! I was charged for order A-1107, but I sent it back.")
        shop.tracker().run("Where is the parcel for order A-1311?")
