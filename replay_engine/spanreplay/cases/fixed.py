"""Rewriting a rerun as the fixed agent's own code would have made it.

Steps before the fork still have the old settings, and the live ones have what the replay added when it sent them, such
as a pinned revision or a cap on tokens. No program sends both. So the change, which is how the rerun's blueprint
differs from the original's, is applied from the first call on, and the additions are removed.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from msgspec.structs import asdict, replace

from spanreplay.messages import Parameters, Request
from spanreplay.recording import AgentStep, ModelStep, Recording, Route, Step, ToolStep
from spanreplay.recording.changes import Changes
from spanreplay.recording.transitions import with_transitions

Settings: TypeAlias = dict[str, Any]
Changed: TypeAlias = dict[str, tuple[Any, Any]]  # a setting's old and new value

_PARAMETERS = Parameters.__struct_fields__
_FACTS = ("model", "system", "tools", "output_format")


def fixed_turns(turns: Sequence[tuple[Recording, Recording | None]]) -> list[Recording]:
    """Fix each rerun, given with its original. The turns that were held take the change of the one forked at."""
    forked = next((at for at, (rerun, _) in enumerate(turns) if rerun.lineage and rerun.lineage.changes), 0)
    return [_as_fixed(*turn, turns[forked] if at < forked else turn) for at, turn in enumerate(turns)]


def _changes(rerun: Recording, original: Recording | None) -> dict[str, Changed]:
    """Return what changed for each agent, by its name, since the same code runs wherever that agent does."""
    changes: dict[str, Changed] = {}
    for agent, was, _ in _counterparts(rerun, original):
        changes.setdefault(agent.name, {}).update(_changed(was, agent))
    return changes


def _as_fixed(rerun: Recording, original: Recording | None, forked: tuple[Recording, Recording | None]) -> Recording:
    """Return the rerun with its change in every step. Without an original, the steps before the fork serve as one."""
    if rerun.lineage is None:
        return rerun
    before = _as_made(original)
    agents = list(_counterparts(rerun, before))
    changes, change = _changes(rerun, before), rerun.lineage.change
    if forked[0] is not rerun:
        later = _changes(forked[0], _as_made(forked[1]))
        change = forked[0].lineage.change if forked[0].lineage else None
        for agent, was, _ in agents:
            changes[agent.name] = _for_held_turn(later.get(agent.name, {}), was, change) | changes[agent.name]
    steps: dict[int, Step] = {}
    for agent, _, recorded in agents:
        changed = changes[agent.name]
        steps[agent.index] = fixed = _fixed_agent(agent, changed)
        drops_tools = _drops_tools(change, changed)
        known = {"parameters" if key in _PARAMETERS else key for key in changed if key != "tools" or drops_tools}
        answered = 0
        for call in _calls(rerun, agent):
            like = recorded[min(answered, len(recorded) - 1)] if recorded else None
            answered += call.response is not None
            own = _as_asked(call, like, fixed, changed) if call.source == "live" else _changed_call(call, changed)
            steps[call.index] = replace(own, lacks=tuple(fact for fact in own.lacks if fact not in known))
    steps.update((tool.index, tool) for tool in _as_shown(rerun))
    fixed_run = replace(rerun, steps=with_transitions([steps.get(step.index, step) for step in rerun.steps]))
    return _with_context(fixed_run, original) if original else fixed_run


def _as_made(original: Recording | None) -> Recording | None:
    """Return the original, rewritten as fixed if it is a rerun itself."""
    return fixed_turns([(original, None)])[0] if original else None


def _for_held_turn(changed: Changed, was: Settings, change: Changes | None) -> Changed:
    """Apply the change to this turn's own prompt, which may differ from the others, as when it holds the time."""
    if change is None or "system" not in changed:
        return changed
    old, new = was["system"], change.applied_to(Request(system=was["system"])).system
    return changed if new == old else changed | {"system": (old, new)}


def _drops_tools(change: Changes | None, changed: Changed) -> bool:
    """Whether the rerun dropped a tool.

    If it was stored without its change, look for a tool that is no longer offered.
    """
    if change is not None:
        return bool(change.dropped_tools)
    before, after = changed.get("tools", ((), ()))
    return not {tool.name for tool in before} <= {tool.name for tool in after}


def _with_context(rerun: Recording, original: Recording) -> Recording:
    """Give a rerun what the program knew when it made the original: ids, attributes and retrieved documents."""
    places = zip(
        *([step.index for step in run.steps if isinstance(step, AgentStep)] for run in (original, rerun)), strict=False
    )
    agents = dict(places)
    retrieved = (replace(each, step=agents[each.step]) for each in original.retrievals if each.step in agents)
    return replace(
        rerun,
        conversation_id=original.conversation_id,
        user_id=original.user_id,
        attributes=original.attributes,
        retrievals=rerun.retrievals or tuple(retrieved),
    )


