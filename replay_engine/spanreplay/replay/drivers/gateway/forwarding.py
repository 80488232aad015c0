"""Sending the user's own request to a live model, with only what the rerun changes changed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from spanreplay.errors import UsageError
from spanreplay.messages import Api, Request
from spanreplay.messages.shapes import SHAPES
from spanreplay.messages.shapes.wire import Body
from spanreplay.providers.services import default_service
from spanreplay.recording import AgentStep, ModelStep, Route
from spanreplay.recording.tree import Node
from spanreplay.replay.drivers.gateway.requests import same_model
from spanreplay.replay.engine.findings import Findings
from spanreplay.replay.engine.live_model import LiveModel
from spanreplay.replay.plan import Plan

_HEADERS = ("anthropic-beta", "openai-beta")
_NOT_SENT = ("stream", "stream_options", "background")  # the gateway waits for the whole answer
_HOSTED = ("web_search_options", "mcp_servers", "prompt")  # these start tools at the provider, unseen in `tools`
_ENTANGLED = (
    ("system", "instructions", "messages", "input"),
    ("tools", "functions"),
    ("tool_choice", "function_call"),
    ("output_config", "output_format"),
)
_CAPS = ("max_tokens", "max_completion_tokens")


@dataclass(frozen=True)
class OwnRequest:
    api: Api
    request: Request
    body: Body
    headers: Mapping[str, str]

    def route(self, recorded: Route) -> Route:
        """The recorded route, while this request's API is one that its provider speaks."""
        home = default_service(self.api)
        stays = default_service(recorded.api) is home if recorded.api else recorded.provider in (None, home.name)
        return replace(recorded, api=self.api) if stays else Route(provider=home.name, api=self.api)


class Forwarder:
    def __init__(self, plan: Plan, model: LiveModel, findings: Findings, *, capped: bool) -> None:
        self._plan, self._model, self._findings, self._capped = plan, model, findings, capped

    async def ask(
        self, own: OwnRequest, request: Request, agent: AgentStep, like: ModelStep | None, into: list[Node]
    ) -> ModelStep:
        """`like` is the recorded call that this one stands in for, and whose revision is pinned for the same model."""
        served = like.response if like and same_model(like, request.model) else None
        route = own.route(like.route if like and like.route.provider else agent.blueprint.route)
        destination = self._model.destination(agent, ModelStep(name="", route=route, request=request, response=served))
        if agent.index in self._plan.fork.changed:
            request = self._plan.changes.applied_to(request)
        if destination.provider.api != own.api:
            return await self._model.ask(request, destination, self._findings, into)
        body, as_read = self._permitted(own.body), SHAPES[own.api].write_request(own.request)
        return await self._model.ask(
            request,
            destination,
            self._findings,
            into,
            rewrite=lambda written: merged(body, as_read, written),
            headers={name: own.headers[name] for name in _HEADERS if name in own.headers},
        )

    def _permitted(self, body: Body) -> Body:
        left_out = [*_NOT_SENT]
        for key in (key for key in _HOSTED if body.get(key) is not None):
            if key not in self._plan.options.allow_tools:
                left_out.append(key)
                self._findings.note(f"{key} can run tools at the provider and was left out; --allow-tool sends it.")
            elif self._capped:
                raise UsageError(f"What {key} costs at the provider has no bound, so no cap can be kept.")
        if body.get("n") not in (None, 1):
            left_out.append("n")
            self._findings.note("n was left out: a run has one reply to a request.")
        if self._capped and body.get("service_tier") == "priority":
            left_out.append("service_tier")
            self._findings.note("service_tier was left out: the cap on cost is kept at standard prices.")
        return {key: value for key, value in body.items() if key not in left_out}


def merged(own: Body, as_read: Body, written: Body) -> Body:
    """The user's body, but for the keys in which the request to be sent differs from theirs as we read it."""
    changed = {key for key in as_read | written if as_read.get(key) != written.get(key)} - set(_CAPS)
    if [as_read[key] for key in _CAPS if key in as_read] != [written[key] for key in _CAPS if key in written]:
        changed.update(_CAPS)
    for keys in _ENTANGLED:
        changed.update(keys if changed.intersection(keys) else ())
    kept = {key: value for key, value in own.items() if key not in changed}
    return kept | {key: value for key, value in written.items() if key in changed}
