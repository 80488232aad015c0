"""The plan of a rerun: its recording, fork point, changes and options, checked before anything is sent or run."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from spanreplay.agent import Tool
from spanreplay.errors import NotReplayableError, UsageError
from spanreplay.messages import ToolCall, ToolDefinition
from spanreplay.recording import AgentStep, Gap, Lineage, Mode, ModelStep, Recording, Step, ToolStep
from spanreplay.recording.changes import Changes
from spanreplay.recording.gaps import describe_gaps
from spanreplay.replay import fork_point
from spanreplay.replay.comparison import Ignore, ToolDeclarations
from spanreplay.replay.comparison.arguments import without_defaults
from spanreplay.replay.definitions import redefined
from spanreplay.replay.fork_point import ForkPoint
from spanreplay.replay.options import Options, require_known_parts
from spanreplay.text.suggestions import did_you_mean


class GapError(NotReplayableError):
    """Gaps in the trace block this mode."""

    def __init__(self, recording: Recording, mode: Mode, gaps: tuple[Gap, ...]) -> None:
        super().__init__(f"Trace {recording.trace_id} cannot be replayed in {mode} mode.\n{describe_gaps(gaps)}")
        self.gaps = gaps


class NotChangedError(UsageError):
    """The run does not hold the text that a change replaces. A batch counts such a run as not changed."""


@dataclass(frozen=True, kw_only=True)
class Plan:
    recording: Recording
    fork: ForkPoint
    forked: bool  # the fork point was asked for, and is not just the start
    resume: bool
    mode: Mode
    changes: Changes
    code: Mapping[str, Tool]
    override_code: Mapping[str, Tool]  # for each of `changes.overrides`
    options: Options
    own_code: bool = False  # the user's program is the agent
    live_from_first_difference: bool = False  # and not from the fork: requests that match the recording cost nothing
    keeps_definitions: bool = False  # supplied code may run, but the model is offered the recorded tools
    experiment: str | None = None  # the name that the rerun is stored under

    @property
    def live(self) -> bool:
        return self.mode != "recorded"

    @cached_property
    def declarations(self) -> ToolDeclarations:
        return with_classes(ToolDeclarations.of(self.options.read_only, self.options.ignore), self.code)

    @cached_property
    def ignore(self) -> Ignore:
        return Ignore(self.declarations.ignore)

    @cached_property
    def definitions(self) -> tuple[ToolDefinition, ...]:
        """One for each tool: the first that the recording has, or else that of the supplied code."""
        offered = (tool for step in self.recording.model_steps for tool in step.request.tools)
        found: dict[str, ToolDefinition] = {}
        for tool in (*offered, *(code.definition for code in self.code.values())):
            found.setdefault(tool.name, tool)
        return tuple(found.values())

    def without_defaults(self, call: ToolCall) -> ToolCall:
        return without_defaults(call, self.definitions)

    def call_key(self, call: ToolCall) -> tuple[str, str]:
        """Return a key that calls share if they differ only in spelling, ignored fields or spelled-out defaults."""
        return self.ignore.call_key(self.without_defaults(call))

    def counted(self, call: ToolCall) -> ToolCall:
        """Return the call with only the arguments that count."""
        return ToolCall(*self.call_key(call))

    @property
    def redefined(self) -> tuple[str, ...]:
        """The supplied tools that a live model would see as new, or as other than recorded."""
        return redefined(self.recording, self.fork.holder, self.code)

    @property
    def steps_ahead(self) -> list[Step]:
        """The recorded steps from the fork on, in the agents that are rerun."""
        return [step for step in self.recording.steps[self.fork.at :] if step.parent in self.fork.agents]

    @property
    def lineage(self) -> Lineage:
        steps = self.recording.steps
        at = steps[min(self.fork.at, len(steps) - 1)]
        # A tool step may have no span of its own; then the model step that asked for it has.
        anchor = next((step.span_id for step in steps[at.index :: -1] if step.span_id), None)
        return Lineage(
            parent_trace_id=self.recording.trace_id,
            parent_span_id=next((step.span_id for step in steps if step.span_id), None),
            mode=self.mode,
            changes=(*(["resumed"] if self.resume else []), *self.changes.described),
            change=self.changes,
            experiment=self.experiment,
            fork_span_id=anchor if self.forked else None,
            fork_call_id=at.call_id if self.forked and isinstance(at, ToolStep) else None,
        )


def with_classes(declarations: ToolDeclarations, code: Mapping[str, Tool]) -> ToolDeclarations:
    """Add the tools whose code has the class `read_only`."""
    return declarations.with_read_only(name for name, tool in code.items() if tool.replay_class == "read_only")


def make_plan(
    recording: Recording,
    changes: Changes,
    options: Options,
    *,
    at: int | None,
    resume: bool,
    code: Mapping[str, Tool],
    override_code: Mapping[str, Tool],
    own_code: bool,
    ask_anew: bool,
) -> Plan:
    """Check a fork against its options. With `ask_anew`, `own_code` goes live at the fork even if nothing differs."""
    check_code(changes, options, code, override_code, own_code=own_code)
    forked = at is not None or resume or bool(changes.edited_steps)
    mode = mode_of(changes, options, forked=forked)
    require_replayable(recording, mode, model_given=changes.model is not None)
    if resume:
        fork = fork_point.after_last_good_step(recording)
    elif forked:
        fork = fork_point.at_step(recording, min(changes.edited_steps) if at is None else at)
    else:
        fork = fork_point.at_start(recording, every_agent=mode == "recorded" or not changes.described)
    plan = Plan(
        recording=recording,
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
        and waits_for_a_difference(changes, options, forked=forked, ask_anew=ask_anew),
    )
    require_known_parts(plan.ignore.patterns, tool_names(recording.steps))
    check_mode(plan)
    check_edits(plan)
    _check_change_is_seen(plan)
    _check_dropped_tools(plan)
    if not own_code:  # its tools and its prompt show only once it runs
        require_known_tools(plan, plan.code, "this trace")
        _check_overrides(plan)
        _check_replacements(plan)
    return plan


def mode_of(changes: Changes, options: Options, *, forked: bool) -> Mode:
    """Return the mode that was asked for. By default a plain replay is recorded, and a fork or a change is live."""
    return options.mode or ("live" if forked or changes.described else "recorded")


def waits_for_a_difference(changes: Changes, options: Options, *, forked: bool, ask_anew: bool) -> bool:
    """Whether the user's program is served from the recording until one of its requests differs."""
    # None of these shows in a program's own request, so waiting for that to differ would never test them.
    needs_the_model = bool(changes.for_the_model) or not options.pin or options.mode == "deterministic"
    return not (ask_anew or forked or needs_the_model)


