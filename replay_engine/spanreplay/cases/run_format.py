"""The format of a recording inside a case file. It leaves out whatever repeats an earlier step.

Steps stand beneath the step that holds them. A model call is taken to be its agent's previous one plus the reply and
the results, and lists only where it was otherwise. In the same way, a conversation's turn is written against the turns
before it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from spanreplay.cases.values import mapping, plain, require_known, typed
from spanreplay.cases.yaml_subset import FlawError, InlineMapping, Place
from spanreplay.messages import Message, Request, Response, ToolCall
from spanreplay.recording.attachments import Retrieval
from spanreplay.recording.blueprint import Blueprint
from spanreplay.recording.conversation import Conversation, closing_messages
from spanreplay.recording.gaps import Gap
from spanreplay.recording.recording import AttributeValue, Recording
from spanreplay.recording.steps import AgentStep, GuardrailStep, ModelStep, Step, ToolStep
from spanreplay.recording.transitions import with_transitions
from spanreplay.replay.comparison import SUBSTITUTES

_KINDS: dict[str, type[Step]] = {kind.kind: kind for kind in (AgentStep, ModelStep, ToolStep, GuardrailStep)}
_NOT_WRITTEN = (
    "index",
    "parent",
    "name",
    "span_id",
    "start_ns",
    "end_ns",
    "transition",
    "response",
    "price",
    "lost_attempts",
)
_TEXTS = ("service", "conversation_id", "user_id", "span_error")
_OF_THE_REQUEST = tuple(name for name in Request.__struct_fields__ if name != "messages")
_CARRIED = ("route", "lacks", "served_model")
_MESSAGE_KEYS = ("role", "text", "calls", "parts", "name", "phase")
_REPLY_KEYS = ("reply", "finish_reason", "usage")


class _ImpliedCall:
    """The defaults for an agent's next model call. The file holds only what differs from them."""

    def __init__(self, agent: AgentStep) -> None:
        blueprint = agent.blueprint
        request = blueprint.request(())
        self.messages = list(agent.messages)
        self.settings = {name: getattr(request, name) for name in _OF_THE_REQUEST}
        self.carried: dict[str, Any] = {"route": blueprint.route, "lacks": (), "served_model": blueprint.served_model}

    def follow(self, step: Step) -> None:
        if isinstance(step, ModelStep):
            self.messages = [*step.request.messages, *([step.response.message] if step.response else [])]
            self.settings = {name: getattr(step.request, name) for name in _OF_THE_REQUEST}
            served = step.response.model if step.response else self.carried["served_model"]
            self.carried = {"route": step.route, "lacks": step.lacks, "served_model": served}
        elif isinstance(step, ToolStep) and step.call_id is not None:
            self.messages.append(step.message)


class _EarlierTurns:
    """The content of the earlier turns, which a turn leaves out. It is empty for a single run."""

    def __init__(self, conversation_id: str | None = None) -> None:
        self.texts = dict.fromkeys(_TEXTS) | {"conversation_id": conversation_id}
        self.messages: list[Message] = []
        self.blueprints: dict[str, Blueprint] = {}

    def follow(self, turn: Recording) -> None:
        self.texts = {key: getattr(turn, key) for key in _TEXTS} | {"span_error": None}
        self.messages = list(closing_messages(turn))
        self.blueprints |= {step.name: step.blueprint for step in turn.steps if isinstance(step, AgentStep)}


def write_run(subject: Recording | Conversation) -> dict[str, Any]:
    if isinstance(subject, Recording):
        return _write_turn(subject, _EarlierTurns())
    earlier, turns = _EarlierTurns(subject.conversation_id), []
    for turn in subject.turns:
        turns.append(_write_turn(turn, earlier))
        earlier.follow(turn)
    return {"conversation_id": subject.conversation_id, "turn_count": len(turns), "turns": turns}


def _write_turn(recording: Recording, earlier: _EarlierTurns) -> dict[str, Any]:
    run: dict[str, Any] = {"trace_id": recording.trace_id}
    run |= {key: text for key in _TEXTS if (text := getattr(recording, key)) != earlier.texts[key]}
    if recording.attributes:
        run["attributes"] = dict(recording.attributes)
    run["step_count"] = len(recording.steps)
    entries: dict[int | None, dict[str, Any]] = {None: run}
    threads: dict[int | None, _ImpliedCall] = {}
    for step in recording.steps:
        entry = entries[step.index] = {step.kind: step.name} | _write_fields(step, earlier)
        thread = threads.get(step.parent)
        if isinstance(step, AgentStep):
            threads[step.index] = _ImpliedCall(step)
        elif isinstance(step, ModelStep):
            entry |= _write_call(step, thread or _ImpliedCall(recording.agent_of(step)))
        elif thread:
            thread.follow(step)
        entries[step.parent].setdefault("steps", []).append(entry)
    return run | {key: plain(items) for key in ("retrievals", "gaps") if (items := getattr(recording, key))}