def _as_shown(rerun: Recording) -> Iterator[ToolStep]:
    """Yield the tool steps whose result only counted as the recorded one, with the text that the model really got."""
    waiting: defaultdict[int | None, list[ToolStep]] = defaultdict(list)
    for step in rerun.steps:
        if isinstance(step, ToolStep) and step.call_id is not None:
            waiting[step.parent].append(step)
        elif isinstance(step, ModelStep) and (tools := waiting.pop(step.parent, None)):
            shown = {r.call_id: r.content for message in step.request.messages for r in message.tool_results}
            for tool in (tool for tool in tools if shown.get(tool.call_id, tool.result) != tool.result):
                raw = tool.result if tool.raw_result is None and tool.error is None else tool.raw_result
                yield replace(tool, result=shown[tool.call_id], raw_result=raw, result_seen=True)


def _calls(recording: Recording, agent: AgentStep) -> list[ModelStep]:
    return [step for step in recording.model_steps if step.parent == agent.index]


def _counterparts(
    rerun: Recording, original: Recording | None
) -> Iterator[tuple[AgentStep, Settings, list[ModelStep]]]:
    """Each agent, with the settings and the answered calls that it had before."""
    seen: Counter[str] = Counter()
    for agent in (step for step in rerun.steps if isinstance(step, AgentStep)):
        namesakes = [
            s for s in (original.steps if original else ()) if isinstance(s, AgentStep) and s.name == agent.name
        ]
        if original and namesakes:
            was = namesakes[min(seen[agent.name], len(namesakes) - 1)]
            was = next((other for other in (was, *namesakes) if not _changed(_of_agent(other), agent)), was)
            yield agent, _of_agent(was), [call for call in _calls(original, was) if call.response]
        else:
            held = [call for call in _calls(rerun, agent) if call.source != "live" and call.response]
            yield agent, _of_call(held[0]) if held else _of_agent(agent), held
        seen[agent.name] += 1


def _settings(request: Request, route: Route, served: str | None) -> Settings:
    facts = {fact: getattr(request, fact) for fact in _FACTS}
    return facts | asdict(request.parameters) | {"route": route, "served_model": served}


def _of_agent(agent: AgentStep) -> Settings:
    return _settings(agent.blueprint.request(()), agent.blueprint.route, agent.blueprint.served_model)


def _of_call(call: ModelStep) -> Settings:
    return _settings(call.request, call.route, call.response.model if call.response else None)


def _changed(was: Settings, agent: AgentStep) -> Changed:
    changed = {key: (was[key], now) for key, now in _of_agent(agent).items() if now != was[key]}
    if not changed.keys() & {"model", "route"}:
        changed.pop("served_model", None)  # drift, which nobody asked for
    return changed


def _applied(settings: Settings, changed: Changed) -> Settings:
    return settings | {key: new for key, (old, new) in changed.items() if settings[key] == old}


def _fields(settings: Settings) -> Settings:
    parameters = Parameters(**{name: settings[name] for name in _PARAMETERS})
    return {fact: settings[fact] for fact in _FACTS} | {"parameters": parameters}


def _fixed_agent(agent: AgentStep, changed: Changed) -> AgentStep:
    settings = _applied(_of_agent(agent), changed)
    served = {"route": settings["route"], "served_model": settings["served_model"]}
    return replace(agent, blueprint=replace(agent.blueprint, **_fields(settings) | served))


def _with(call: ModelStep, settings: Settings) -> ModelStep:
    return replace(
        call,
        name=call.name if settings["model"] == call.request.model else settings["model"] or call.name,
        route=settings["route"],
        request=replace(call.request, **_fields(settings)),
        response=call.response and replace(call.response, model=settings["served_model"]),
    )


def _changed_call(call: ModelStep, changed: Changed) -> ModelStep:
    return _with(call, _applied(_of_call(call), changed))


def _as_asked(call: ModelStep, like: ModelStep | None, agent: AgentStep, changed: Changed) -> ModelStep:
    """Return a live call as it was before the replay adapted it to the provider and the mode."""
    sent = _of_call(call)
    usual = (_of_call(like) if like else _of_agent(agent)) | {key: new for key, (_, new) in changed.items()}
    pinned = sent["model"] in (
        usual["served_model"],
        agent.blueprint.served_model,
        like and _of_call(like)["served_model"],
    )
    withheld = (tool for tool in usual["tools"] if tool.hosted is not None and tool not in sent["tools"])
    asked = {key: usual[key] for key in (*_PARAMETERS, "route", *(["model"] if pinned else []))}
    fixed = _with(call, sent | asked | {"tools": (*sent["tools"], *withheld)})
    return replace(fixed, lacks=tuple(fact for fact in (like.lacks if like else ()) if fact != "messages"))
