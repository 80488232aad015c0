"""A conversation: the runs that share a conversation id, in order, each of them a turn."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, takewhile
from typing import NamedTuple

from spanreplay.errors import UsageError
from spanreplay.messages import Message, Usage
from spanreplay.recording.gaps import Gap
from spanreplay.recording.recording import Lineage, Recording
from spanreplay.recording.report import step_at
from spanreplay.recording.steps import AgentStep, ModelStep, Step, ToolStep
from spanreplay.text.inert import one_line

REFERENCE_PREFIX = "conversation:"
_THROUGH_OWN_CODE = "Rerun through your own code: spanreplay replay conversation:ID -- COMMAND."


class TurnStep(NamedTuple):
    """A step of a conversation, written TURN.STEP. Turns count from 1, and steps from 0."""

    turn: int
    step: int

    def __str__(self) -> str:
        return f"{self.turn}.{self.step}"


class TurnGap(NamedTuple):
    turn: int
    gap: Gap


@dataclass(frozen=True, kw_only=True)
class Conversation:
    conversation_id: str
    turns: tuple[Recording, ...]  # at least one

    @property
    def reference(self) -> str:
        return REFERENCE_PREFIX + self.conversation_id

    @property
    def trace_ids(self) -> tuple[str, ...]:
        return tuple(turn.trace_id for turn in self.turns)

    @property
    def service(self) -> str | None:
        return self.turns[0].service

    @property
    def user_id(self) -> str | None:
        return next((turn.user_id for turn in self.turns if turn.user_id is not None), None)

    @property
    def input(self) -> str:
        return self.turns[0].input

    @property
    def output(self) -> str | None:
        return self.turns[-1].output

    @property
    def steps(self) -> tuple[Step, ...]:
        """Every turn's steps. Their `index` counts within the turn."""
        return tuple(step for turn in self.turns for step in turn.steps)

    @property
    def usage(self) -> Usage:
        return sum((turn.usage for turn in self.turns), Usage())

    @cached_property
    def gaps(self) -> tuple[TurnGap, ...]:
        """What is missing or unusual between the turns. Each turn has its own gaps besides."""
        return tuple(_gaps(self.turns))

    @property
    def all_gaps(self) -> tuple[TurnGap, ...]:
        """Those between the turns, and then each turn's own."""
        return (*self.gaps, *(TurnGap(number, gap) for number, turn in enumerate(self.turns, 1) for gap in turn.gaps))

    def locate(self, address: str | int | tuple[int, int]) -> TurnStep:
        """Check a step's address. A turn's number alone stands for its start."""
        parts = [str(part) for part in address] if isinstance(address, tuple) else str(address).strip().split(".")
        if isinstance(address, float) or len(parts) > 2 or not all(p.isdecimal() and len(p) < 10 for p in parts):
            raise UsageError(f'A step of a conversation is TURN.STEP, such as "2.3", and not {address!r:.40}.')
        at = TurnStep(int(parts[0]), int(parts[1]) if parts[1:] else 0)
        if not 1 <= at.turn <= len(self.turns):
            raise UsageError(f"There is no turn {at.turn}: this conversation has turns 1 to {len(self.turns)}.")
        if self.turns[at.turn - 1].steps:  # otherwise the rerun names the gap, which says more
            try:
                step_at(self.turns[at.turn - 1], at.step)
            except UsageError as error:
                raise UsageError(f"In turn {at.turn}: {error}") from None
        return at


def turns_of(subject: Recording | Conversation) -> tuple[Recording, ...]:
    """A single run is one turn."""
    return subject.turns if isinstance(subject, Conversation) else (subject,)


def with_turns(subject: Recording | Conversation, turns: Iterable[Recording]) -> Recording | Conversation:
    """The reverse of `turns_of`. A conversation takes the id that its new turns have."""
    first, *rest = turns
    if isinstance(subject, Recording):
        return first
    return Conversation(conversation_id=first.conversation_id or subject.conversation_id, turns=(first, *rest))


def title_of(subject: Recording | Conversation) -> str:
    """Name it at the start of a sentence."""
    if isinstance(subject, Conversation):
        return f"Conversation {one_line(subject.conversation_id[:80])}"
    return f"{'Rerun' if subject.lineage else 'Trace'} {subject.trace_id}"


def step_number(address: str) -> int:
    """Read the address of a single run's step, as a command line or a form gives it."""
    if not (address.strip().removeprefix("-").isdecimal() and len(address) < 10):
        near = " TURN.STEP is for conversation:ID." if "." in address else ""
        raise UsageError(f"A step of a run is a number, such as 3, and not {address!r:.40}.{near}")
    return int(address)


def is_resumption(turn: Recording) -> bool:
    """Whether the turn goes on from a pause, and so has no user message of its own."""
    return any(agent.resumed for agent in turn.agents[:1])


def why_stale(turns: Sequence[Recording]) -> str | None:
    """Say why a rerun's last decisions are the recorded ones, although what they answered has changed."""
    sources = []
    for turn in turns:
        if stale := next((agent for agent in turn.agents if agent.source == "stale"), None):
            return f"agent {stale.name} was served as recorded after an earlier one changed"
        outermost = {agent.index for agent in turn.agents}
        sources += [step.source for step in turn.model_steps if step.parent in outermost]
    # Those before a live one were held by the fork, while the user's code sent other requests.
    if "stale" in takewhile(lambda source: source != "live", reversed(sources)):
        return "the model's replies are the recorded ones, which know nothing of the change"
    return None


