"""The plans of a conversation's turns, checked as a whole before anything is sent or run."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from spanreplay.agent import Tool
from spanreplay.errors import UsageError
from spanreplay.recording import AgentStep, Mode, Recording
from spanreplay.recording.changes import Changes
from spanreplay.recording.conversation import Conversation, TurnStep, described_changes, is_resumption
from spanreplay.replay import fork_point, plan
from spanreplay.replay.fork_point import ForkPoint
from spanreplay.replay.options import Options, require_known_parts
from spanreplay.replay.plan import NotChangedError, Plan
from spanreplay.replay.repeat import control_of


@dataclass(frozen=True)
class ConversationPlan:
    conversation: Conversation
    turns: tuple[Plan, ...]
    first_rerun: int  # the number of the first turn that is not held
    options: Options

    @property
    def rerun_turns(self) -> tuple[Plan, ...]:
        return self.turns[self.first_rerun - 1 :]

    @property
    def mode(self) -> Mode:
        return self.turns[-1].mode

    @property
    def control(self) -> ConversationPlan | None:
        """The same rerun without its change, or None if it has no change."""
        controls = [control_of(turn) for turn in self.turns]
        turns = tuple(control or turn for control, turn in zip(controls, self.turns, strict=True))
        return dataclasses.replace(self, turns=turns) if any(controls) else None

    @property
    def changes(self) -> tuple[str, ...]:
        return described_changes(turn.lineage for turn in self.turns)


def make_conversation_plan(
    conversation: Conversation,
    changes: Changes,
    edits: Mapping[int, Changes],
    options: Options,
    *,
    at: TurnStep | None,
    resume: bool,
    code: Mapping[str, Tool],
    override_code: Mapping[str, Tool],
    own_code: bool,
    ask_anew: bool,
) -> ConversationPlan:
    """Plan every turn.

    `changes` hold from the fork on, and `edits` are each turn's own: its input, results and replies.
    """
    plan.check_code(changes, options, code, override_code, own_code=own_code)
    edited = [TurnStep(turn, min(own.edited_steps) if own.input is None else 0) for turn, own in edits.items()]
    forked = at is not None or resume or bool(edited)
    start = TurnStep(len(conversation.turns), 0) if resume else at or min(edited, default=TurnStep(1, 0))
    if edited and (first := min(edited)).turn < start.turn:
        raise UsageError(f"Turn {first.turn} is edited, but comes before the fork. Fork at {first} or earlier.")
    mode = plan.mode_of(changes, options, forked=forked)
    for number, turn in enumerate(conversation.turns, 1):
        plan.require_replayable(turn, mode if number >= start.turn else "recorded", model_given=bool(changes.model))
    forked_turn = conversation.turns[start.turn - 1]
    if resume:
        fork = fork_point.after_last_good_step(forked_turn)
    elif start.step:
        fork = fork_point.at_step(forked_turn, start.step)
    else:
        fork = fork_point.at_start(forked_turn, every_agent=True)
    first_plan = Plan(
        recording=forked_turn,
        fork=fork,
        forked=forked,
        resume=resume,
        mode=mode,
        changes=changes,
        code=code,
        override_code=override_code,
        options=options,
        own_code=own_code,
        live_from_first_difference=own_code
        and plan.waits_for_a_difference(changes, options, forked=forked, ask_anew=ask_anew),
    )
    turns = []
    for number, turn in enumerate(conversation.turns, 1):
        if number < start.turn:
            turns.append(_held(turn, first_plan))
            continue
        own = edits.get(number, Changes())
        made = dataclasses.replace(
            first_plan, changes=replace(changes, input=own.input, results=own.results, replies=own.replies)
        )
        if number > start.turn:
            made = dataclasses.replace(made, recording=turn, fork=_from_its_start(turn, fork.holder), forked=False)
        _check_turn(made, number)
        turns.append(made)
    whole = ConversationPlan(conversation, tuple(turns), start.turn, options)
    _check_whole(whole, changes)
    return whole


def _held(turn: Recording, forked: Plan) -> Plan:
    """Plan a turn before the fork. Only the user's program needs the mode: a fix shows in its held requests too."""
    fork = dataclasses.replace(fork_point.at_start(turn, every_agent=True), at=len(turn.steps))
    options = dataclasses.replace(forked.options, on_miss="stop", simulator_model=None, live_tools=False)
    return dataclasses.replace(
        forked,
        recording=turn,
        fork=fork,
        forked=False,
        resume=False,
        mode=forked.mode if forked.own_code else "recorded",
        changes=Changes(),
        options=options,
    )


def _from_its_start(turn: Recording, holder: AgentStep) -> ForkPoint:
    """Rerun a later turn whole. The changes stay with the agents that are named like the one at the fork."""
    whole = fork_point.at_start(turn, every_agent=True)
    namesakes = [step for step in turn.steps if isinstance(step, AgentStep) and step.name == holder.name]
    if not namesakes:
        return dataclasses.replace(whole, changed=frozenset())
    own = fork_point.at_step(turn, namesakes[0].index)
    changed = frozenset(step.index for step in namesakes)
    return ForkPoint(0, own.holder, own.path, whole.agents | own.agents, changed)


def _check_turn(turn: Plan, number: int) -> None:
    if turn.changes.input is not None and is_resumption(turn.recording):
        raise UsageError(f"Turn {number} resumes a pause, and has no input of its own to change.")
    try:
        plan.check_mode(turn)
        plan.check_edits(turn)
    except UsageError as error:
        raise UsageError(f"In turn {number}: {error}" if turn.changes.of_one_run.described else error) from None


def _check_whole(whole: ConversationPlan, changes: Changes) -> None:
    first = whole.rerun_turns[0]
    tools = plan.tool_names(whole.conversation.steps)
    require_known_parts(first.ignore.patterns, tools)
    plan.require_tools(changes.dropped_tools, tools, "this conversation")
    if first.own_code:  # its tools and its prompt show only once it runs
        return
    named = [*whole.options.allow_tools, *sorted(changes.replaced_tools)]
    plan.require_tools(named, tools.union(first.code), "this conversation")
    absent = [plan.absent_prompt_texts(turn.recording, turn.fork, changes) for turn in whole.rerun_turns]
    if nowhere := [old for old in absent[0] if all(old in texts for texts in absent)]:
        raise NotChangedError(f"The prompt of agent {first.fork.holder.name} does not hold {nowhere[0]!r:.80}.")