def _write_fields(step: Step, earlier: _EarlierTurns) -> dict[str, Any]:
    if isinstance(step, ModelStep):
        return {key: value for key in ("error", "status") if (value := getattr(step, key)) is not None}
    fields = {key: value for key, value in plain(step).items() if key not in ("kind", *_NOT_WRITTEN)}
    if isinstance(step, AgentStep) and step.messages:
        fields["messages"] = list(_write_conversation(step.messages, earlier.messages))
    if isinstance(step, AgentStep) and step.blueprint == earlier.blueprints.get(step.name):
        del fields["blueprint"]
    return fields


def _write_call(step: ModelStep, thread: _ImpliedCall) -> dict[str, Any]:
    messages, settings, carried = thread.messages, thread.settings, thread.carried
    thread.follow(step)
    entry = {name: plain(value) for name, value in thread.carried.items() if value != carried[name]}
    request = {name: plain(value) for name, value in thread.settings.items() if value != settings[name]}
    if list(step.request.messages) != messages:
        request["messages"] = list(_write_conversation(step.request.messages, messages))
    if request:
        entry["request"] = request
    if response := step.response:
        entry["reply"] = _write_message(response.message, usual_role="assistant")
        if response.finish_reason is not None:
            entry["finish_reason"] = response.finish_reason
        if response.usage is not None:
            entry["usage"] = InlineMapping(plain(response.usage))
    return entry


def _write_conversation(messages: Sequence[Message], known: list[Message]) -> Iterator[dict[str, Any]]:
    """Write new messages in full, and known ones as ranges."""
    start = end = 0
    for message in messages:
        found = next((at for at in range(end, len(known)) if known[at] == message), None)
        if found != end:
            if start < end:
                yield {"keep": InlineMapping({"from": start, "count": end - start})}
            start = end = end if found is None else found
        if found is None:
            yield _write_message(message)
        else:
            end += 1
    if start < end:
        yield {"keep": InlineMapping({"from": start, "count": end - start})}


def _write_message(message: Message, usual_role: str | None = None) -> dict[str, Any]:
    entry = {key: value for key, value in plain(message).items() if (key, value) != ("role", usual_role)}
    if message.parts == Message.assistant(message.text, *message.tool_calls).parts:
        parts = entry.pop("parts", ())
        if message.text:
            entry["text"] = message.text
        if calls := [part for part in parts if part.pop("type") == "tool_call"]:
            entry["calls"] = calls
    return entry


def read_run(data: object, place: Place) -> Recording | Conversation:
    run = mapping(data, place)
    if not run.keys() & {"turns", "turn_count"}:
        return _read_turn(run, place, _EarlierTurns())
    require_known(run, ("conversation_id", "turn_count", "turns"), place)
    conversation_id = typed(run.get("conversation_id"), str, (*place, "conversation_id"))
    earlier = _EarlierTurns(conversation_id)
    turns: list[Recording] = []
    for position, item in enumerate(typed(run.get("turns", []), list, (*place, "turns"))):
        here = (*place, "turns", position)
        turn = _read_turn(mapping(item, here), here, earlier)
        if any(turn.trace_id == other.trace_id for other in turns):
            raise FlawError((*here, "trace_id"), "An earlier turn has this id. Give each turn its own.")
        turns.append(turn)
        earlier.follow(turn)
    _require_count(run, "turn", len(turns), place)
    if not turns:
        raise FlawError((*place, "turns"), "A conversation has at least one turn. Restore the file.")
    return Conversation(conversation_id=conversation_id, turns=tuple(turns))


def _require_count(run: dict[str, Any], noun: str, found: int, place: Place) -> None:
    """Refuse a truncated run, which would still load and would pass with fewer decisions."""
    key = f"{noun}_count"
    if (count := typed(run.get(key), int, (*place, key))) != found:
        advice = f"Restore the file if it was cut short. If you added or removed {noun}s, correct the number."
        raise FlawError((*place, key), f"This says {count} {noun}s, and there are {found}. {advice}")


def _read_turn(run: dict[str, Any], place: Place, earlier: _EarlierTurns) -> Recording:
    require_known(run, ("trace_id", *_TEXTS, "attributes", "step_count", "steps", "retrievals", "gaps"), place)
    steps: list[Step] = []
    _read_steps(run.get("steps", []), (*place, "steps"), None, None, steps, earlier)
    _require_count(run, "step", len(steps), place)
    retrievals = typed(run.get("retrievals", []), tuple[Retrieval, ...], (*place, "retrievals"))
    for position, retrieval in enumerate(retrievals):
        if not 0 <= retrieval.step < len(steps):
            raise FlawError(
                (*place, "retrievals", position, "step"), "Give the number of the agent step that it ran in."
            )
    attributes = typed(run.get("attributes", {}), dict[str, AttributeValue], (*place, "attributes"))
    return Recording(
        attributes=tuple(attributes.items()),
        retrievals=retrievals,
        trace_id=typed(run.get("trace_id"), str, (*place, "trace_id")),
        steps=with_transitions(steps),
        gaps=typed(run.get("gaps", []), tuple[Gap, ...], (*place, "gaps")),
        **{key: typed(run.get(key, earlier.texts[key]), str | None, (*place, key)) for key in _TEXTS},
    )