def require_replayable(recording: Recording, mode: Mode, *, model_given: bool = False) -> None:
    closed = {"request_model"} if model_given else set()
    if gaps := tuple(gap for gap in recording.blocking_gaps(mode) if gap.code not in closed):
        raise GapError(recording, mode, gaps)
    if not recording.agents:
        raise NotReplayableError(f"Trace {recording.trace_id} holds no agent run, so there is nothing to replay.")


def check_code(
    changes: Changes, options: Options, code: Mapping[str, Tool], override_code: Mapping[str, Tool], *, own_code: bool
) -> None:
    if own_code and (code or changes.overrides):
        raise UsageError("Your own code brings its tools, so it takes no --tools and no override. --stub applies.")
    if (options.live_tools or "live" in options.miss_ways) and not (own_code or code):
        raise UsageError("There is no tool code to run. Supply it with --tools MODULE, or with_tools(...) in Python.")
    if lacking := sorted(changes.overrides - override_code.keys()):
        raise UsageError(f"The change overrides {lacking[0]}, and code is not stored. Give it with with_tool_override.")


def _check_own_input(plan: Plan) -> None:
    if plan.changes.input is not None and plan.recording.input != plan.fork.holder.input:
        raise UsageError(f"Your code gives {plan.fork.holder.name} its input, so only the whole run's can be changed.")


def _check_replacements(plan: Plan) -> None:
    if absent := absent_prompt_texts(plan.recording, plan.fork, plan.changes):
        raise NotChangedError(f"The prompt of agent {plan.fork.holder.name} does not hold {absent[0]!r:.80}.")


def absent_prompt_texts(recording: Recording, fork: ForkPoint, changes: Changes) -> list[str]:
    """Return the old texts of the prompt's replacements that no recorded prompt of the changed agent holds."""
    if not changes.prompt_replacements:
        return []
    prompts = {step.request.system for step in recording.model_steps if step.parent in fork.changed}
    found = {old for prompt in prompts | {fork.holder.blueprint.system} for old in changes.replaced_in(prompt)}
    return [old for old, _ in changes.prompt_replacements if old not in found]


def check_mode(plan: Plan) -> None:
    seen = plan.changes.for_the_model
    if not plan.live and (seen or plan.resume):
        what = "continue a run" if plan.resume else f"test a change that the model would see ({', '.join(seen)})"
        raise UsageError(f"Recorded answers cannot {what}. Use the mode live or deterministic.")
    if not plan.live and "simulate" in plan.options.miss_ways:
        raise UsageError("--on-miss simulate calls a model, and a recorded replay calls none. Use the mode live.")
    if not plan.live and not plan.options.pin:
        raise UsageError("Recorded answers cannot test the model's alias. Use --no-pin with the mode live.")


