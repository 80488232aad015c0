"""Differences in the prompt, input, model, parameters and tools of two runs. They are reported, and never judged."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from msgspec import Struct
from msgspec.structs import asdict, replace

from spanreplay.messages import ToolDefinition
from spanreplay.messages.jsontext import Json, same_value
from spanreplay.messages.matching import argument_schema
from spanreplay.recording import AgentStep, ModelStep
from spanreplay.recording.report import plain
from spanreplay.replay.comparison.pairs import Pair

_Setting = tuple[str, object, object]


class BlueprintChange(Struct, frozen=True, kw_only=True):
    agent: str
    step: int  # the first of the rerun's steps that it reached
    setting: str  # such as prompt, input, model, served_model, temperature, tools.NAME or guardrails.NAME
    before: Json
    after: Json


def blueprint_changes(pairs: Iterable[Pair]) -> tuple[BlueprintChange, ...]:
    """Find the changes call by call, since a fork changes an agent from the middle of its run."""
    changes: dict[tuple[str, str], BlueprintChange] = {}
    agents: dict[int | None, AgentStep] = {}  # the original's, by the rerun's step
    latest: dict[int | None, ModelStep] = {}  # by the original's agent; it stands in beside a call that was added
    for pair in pairs:
        left, right = pair.original, pair.rerun
        if isinstance(left, ModelStep):
            latest[left.parent] = left
        if isinstance(left, AgentStep) and isinstance(right, AgentStep):
            agents[right.index] = left
            agent, settings = left.name, _of_agents(left, right)
        elif isinstance(right, ModelStep) and (owner := agents.get(right.parent)) and owner.index in latest:
            agent, settings = owner.name, _of_requests(latest[owner.index], right, owner.blueprint.served_model)
        else:
            continue
        for setting, ours, theirs in settings:
            if ours != theirs and (agent, setting) not in changes:
                before, after = plain(ours), plain(theirs)
                if not same_value(before, after):
                    change = BlueprintChange(agent=agent, step=right.index, setting=setting, before=before, after=after)
                    changes[agent, setting] = change
    return tuple(changes.values())


def _by_name(prefix: str, left: Mapping[str, object], right: Mapping[str, object]) -> Iterator[_Setting]:
    return ((prefix + name, left.get(name), right.get(name)) for name in {**left, **right})


def _tools_of(step: ModelStep) -> dict[str, ToolDefinition]:
    """Frameworks trace `strict: false` and leave it out of the request. Only on Responses is that a difference."""
    tools = [replace(tool, parameters=argument_schema(tool)) for tool in step.request.tools]
    if step.route.api == "openai_responses":
        return {tool.name: tool for tool in tools}
    return {tool.name: replace(tool, strict=tool.strict or None) for tool in tools}


def _of_agents(left: AgentStep, right: AgentStep) -> Iterator[_Setting]:
    yield "name", left.name, right.name
    if left.index == right.index == 0:  # a later agent's input is the run's own doing
        yield "input", left.input, right.input
    yield from _by_name("guardrails.", *({g.name: g for g in agent.blueprint.guardrails} for agent in (left, right)))


def _of_requests(left: ModelStep, right: ModelStep, served: str | None) -> Iterator[_Setting]:
    ours, theirs, unknown = left.request, right.request, {*left.lacks, *right.lacks}
    our_revision, their_revision = (step.response.model if step.response else None for step in (left, right))
    if left.route.provider and right.route.provider:
        yield "provider", left.route.provider, right.route.provider
    pinned = our_revision if left.response else served  # asking for the revision by name is no change
    if "model" not in unknown and theirs.model not in (ours.model, pinned):
        yield "model", ours.model, theirs.model
    elif our_revision and their_revision:
        yield "served_model", our_revision, their_revision
    if "system" not in unknown or (ours.system and right.source == "live"):  # which was built on the inferred one
        yield "prompt", ours.system, theirs.system
    if "parameters" not in unknown and ours.parameters != theirs.parameters:
        settings = _by_name("", asdict(ours.parameters), asdict(theirs.parameters))
        yield from (setting for setting in settings if setting != ("tool_choice", None, "auto"))  # the default
    if "tools" not in unknown and ours.tools != theirs.tools:
        yield from _by_name("tools.", _tools_of(left), _tools_of(right))
    if "output_format" not in unknown:
        yield "output_format", ours.output_format, theirs.output_format