def has_stale_input(turn: Recording) -> bool:
    """Whether the user's message in a rerun's turn is the recorded answer to a reply that has changed since."""
    return turn.lineage is not None and any(notice.code == "input_answers_old_reply" for notice in turn.lineage.notices)


def changes_in(rerun: Conversation) -> tuple[str, ...]:
    return described_changes(turn.lineage for turn in rerun.turns)


def described_changes(lineages: Iterable[Lineage | None]) -> tuple[str, ...]:
    """Name every change of some turns in a few words, with the turn of those that concern only one."""
    words: dict[str, None] = {}
    for number, lineage in enumerate(lineages, 1):
        own = lineage.change.of_one_run.described if lineage and lineage.change else ()
        words |= dict.fromkeys(f"{w} in turn {number}" if w in own else w for w in (lineage.changes if lineage else ()))
    return tuple(words)


def opening_messages(turn: Recording) -> tuple[Message, ...]:
    return turn.agents[0].messages if turn.agents else ()


def closing_messages(turn: Recording) -> tuple[Message, ...]:
    """Return the history as the turn left it: its last request, the reply, and the results that followed."""
    outermost = {agent.index for agent in turn.agents}
    asked = [step for step in turn.model_steps if step.parent in outermost] or turn.model_steps
    if not asked:
        return opening_messages(turn)
    last = asked[-1]
    results = (
        step.message
        for step in turn.steps[last.index :]
        if isinstance(step, ToolStep) and step.parent == last.parent and step.call_id and step.result is not None
    )
    return (*last.request.messages, *([last.response.message] if last.response else []), *results)


def _gaps(turns: Sequence[Recording]) -> Iterator[TurnGap]:
    known: set[str] = set()  # every user message that an earlier turn holds
    inputs: list[str] = []
    rewritten = False
    for number, turn in enumerate(turns, 1):
        if not turn.agents:
            continue
        before = turns[number - 2] if number > 1 else None
        opening = opening_messages(turn)
        unknown = _answered_after(opening, known) if not is_resumption(turn) else 0
        if unknown or (is_resumption(turn) and not (before and before.waiting_calls)):
            yield TurnGap(number, _missing_turn(number, unknown))
        elif not rewritten and not set(inputs) <= set(_user_texts(opening)):
            rewritten = True
            yield TurnGap(number, _history_rewritten(number))
        if before and before.steps and _start_ns(turn) < max(step.end_ns for step in before.agents or before.steps):
            yield TurnGap(number, _overlap(number))
        if (count := len(set(_inputs_within(turn)))) > 1:
            yield TurnGap(number, _several_turns(number, count))
        known.update(_user_texts(opening), _user_texts(closing_messages(turn)))
        inputs.append(turn.input)


def _start_ns(turn: Recording) -> int:
    return min(agent.start_ns for agent in turn.agents)


def _user_texts(messages: Sequence[Message]) -> list[str]:
    return [message.text for message in messages if message.role == "user"]


def _answered_after(opening: Sequence[Message], known: set[str]) -> int:
    """Count the exchanges that stand between the last known user message and the turn's own."""
    count = 0
    for message, following in pairwise(opening):
        if message.role == "user" and message.text in known:
            count = 0
        elif message.role == "user" and following.role == "assistant":
            count += 1
    return count


def _inputs_within(turn: Recording) -> Iterator[str]:
    """Yield the turn's input, and each later one that follows an answer to the one before."""
    yield turn.input
    answers: set[str] = set()
    for step in turn.steps:
        if isinstance(step, ModelStep) and isinstance(agent := turn.steps[step.parent or 0], AgentStep):
            match step.request.messages[-2:]:
                case (Message(role="assistant") as reply, Message(role="user") as asked) if reply.text in answers:
                    yield asked.text
            if step.response and agent.parent is None and not step.response.message.tool_calls:
                answers.add(step.response.message.text)


def _missing_turn(number: int, count: int) -> Gap:
    if count:
        what = f"Its history holds {count} more of the user's messages, with their answers, than the stored turns have"
    else:
        what = "It resumes a pause that no stored turn has"
    return Gap(
        code="missing_turn",
        step=None,
        message=f"A turn is missing before turn {number}. {what}. That part is replayed as recorded, whatever changes.",
        fix="Trace every turn with the same conversation id and no sampling, and pin a conversation to keep it whole.",
    )


def _history_rewritten(number: int) -> Gap:
    return Gap(
        code="history_rewritten",
        step=None,
        message=(
            f"From turn {number} on, the application leaves out or summarises earlier turns. A rerun updates the turns "
            "that are still there; a summary stays as recorded."
        ),
        fix=_THROUGH_OWN_CODE,
    )


def _overlap(number: int) -> Gap:
    return Gap(
        code="turns_overlap",
        step=None,
        message=(
            f"Turn {number} began before turn {number - 1} had ended. A rerun takes them one after the other, "
            "and shows each only the turns that its recorded history holds."
        ),
        fix="Give conversations that run side by side ids of their own.",
    )


def _several_turns(number: int, count: int) -> Gap:
    return Gap(
        code="several_turns",
        step=None,
        message=(
            f"Turn {number} is one trace with {count} user messages that each follow an answer. It counts as one turn, "
            "and within it a changed answer does not reach the later ones."
        ),
        fix="Start a trace for each turn.",
    )
