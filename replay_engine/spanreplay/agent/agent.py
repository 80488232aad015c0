"""An agent: a prompt, a model and tools. It traces everything needed to build it again."""

from __future__ import annotations

import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeAlias, get_args

import msgspec
from msgspec.structs import replace
from opentelemetry import trace

from spanreplay.agent.blocking import run_blocking
from spanreplay.agent.guardrails import Guardrail, distinct
from spanreplay.agent.live import LiveBackend, route_of, traced
from spanreplay.agent.loop import Ending, Loop
from spanreplay.agent.settings import parameters_from
from spanreplay.agent.signatures import schema_of, typed
from spanreplay.agent.tools import Tool, ToolLike, by_name
from spanreplay.errors import SpanreplayError, UsageError
from spanreplay.messages import Api, Message, OutputFormat, Usage
from spanreplay.messages.jsontext import parse_or_text
from spanreplay.providers import Provider, choose_provider
from spanreplay.providers.endpoint import BaseUrl
from spanreplay.recording import AgentStep, Blueprint, Route
from spanreplay.recording.native.attributes import CHILDREN_KEY, SCOPE

MAX_STEPS = 50


class AgentError(SpanreplayError):
    """The run ended without an answer. Its trace is `trace_id`."""

    def __init__(self, message: str, trace_id: str | None = None) -> None:
        super().__init__(message)
        self.trace_id = trace_id


class GuardrailError(AgentError):
    """A blocking guardrail ended the run."""


@dataclass(frozen=True)
class AgentResult:
    output: str
    trace_id: str | None  # None where no tracer provider is set up
    messages: tuple[Message, ...]  # the whole conversation, which can be the next run's `history`
    usage: Usage
    value: Any = None  # the output as an instance of the agent's `output_type`
    notices: tuple[str, ...] = ()  # parameters that the provider or model does not take, and the like


@dataclass(frozen=True)
class Finished:
    """The outcome of one agent's loop, live or replayed."""

    ending: Ending
    messages: tuple[Message, ...]
    usage: Usage
    trace_id: str | None
    notices: tuple[str, ...] = ()


AgentRunner: TypeAlias = Callable[["Agent", tuple[Message, ...]], Awaitable[Finished]]


class NestedAgents:
    """Hands an agent that a tool's code starts during a replay to that replay, so that it follows the same rules."""

    def __init__(self) -> None:
        self._runner: ContextVar[AgentRunner | None] = ContextVar("agent_runner", default=None)
        self._replaying_threads: list[threading.Thread] = []  # one entry for each tool that a replay is running

    @contextmanager
    def run_by(self, runner: AgentRunner) -> Iterator[None]:
        """Hand every agent that starts inside this block to `runner`."""
        token = self._runner.set(runner)
        thread = threading.current_thread()
        self._replaying_threads.append(thread)
        try:
            yield
        finally:
            self._replaying_threads.remove(thread)
            self._runner.reset(token)

    def runner_for(self, agent_name: str) -> AgentRunner | None:
        """Return the replay's runner, or None if the agent may run live."""
        if runner := self._runner.get():
            return runner
        # A new thread does not inherit the context, so nothing tells a tool's thread from an unrelated one.
        known_threads = (threading.main_thread(), *self._replaying_threads)
        if self._replaying_threads and threading.current_thread() not in known_threads:
            raise UsageError(
                f"Agent {agent_name} was not run: a replay is running tool code, and in this thread the agent would "
                "escape its rules. Start it with asyncio.to_thread or contextvars.copy_context().run."
            )
        return None


nested_agents = NestedAgents()


class _RunSettings(msgspec.Struct, omit_defaults=True):
    """The settings that `to_dict` stores beside the blueprint. They are never taken from a trace."""

    max_steps: int = MAX_STEPS
    base_url: str | None = None
    timeout: float | None = None
    retries: int | None = None
    provider: str | None = None  # the user's choice, where the blueprint's may be a trace's claim


