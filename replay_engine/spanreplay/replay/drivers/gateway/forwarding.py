"""Sending the user's own request to a live model, with only what the rerun changes changed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from spanreplay.errors import UsageError
from spanreplay.messages import Api, Request
from spanreplay.messages.shapes import SHAPES, extras
from spanreplay.messages.shapes.wire import Body
from spanreplay.providers.services import default_service
from spanreplay.recording import ModelStep, Route
from spanreplay.replay.drivers.gateway.requests import same_model
from spanreplay.replay.engine.cursor import Cursor
from spanreplay.replay.engine.findings import Findings
from spanreplay.replay.engine.live_model import LiveCall, LiveModel
from spanreplay.replay.plan import Plan

_HEADERS = ("anthropic-beta", "openai-beta")
_NOT_SENT = ("stream", "stream_options", "background")  # the gateway waits for the whole answer
HOSTED_FIELDS = ("web_search_options", "mcp_servers", "prompt")  # these start tools at the provider, unseen in `tools`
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
    def __init__(self, plan: Plan, model: LiveModel, findings: Findings) -> None:
        self._plan = plan
        self._model = model
        self._findings = findings
        self._capped = model.budget.caps_cost

    def live_call(self, own: OwnRequest, request: Request, cursor: Cursor, like: ModelStep | None) -> LiveCall:
        """`like` is the recorded call that this one stands in for, and whose revision is pinned for the same model."""
        agent = cursor.agent.step
        served = like.response if like and same_model(like, request.model) else None
        route = own.route(like.route if like and like.route.provider else agent.blueprint.route)
        destination = self._model.destination(agent, ModelStep(name="", route=route, request=request, response=served))
        if cursor.changed:
            request = self._model.changed(request, inferred_tools=False, findings=self._findings)
        if destination.provider.api != own.api:
            return LiveCall(request, destination)
        # The program's other settings stay in its own body, so they are not among those to report as unsent.
        request = replace(request, extras=extras.sendable(request.extras, own.api) or None)
        body, as_read = self._permitted(own.body), SHAPES[own.api].write_request(own.request)
        return LiveCall(
            request,
            destination,
            rewrite=lambda written: merged(body, as_read, written),
            headers={name: own.headers[name] for name in _HEADERS if name in own.headers},
        )

    def _permitted(self, body: Body) -> Body:
        if body.get("conversation"):
            raise UsageError(
                "A live call would add its turns to the conversation that the provider keeps. "
                "Have your code send the whole history in a replay, and not `conversation`."
            )
        left_out = [*_NOT_SENT]
        for key in (key for key in HOSTED_FIELDS if body.get(key) is not None):
            if key not in self._plan.options.allow_tools:
                left_out.append(key)
                self._findings.note("hosted_field_left_out", name=key)
            elif self._capped:
                raise UsageError(f"What {key} costs at the provider has no bound, so no cap can be kept.")
        if body.get("n") not in (None, 1):
            left_out.append("n")
            self._findings.note("n_left_out")
        if self._capped and body.get("service_tier") == "priority":
            left_out.append("service_tier")
            self._findings.note("service_tier_left_out")
        return {key: value for key, value in body.items() if key not in left_out}


def merged(own: Body, as_read: Body, written: Body) -> Body:
    """Return the user's body, with only those keys replaced that the rerun changes."""
    changed = {key for key in as_read | written if as_read.get(key) != written.get(key)} - set(_CAPS)
    if [as_read[key] for key in _CAPS if key in as_read] != [written[key] for key in _CAPS if key in written]:
        changed.update(_CAPS)
    for keys in _ENTANGLED:
        changed.update(keys if changed.intersection(keys) else ())
    kept = {key: value for key, value in own.items() if key not in changed}
    return kept | {key: value for key, value in written.items() if key in changed}