def _holders_calls(plan: Plan) -> list[int]:
    return [step.index for step in plan.recording.model_steps if step.parent == plan.fork.holder.index]


def check_edits(plan: Plan) -> None:
    """Refuse a changed input, result or reply that the rerun cannot apply."""
    fork, asks = plan.fork, _holders_calls(plan)
    if plan.changes.input is not None and asks and asks[0] < fork.at:
        raise UsageError(
            f"The input cannot change at step {fork.at}: the model saw it at step {asks[0]}. "
            f"Fork at step {fork.holder.index} or {asks[0]}."
        )
    if plan.own_code:
        _check_own_input(plan)
    else:
        _check_edited_steps(plan)


def _check_change_is_seen(plan: Plan) -> None:
    fork, changes = plan.fork, plan.changes
    asks_again = any(index >= fork.at and index not in changes.replies for index in _holders_calls(plan))
    new_calls = any(reply.tool_calls for reply in changes.replies.values())
    new_result = changes.replaced_tools or changes.results or new_calls
    if changes.for_the_model and not (asks_again or new_result or plan.resume or plan.changes.input is not None):
        raise UsageError(
            f"Agent {fork.holder.name} calls no model from step {fork.at} on, so nothing would see the change. "
            "Fork at an earlier step, or resume the run if it ended early."
        )


def _check_edited_steps(plan: Plan) -> None:
    for index in sorted(plan.changes.edited_steps):
        if isinstance(step := plan.recording.steps[index], ToolStep) and not step.asked_for:
            raise UsageError(f"Step {index} cannot be changed. {_run_by_the_program(step.name)}")
        if plan.recording.steps[index].parent not in plan.fork.agents:
            raise UsageError(
                f"Step {index} belongs to an agent that a fork at step {plan.fork.at} serves as recorded. "
                f"Fork at step {index} to change it."
            )


def _check_dropped_tools(plan: Plan) -> None:
    holder = plan.fork.holder
    offered = tool_names(step for step in plan.recording.steps if holder.index in (step.index, step.parent))
    require_tools(plan.changes.dropped_tools, offered, f"agent {holder.name}")


def require_known_tools(plan: Plan, more: Iterable[str], owner: str) -> None:
    """Refuse to allow or replace a tool that is neither in the trace nor among `more`."""
    named = [*plan.options.allow_tools, *sorted(plan.changes.replaced_tools)]
    require_tools(named, tool_names(plan.recording.steps).union(more), owner)


def _check_overrides(plan: Plan) -> None:
    steps, changes = plan.recording.steps, plan.changes
    reachable = {step.name for step in plan.steps_ahead if isinstance(step, ToolStep) and step.asked_for}
    # Beside something else to test, a replacement may be no more than a precaution.
    tests_more = plan.options.mode or plan.resume or changes.for_the_model or changes.edited_steps
    if plan.live and (tests_more or reachable & changes.replaced_tools):
        own = (step for step in steps if plan.fork.agents & {step.index, step.parent})
        reachable |= plan.code.keys() | tool_names(step for step in own if not isinstance(step, ToolStep))
    for name in sorted(changes.replaced_tools - reachable):
        calls = [step for step in steps if isinstance(step, ToolStep) and step.name == name]
        if asked := [call.index for call in calls if call.asked_for]:
            advice = f"Fork at step {asked[0]}, where it is called."
        else:
            advice = _run_by_the_program(name) if calls else "The run never called it. With --mode live, a model may."
        raise UsageError(f"Replacing {name} would change nothing in a rerun from step {plan.fork.at}. {advice}")


def _run_by_the_program(tool: str) -> str:
    return (
        f"The program ran {tool} without a model asking, and the trace does not show what it does with the result. "
        "Rerun through your own code: spanreplay replay ID -- COMMAND."
    )


def tool_names(steps: Iterable[Step]) -> set[str]:
    names: set[str] = set()
    for step in steps:
        if isinstance(step, ToolStep):
            names.add(step.name)
        elif isinstance(step, AgentStep | ModelStep):
            offered = step.blueprint.tools if isinstance(step, AgentStep) else step.request.tools
            names.update(tool.name for tool in offered)
    return names


def require_tools(names: Iterable[str], known: set[str], owner: str) -> None:
    for name in names:
        if not isinstance(name, str):
            raise UsageError(f"Give a tool's name as text, not {name!r}.")
        if name not in known:
            near = did_you_mean(name, known)
            raise UsageError(
                f"There is no tool {name} in {owner}.{near} Its tools: {', '.join(sorted(known)) or 'none'}."
            )