class Agent:
    """An agent that calls a model and tools in a loop, and traces each step.

    `parameters` are the model's settings, such as `temperature` and `max_tokens`. The endpoint and key come from the
    provider's usual environment variables unless they are given here.
    """

    def __init__(
        self,
        name: str,
        *,
        model: str,
        system_prompt: str | None = None,
        tools: Iterable[ToolLike] = (),
        guardrails: Iterable[Guardrail] = (),
        output_type: type | None = None,
        provider: str | None = None,
        api: Api | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
        timeout: float | None = None,
        retries: int | None = None,
        max_steps: int = MAX_STEPS,
        tracer_provider: trace.TracerProvider | None = None,
        **parameters: object,
    ) -> None:
        if api not in (None, *get_args(Api)):
            raise UsageError(f"api must be one of {', '.join(get_args(Api))}, not {api!r}.")
        if max_steps < 1:
            raise UsageError("max_steps must be at least 1.")
        self.tools: Mapping[str, Tool] = by_name(tools)
        self.guardrails = distinct(guardrails)
        self.max_steps = max_steps
        self.blueprint = Blueprint(
            name=name,
            route=Route(provider=provider, api=api),
            model=model,
            system=system_prompt,
            parameters=parameters_from(parameters),
            tools=tuple(tool.definition for tool in self.tools.values()),
            output_format=OutputFormat(schema_of(output_type), output_type.__name__) if output_type else None,
            guardrails=tuple(guardrail.spec for guardrail in self.guardrails),
        )
        self._output_type = output_type
        self._tracer_provider = tracer_provider
        self._base_url = base_url
        self._api_key = api_key
        self._timeout = timeout
        self._retries = retries
        self._chosen_provider = provider

    @property
    def name(self) -> str:
        return self.blueprint.name

    def run(self, input: str | Message, *, history: Sequence[Message] = ()) -> AgentResult:
        return run_blocking(self.arun(input, history=history))

    async def arun(self, input: str | Message, *, history: Sequence[Message] = ()) -> AgentResult:
        messages = (*history, Message.user(input) if isinstance(input, str) else input)
        if others := [message for message in messages if not isinstance(message, Message)]:
            raise UsageError(
                f"The input is text or a Message, and the history a list of Messages; {others[0]!r:.80} is "
                "neither. Make them with spanreplay.messages.Message.user(text) and Message.assistant(text)."
            )
        run = await (nested_agents.runner_for(self.name) or Agent._run_live)(self, messages)
        if (output := run.ending.output) is None:
            kind = GuardrailError if run.ending.blocked_by else AgentError
            raise kind(run.ending.error or f"Agent {self.name} ended without an answer.", run.trace_id)
        try:
            value = typed(parse_or_text(output), self._output_type) if self._output_type else None
        except ValueError as error:
            raise AgentError(f"The answer does not fit the output type: {error}", run.trace_id) from None
        return AgentResult(output, run.trace_id, run.messages, run.usage, value, run.notices)

    def connect(self) -> Provider:
        """Return the provider that this agent's model calls go to."""
        route = self.blueprint.route
        model = self.blueprint.model or self.blueprint.served_model
        return choose_provider(
            provider=route.provider,
            api=route.api,
            host=route.host,
            model=model,
            asked_provider=self._chosen_provider,
            base_url=self._base_url,
            api_key=self._api_key,
            timeout=self._timeout,
            retries=self._retries,
        )

    async def _run_live(self, messages: tuple[Message, ...]) -> Finished:
        if uncoded := [rail.spec.name for rail in self.guardrails if rail.spec.kind == "code" and not rail.check]:
            raise UsageError(f"Guardrail {uncoded[0]} has no code. Supply it with guardrails=[Guardrail.code(...)].")
        provider = self.connect()
        tracer = trace.get_tracer(SCOPE, tracer_provider=self._tracer_provider)
        model = self.blueprint.model or self.blueprint.served_model
        blueprint = replace(self.blueprint, route=route_of(provider), model=model)
        backend = LiveBackend(blueprint, provider, self.tools, self.guardrails, tracer, self.max_steps)
        loop = Loop(blueprint, messages, backend)
        with traced(tracer, AgentStep(name=self.name, blueprint=blueprint, messages=messages, outcome="failed")) as run:
            try:
                ending = await loop.run()
                run.step = ending.applied_to(run.step)
            except UsageError:
                raise
            except SpanreplayError as error:
                raise AgentError(str(error), run.trace_id) from error
            finally:
                run.step = replace(run.step, blueprint=replace(blueprint, served_model=backend.served_model))
                run.placement[CHILDREN_KEY] = backend.step_count
        return Finished(ending, loop.conversation, backend.usage, run.trace_id, tuple(backend.notices))

    def to_dict(self) -> dict[str, Any]:
        """Return the agent as JSON values, without code, keys, or a password or query of `base_url`."""
        data: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self.blueprint))
        base_url = BaseUrl(self._base_url, "base_url").without_secrets if self._base_url else None
        running = _RunSettings(self.max_steps, base_url, self._timeout, self._retries, self._chosen_provider)
        return data | dict(msgspec.to_builtins(running))

    @classmethod
    def from_dict(
        cls,
        data: Mapping[str, Any],
        *,
        tools: Iterable[ToolLike] = (),
        guardrails: Iterable[Guardrail] = (),
        api_key: str | None = None,
        tracer_provider: trace.TracerProvider | None = None,
    ) -> Agent:
        """Build the agent that `to_dict` described. `tools` and `guardrails` supply code by name."""
        try:
            blueprint = msgspec.convert(data, Blueprint)
            running = msgspec.convert(data, _RunSettings)
        except msgspec.ValidationError as error:
            raise UsageError(f"This is not an agent as Agent.to_dict() writes one: {error}") from None
        agent = cls(
            blueprint.name,
            model="",
            tools=tools,
            api_key=api_key,
            tracer_provider=tracer_provider,
            **msgspec.structs.asdict(running),
        )
        given = distinct(guardrails)
        checks = {guardrail.spec.name: guardrail.check for guardrail in given}
        at_stage = {(guardrail.spec.name, guardrail.spec.stage): guardrail.check for guardrail in given}
        _require_known("tool", agent.tools, [tool.name for tool in blueprint.tools])
        _require_known("guardrail", checks, [spec.name for spec in blueprint.guardrails])
        agent.blueprint = blueprint
        agent.guardrails = tuple(
            Guardrail(spec, at_stage.get((spec.name, spec.stage), checks.get(spec.name)))
            for spec in blueprint.guardrails
        )
        return agent

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Agent) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"Agent({self.name!r}, model={self.blueprint.model!r})"


def _require_known(kind: str, given: Iterable[str], known: Sequence[str]) -> None:
    for name in given:
        if name not in known:
            raise UsageError(f"The agent has no {kind} named {name}. It has: {', '.join(known) or 'none'}.")
