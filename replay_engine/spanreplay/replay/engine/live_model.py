"""A rerun's live model calls: where they go, which revision they ask for, and what they may cost."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from spanreplay.agent.live import route_of
from spanreplay.errors import SpanreplayError, UsageError
from spanreplay.messages import Request, Response
from spanreplay.messages.shapes.wire import Body
from spanreplay.providers import Provider, ProviderError, choose_provider
from spanreplay.recording import AgentStep, ModelStep, Route
from spanreplay.recording.tree import Node, timed
from spanreplay.replay.engine.budget import OUTPUT_CAP, Budget, highest_price
from spanreplay.replay.engine.definitions import defined_tools, with_supplied
from spanreplay.replay.engine.findings import Findings
from spanreplay.replay.plan import Plan

_UNPIN = "--no-pin asks for its alias, and --model for another."


@dataclass(frozen=True)
class Destination:
    provider: Provider
    model: str | None
    revision: str | None = None  # the one that served the original, where this is the same model
    notes: tuple[str, ...] = ()


def _route(agent: AgentStep, like: ModelStep | None) -> Route:
    return like.route if like and like.route.provider else agent.blueprint.route


def _is_unknown_model(error: SpanreplayError) -> bool:
    return isinstance(error, ProviderError) and error.status in (400, 403, 404, 410) and "model" in error.words.lower()


class LiveModel:
    """Shared by every rerun of one plan."""

    def __init__(self, plan: Plan, budget: Budget | None) -> None:
        self._plan, self._budget = plan, budget
        self._destinations: dict[tuple[object, ...], Destination] = {}
        self._announced: set[str] = set()
        self._recorded_tools = defined_tools(plan.recording)
        # The recorded call that the first changed one stands in for.
        own = [step for step in plan.recording.model_steps if step.parent == plan.fork.holder.index]
        self._first = next((step for step in own if step.index >= plan.fork.at), own[-1] if own else None)

    def check(self) -> None:
        """Raise now what would otherwise come to light in mid-run, such as a missing key or an unknown price."""
        plan = self._plan
        ahead = [s for s in plan.steps_ahead if isinstance(s, ModelStep) and s.index not in plan.changes.edits]
        calls = [(plan.recording.agent_of(step), step) for step in ahead if step.response]
        destinations = {self.destination(agent, step): step.request.tools for agent, step in calls}
        holder = self.first_destination()
        if self._budget:
            for destination, tools in ({holder: plan.fork.holder.blueprint.tools} | destinations).items():
                request = self._prepared(Request(tools=tools), destination, Findings())
                highest_price(route_of(destination.provider), request)
        if plan.changes.parameters:
            self._check_parameters(holder)

    def first_destination(self) -> Destination:
        return self.destination(self._plan.fork.holder, self._first)

    def _check_parameters(self, destination: Destination) -> None:
        holder, findings = self._plan.fork.holder, Findings()
        request = self._first.request if self._first else holder.blueprint.request(holder.messages)
        request = self.changed(request, inferred_tools=False, findings=Findings())
        sent = self._prepared(request, destination, findings)
        for name, value in self._plan.changes.parameters.items():
            if value is None or getattr(sent.parameters, name) == value:
                continue
            if said := [note.removeprefix(f"{name} was left out: ") for note in findings.notices if name in note]:
                why = said[0]
            elif name in ("tool_choice", "parallel_tool_calls"):
                why = f"the tools on offer are {', '.join(tool.name for tool in sent.tools) or 'none'}."
            else:
                why = f"the mode {self._plan.mode} sets it. Use the mode live."
            raise UsageError(f"{name} cannot be set to {value}: {why}")

    def destination(self, agent: AgentStep, like: ModelStep | None) -> Destination:
        """Where the agent's next call goes. `like` is the recorded call that it stands in for."""
        blueprint = agent.blueprint
        changed, changes = agent.index in self._plan.fork.changed, self._plan.changes
        if changed and (changes.model or changes.provider):
            like = self._first  # one place for all its calls, also where the original fell back on another provider
        route = _route(agent, like)
        asked = (like.request.model if like else None) or blueprint.model
        if like and like.source and asked == blueprint.served_model:
            asked = blueprint.model or asked  # an earlier rerun pinned it
        served = like.response.model if like and like.response else None
        served = served or (blueprint.served_model if asked == blueprint.model else None)
        key = (route, asked, served, changed)
        if key not in self._destinations:
            self._destinations[key] = self._choose(*key)
        return self._destinations[key]

    def _choose(self, route: Route, asked: str | None, served: str | None, changed: bool) -> Destination:
        changes, options = self._plan.changes, self._plan.options
        # The endpoint and key given for the rerun are for the first changed call's provider, and for no other.
        first = _route(self._plan.fork.holder, self._first)
        moved = bool(changes.provider or changes.model)
        given = changed if moved else (route.provider, route.host) == (first.provider, first.host)
        provider = choose_provider(
            provider=route.provider,
            api=route.api,
            host=route.host,
            model=asked or served,
            asked_provider=changes.provider if changed else None,
            asked_model=changes.model if changed else None,
            base_url=options.base_url if given else None,
            api_key=options.api_key if given else None,
            timeout=options.timeout,
            retries=options.retries,
        )
        if changed and moved:
            return Destination(provider, changes.model or asked or served)
        revision = served if served != asked else None
        if asked is None and not options.pin:
            return Destination(provider, served, served, (f"The trace holds no alias, so {served} was asked for.",))
        if options.pin and revision and asked and not provider.takes_revisions:
            return Destination(provider, asked, revision, (f"{provider.name} cannot be asked for {served} by name.",))
        return Destination(provider, (served if options.pin else None) or asked, revision)

    def changed(self, request: Request, *, inferred_tools: bool, findings: Findings) -> Request:
        """The request with the fork's changes and the supplied tool definitions."""
        code = {} if self._plan.keeps_definitions else self._plan.code
        tools = with_supplied(request.tools, code, inferred=inferred_tools, withheld=self._recorded_tools)
        if other := [tool.name for tool in tools if tool not in request.tools]:
            findings.note(f"The model was offered the supplied definition of {', '.join(other)}.")
        return self._plan.changes.applied_to(replace(request, tools=tools))

    def _prepared(self, request: Request, destination: Destination, findings: Findings) -> Request:
        """The request as it will be sent."""
        allowed = self._plan.options.allow_tools
        withheld = [tool.name for tool in request.tools if tool.hosted is not None and tool.name not in allowed]
        findings.note(*destination.notes)
        findings.note(*(f"{name} runs at the provider and was left out; --allow-tool sends it." for name in withheld))
        tools = tuple(tool for tool in request.tools if tool.name not in withheld)
        parameters = request.parameters
        if parameters.tool_choice not in ("auto", "none", "required", *(tool.name for tool in tools)) or not tools:
            parameters = replace(parameters, tool_choice=None)
        if not tools:
            parameters = replace(parameters, parallel_tool_calls=None)
        if self._budget and parameters.max_tokens is None:
            parameters = replace(parameters, max_tokens=OUTPUT_CAP)
            findings.note(f"Replies were capped at {OUTPUT_CAP} tokens to bound their cost; max_tokens changes that.")
        request = replace(request, model=destination.model, tools=tools, parameters=parameters)
        request, notes = destination.provider.prepare(request, deterministic=self._plan.mode == "deterministic")
        findings.note(*notes)
        return request

    async def ask(
        self,
        request: Request,
        destination: Destination,
        findings: Findings,
        into: list[Node],
        *,
        rewrite: Callable[[Body], Body] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> ModelStep:
        """Make the call, as `Provider.complete` does. It becomes a step once it is sent, whatever happens then."""
        provider, request = destination.provider, self._prepared(request, destination, findings)
        step = ModelStep(name=request.model or "", route=route_of(provider), request=request, source="live")
        charge = partial(self._budget.charge_lost_attempt, step.route, request) if self._budget else None
        async with self._paying(step.route, request) as answered:
            self._announce(f"Sending model calls to {provider.endpoint} ({request.model}).")
            with timed(replace(step, error="Interrupted."), into) as node:
                try:
                    completion = await provider.complete(
                        request, rewrite=rewrite, headers=headers, before_paying_again=charge
                    )
                except SpanreplayError as error:
                    node.step = replace(step, error=str(error))
                    if destination.revision == request.model and _is_unknown_model(error):
                        findings.note(f"{request.model} served the original, and may be retired. {_UNPIN}")
                    raise
                node.step = step = replace(step, request=completion.request, response=completion.response)
            answered(completion.response)
        findings.note(*completion.notes)
        findings.compare_revisions(destination.revision, completion.response.model)
        return step

    def _announce(self, where: str) -> None:
        if where not in self._announced:
            self._announced.add(where)
            self._plan.options.say(where)

    @asynccontextmanager
    async def _paying(self, route: Route, request: Request) -> AsyncIterator[Callable[[Response], None]]:
        if self._budget is None:
            yield lambda _: None
        else:
            async with self._budget.call(route, request) as answered:
                yield answered
