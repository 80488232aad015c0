"""A rerun's live model calls: where they go, which revision they ask for, and what they may cost."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cache, cached_property

from msgspec.structs import replace

from spanreplay.agent.live import route_of
from spanreplay.errors import SpanreplayError, UsageError
from spanreplay.messages import Reasoning, Request, Usage
from spanreplay.messages.revisions import pinned
from spanreplay.messages.shapes.openai_common import CHOICE_MODES
from spanreplay.messages.shapes.wire import Body
from spanreplay.providers import Provider, ProviderError, choose_provider
from spanreplay.providers.provider import OUTPUT_CAP, most_usage
from spanreplay.providers.services import split_model
from spanreplay.recording import AgentStep, ModelStep, Route
from spanreplay.recording.notices import Notice
from spanreplay.recording.price_list import own_price
from spanreplay.recording.recording import INTERRUPTED
from spanreplay.recording.tree import Node
from spanreplay.recording.withholding import without
from spanreplay.replay.definitions import defined_tools, with_supplied
from spanreplay.replay.engine.budget import Budget, highest_price
from spanreplay.replay.engine.findings import Findings
from spanreplay.replay.plan import Plan


@dataclass(frozen=True)
class Destination:
    provider: Provider
    model: str | None
    revision: str | None = None  # the one that served the original, where this is the same model
    notice: Notice | None = field(default=None, compare=False)


@dataclass(frozen=True)
class LiveCall:
    """A request and where it goes. `rewrite` and `headers` are those of `Provider.complete`."""

    request: Request
    destination: Destination
    rewrite: Callable[[Body], Body] | None = None
    headers: Mapping[str, str] | None = None


def _route(agent: AgentStep, like: ModelStep | None) -> Route:
    return like.route if like and like.route.provider else agent.blueprint.route


def _is_unknown_model(error: SpanreplayError) -> bool:
    return isinstance(error, ProviderError) and error.status in (400, 403, 404, 410) and "model" in error.words.lower()


class LiveModel:
    """Makes the live calls of every rerun of one plan."""

    def __init__(self, plan: Plan, budget: Budget) -> None:
        self._plan = plan
        self.budget = budget
        self._destinations: dict[tuple[object, ...], Destination] = {}
        self._say_once = cache(plan.options.say)
        self._recorded_tools = defined_tools(plan.recording)
        # The recorded call that the first changed one stands in for.
        own = [step for step in plan.recording.model_steps if step.parent == plan.fork.holder.index]
        self._first = next((step for step in own if step.index >= plan.fork.at), own[-1] if own else None)

    def check(self) -> None:
        """Raise now what would otherwise come to light in mid-run, such as a missing key or an unknown price."""
        plan = self._plan
        ahead = [s for s in plan.steps_ahead if isinstance(s, ModelStep) and s.index not in plan.changes.replies]
        calls = [(plan.recording.agent_of(step), step) for step in ahead if step.response]
        destinations = {self.destination(agent, step): step.request.tools for agent, step in calls}
        holder = self.first_destination()
        for destination, tools in ({holder: plan.fork.holder.blueprint.tools} | destinations).items():
            self.check_price(Request(tools=tools), destination)
        if plan.changes.parameters:
            self._check_parameters(holder)

    def check_price(self, request: Request, destination: Destination) -> None:
        """Raise if there is a cap on cost, and this call would have no highest price."""
        if self.budget.caps_cost:
            highest_price(self._as_step(self._prepared(request, destination, Findings()), destination))

    def first_destination(self) -> Destination:
        return self.destination(self._plan.fork.holder, self._first)

    def first_call(self) -> ModelStep:
        """Return the first live call as far as it is known beforehand: the recorded one, with the changes."""
        destination = self.first_destination()
        return self._as_step(self._prepared(self._first_request(), destination, Findings()), destination)

    def _first_request(self) -> Request:
        holder = self._plan.fork.holder
        request = self._first.request if self._first else holder.blueprint.request(holder.messages)
        return self.changed(request, inferred_tools=False, findings=Findings())

    def _check_parameters(self, destination: Destination) -> None:
        request = self._first_request()
        sent = self._prepared(request, destination, Findings())
        for name, value in self._plan.changes.parameters.items():
            if value is None or getattr(sent.parameters, name) == value:
                continue
            offered = [tool.name for tool in sent.tools]
            if name in ("tool_choice", "parallel_tool_calls") and not (
                offered and request.parameters.tool_choice in (None, *CHOICE_MODES, *offered)
            ):
                why = f"the tools on offer are {', '.join(offered) or 'none'}"
            else:
                asked = replace(sent, parameters=replace(sent.parameters, **{name: value}))
                why = destination.provider.why_changed(
                    asked, name, deterministic=self._plan.mode == "deterministic"
                ) or (f"the mode {self._plan.mode} sets it. Use the mode live")
            raise UsageError(f"{name} cannot be set to {value}: {why}.")

    def destination(self, agent: AgentStep, like: ModelStep | None) -> Destination:
        """Choose where the agent's next call goes. `like` is the recorded call that it stands in for."""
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
            return Destination(provider, served, served, Notice.of("no_alias", model=str(served)))
        if options.pin and revision and asked and not provider.takes_revisions:
            notice = Notice.of("not_pinned", provider=provider.name, model=revision)
            return Destination(provider, asked, revision, notice)
        if asked and revision and options.pin:
            return Destination(provider, pinned(split_model(asked)[1] or asked, revision) or asked, revision)
        return Destination(provider, asked or served, revision)

    def changed(self, request: Request, *, inferred_tools: bool, findings: Findings) -> Request:
        """Return the request with the fork's changes and the supplied tool definitions."""
        code = {} if self._plan.keeps_definitions else self._plan.code
        tools = with_supplied(request.tools, code, inferred=inferred_tools, withheld=self._recorded_tools)
        if other := tuple(tool.name for tool in tools if tool not in request.tools):
            findings.note("definition_offered", tools=other)
        findings.prompt_texts_replaced |= self._plan.changes.replaced_in(request.system)
        return self._plan.changes.applied_to(replace(request, tools=tools))

    def _prepared(self, request: Request, destination: Destination, findings: Findings) -> Request:
        """Return the request as it will be sent."""
        allowed = self._plan.options.allow_tools
        withheld = [tool.name for tool in request.tools if tool.hosted is not None and tool.name not in allowed]
        if destination.notice:
            findings.add(destination.notice)
        for name in withheld:
            findings.note("hosted_tool_left_out", tool=name)
        tools = tuple(tool for tool in request.tools if tool.name not in withheld)
        parameters = request.parameters
        if parameters.tool_choice not in (*CHOICE_MODES, *(tool.name for tool in tools)) or not tools:
            parameters = replace(parameters, tool_choice=None)
        if not tools:
            parameters = replace(parameters, parallel_tool_calls=None)
        if self.budget.caps_cost and parameters.max_tokens is None:
            parameters = replace(parameters, max_tokens=OUTPUT_CAP)
            findings.note("output_capped", tokens=OUTPUT_CAP)
        request = replace(request, model=destination.model, tools=tools, parameters=parameters)
        request, notes = destination.provider.prepare(
            request, deterministic=self._plan.mode == "deterministic", recorded_reasoning=self._recorded_reasoning
        )
        findings.add(*_from_provider(notes))
        return request

    @cached_property
    def _recorded_reasoning(self) -> set[Reasoning]:
        steps = self._plan.recording.model_steps
        messages = [message for step in steps for message in step.request.messages]
        messages += (step.response.message for step in steps if step.response)
        return {part for message in messages for part in message.parts if isinstance(part, Reasoning)}

    def _as_step(self, request: Request, destination: Destination) -> ModelStep:
        route = route_of(destination.provider)
        price = own_price(self._plan.options.own_prices, route, request.model)
        return ModelStep(name=request.model or "", route=route, request=request, source="live", price=price)

    async def ask(
        self, call: LiveCall, findings: Findings, as_step: Callable[[ModelStep], AbstractContextManager[Node]]
    ) -> ModelStep:
        """Make the call under the budget. Once it is sent, `as_step` keeps it as a step, whatever happens then."""
        destination, provider = call.destination, call.destination.provider
        request = without(call.request, self._plan.changes.withheld)
        findings.has_withheld |= request != call.request
        request = self._prepared(request, destination, findings)
        step = self._as_step(request, destination)
        async with self.budget.paying_for(step) as answered:
            self._say_once(f"Sending model calls to {provider.endpoint} ({request.model}).")
            with as_step(replace(step, error=INTERRUPTED, lost_attempts=(most_usage(request),))) as node:
                retried: list[Usage] = []

                def charge_lost_attempt() -> None:
                    retried.append(most_usage(request))
                    self.budget.charge_lost_attempt(step)

                try:
                    completion = await provider.complete(
                        request,
                        rewrite=call.rewrite,
                        headers=call.headers,
                        before_paying_again=charge_lost_attempt,
                        backoff=self.budget.backoff,
                        on_wait=findings.waiting,
                    )
                except SpanreplayError as error:
                    node.step = _failed(step, error, retried)
                    _note_lost_attempts(node.step, findings)
                    if destination.revision and destination.revision == request.model and _is_unknown_model(error):
                        findings.note("revision_retired", model=destination.revision)
                    raise
                finally:
                    findings.waiting(None)
                node.step = step = replace(
                    step,
                    request=completion.request,
                    response=completion.response,
                    lost_attempts=completion.lost_attempts,
                )
            answered(completion.response)
        _note_lost_attempts(step, findings)
        findings.add(*_from_provider(completion.notes))
        findings.compare_revisions(destination.revision, completion.response.model)
        return step


def _from_provider(notes: Iterable[str]) -> list[Notice]:
    return [Notice.of("provider", text=note) for note in notes]


def _failed(step: ModelStep, error: SpanreplayError, retried: Iterable[Usage]) -> ModelStep:
    if not isinstance(error, ProviderError):  # the budget allowed no further attempt
        return replace(step, error=str(error), lost_attempts=tuple(retried))
    status = error.status if error.status != 200 else None  # a reply that is no answer has no status to pass on
    return replace(step, error=str(error), status=status, lost_attempts=error.lost_attempts)


def _note_lost_attempts(step: ModelStep, findings: Findings) -> None:
    if step.lost_attempts:
        findings.note("lost_attempts")