def _read_steps(
    data: object, place: Place, parent: Step | None, agent: AgentStep | None, into: list[Step], earlier: _EarlierTurns
) -> None:
    thread = _ImpliedCall(parent) if isinstance(parent, AgentStep) else None
    for position, item in enumerate(typed(data, list, place)):
        here = (*place, position)
        entry = mapping(item, here)
        kind = next((key for key in entry if key in _KINDS), None)
        if kind is None or (agent is None and kind != "agent"):
            raise FlawError(here, f"A step here starts with {', '.join(_KINDS) if agent else 'agent'} and its name.")
        known = [name for name in _KINDS[kind].__struct_fields__ if name not in _NOT_WRITTEN]
        known = [name for name in known if name != "source" or kind == "tool"]
        require_known(entry, [kind, *known, *(("served_model", *_REPLY_KEYS) if kind == "llm" else ()), "steps"], here)
        beneath = entry.pop("steps", [])
        name = typed(entry.pop(kind), str, (*here, kind))
        identity = {"name": name, "index": len(into), "parent": parent.index if parent else None}
        if agent and kind == "llm":
            step: Step = _read_call(entry, here, thread or _ImpliedCall(agent), identity)
        else:
            step = _read_step(entry | identity, kind, here, into, earlier)
        into.append(step)
        if thread:
            thread.follow(step)
        _read_steps(beneath, (*here, "steps"), step, step if isinstance(step, AgentStep) else agent, into, earlier)


def _read_step(entry: dict[str, Any], kind: str, place: Place, before: list[Step], earlier: _EarlierTurns) -> Step:
    if kind == "agent":
        entry["messages"] = list(_read_conversation(entry.get("messages", []), (*place, "messages"), earlier.messages))
        if entry["name"] in earlier.blueprints:
            entry.setdefault("blueprint", earlier.blueprints[entry["name"]])
    step: Step = typed(entry, _KINDS[kind], place)
    if step.source not in (None, *SUBSTITUTES):
        raise FlawError((*place, "source"), f"This marks a substitute: {', '.join(SUBSTITUTES)}. Otherwise remove it.")
    handoff_from = step.handoff_from if isinstance(step, AgentStep) else None
    if handoff_from is not None and not (
        0 <= handoff_from < len(before) and isinstance(before[handoff_from], ToolStep)
    ):
        raise FlawError((*place, "handoff_from"), "Give the number of the earlier tool step that hands over.")
    return step


def _read_call(entry: dict[str, Any], place: Place, thread: _ImpliedCall, identity: dict[str, Any]) -> ModelStep:
    carried = thread.carried | {name: entry.pop(name) for name in _CARRIED if name in entry}
    served = typed(carried.pop("served_model"), str | None, (*place, "served_model"))
    asked = mapping(entry.pop("request", {}), (*place, "request"))
    messages = thread.messages
    if "messages" in asked:
        messages = list(_read_conversation(asked.pop("messages"), (*place, "request", "messages"), messages))
    given = typed(asked, Request, (*place, "request"))
    request = Request(messages=tuple(messages), **thread.settings | {name: getattr(given, name) for name in asked})
    answer = {name: entry.pop(name) for name in _REPLY_KEYS if name in entry}
    response = None
    if answer:
        message = _read_message(answer.pop("reply", None), (*place, "reply"), usual_role="assistant")
        response = typed(answer | {"message": message, "model": served}, Response, place)
    step: ModelStep = typed(entry | carried | identity | {"request": request, "response": response}, ModelStep, place)
    return step


def _read_conversation(data: object, place: Place, known: list[Message]) -> Iterator[Message]:
    end = 0
    for position, item in enumerate(typed(data, list, place)):
        here = (*place, position)
        if not (isinstance(item, dict) and list(item) == ["keep"]):
            yield _read_message(item, here)
            continue
        kept = typed(item["keep"], dict[str, int], (*here, "keep"))
        require_known(kept, ("from", "count"), (*here, "keep"))
        start, count = kept.get("from", 0), kept.get("count", 0)
        if not end <= start < start + count <= len(known):  # in order, so that no file can multiply a conversation
            raise FlawError(here, f"Only messages {end} to {len(known) - 1} can be kept here. Undo the edit.")
        end = start + count
        yield from known[start:end]


def _read_message(data: object, place: Place, usual_role: str | None = None) -> Message:
    entry = ({"role": usual_role} if usual_role else {}) | mapping(data, place)
    require_known(entry, _MESSAGE_KEYS, place)
    if "parts" not in entry:
        text = typed(entry.pop("text", ""), str, (*place, "text"))
        calls = typed(entry.pop("calls", []), tuple[ToolCall, ...], (*place, "calls"))
        entry["parts"] = Message.assistant(text, *calls).parts
    elif entry.keys() & {"text", "calls"}:
        raise FlawError(place, "A message has either parts, or text and calls. Keep one form.")
    message: Message = typed(entry, Message, place)
    return message
