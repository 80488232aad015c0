"""A rerun, checked from end to end before anything is sent or run."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import get_args

from spanreplay.agent import Tool
from spanreplay.errors import NotReplayableError, UsageError
from spanreplay.recording import AgentStep, Gap, Lineage, Mode, ModelStep, Recording, Step, ToolStep
from spanreplay.recording.gaps import describe_gaps
from spanreplay.replay import fork_point
from spanreplay.replay.changes import Changes, ResultEdit
from spanreplay.replay.comparison import Ignore
from spanreplay.replay.engine.definitions import redefined
from spanreplay.replay.fork_point import ForkPoint
from spanreplay.replay.options import OnMiss, Options
from spanreplay.text.suggestions import did_you_mean


class GapError(NotReplayableError):
    """Gaps in the trace block this mode."""

    def __init__(self, recording: Recording, mode: Mode, gaps: tuple[Gap, ...]) -> None:
        super().__init__(f"Trace {recording.trace_id} cannot be replayed in {mode} mode.\n{describe_gaps(gaps)}")
        self.gaps = gaps


@dataclass(frozen=True)
class Plan:
    recording: Recording
    fork: ForkPoint
    forked: bool  # the fork point was asked for, and is not just the start
    resume: bool
    mode: Mode
    changes: Changes
    code: Mapping[str, Tool]
    options: Options
    ignore: Ignore
    keeps_definitions: bool = False  # supplied code may run, but the model is offered the recorded tools

    @property
    def live(self) -> bool:
        return self.mode != "recorded"

    @property
    def redefined(self) -> tuple[str, ...]:
        """The supplied tools that a live model would see as new, or as other than recorded."""
        return redefined(self.recording, self.fork.holder, self.code)

    @property
    def steps_ahead(self) -> list[Step]:
        """The recorded steps that the rerun plays afresh."""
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
            fork_span_id=anchor if self.forked else None,
            fork_call_id=at.call_id if self.forked and isinstance(at, ToolStep) else None,
        )


def make_plan(
    recording: Recording,
    at: int | None,
    resume: bool,
    changes: Changes,
    code: Mapping[str, Tool],
    options: Options,
    *,
    own_code: bool = False,
) -> Plan:
    """The user's `own_code` reaches every step, and which tools it has shows only once it runs."""
    _check_options(options, has_code=own_code or bool(code))
    forked = at is not None or resume or bool(changes.edits)
    mode = options.mode or ("live" if forked or changes.described else "recorded")
    require_replayable(recording, mode, model_given=changes.model is not None)
    if resume:
        fork = fork_point.after_last_good_step(recording)
    elif forked:
        fork = fork_point.at_step(recording, min(changes.edits) if at is None else at)
    else:
        fork = fork_point.at_start(recording, every_agent=mode == "recorded" or not changes.described)
    plan = Plan(recording, fork, forked, resume, mode, changes, code, options, Ignore(options.ignore))
    _check_model_changes(plan)
    _check_dropped_tools(plan)
    if not own_code:
        _check_edits(plan)
        _check_tool_names(plan)
    return plan


def require_replayable(recording: Recording, mode: Mode, *, model_given: bool = False) -> None:
    closed = {"request_model"} if model_given else set()
    if gaps := tuple(gap for gap in recording.blocking_gaps(mode) if gap.code not in closed):
        raise GapError(recording, mode, gaps)
    if not recording.agents:
        raise NotReplayableError(f"Trace {recording.trace_id} holds no agent run, so there is nothing to replay.")


def _check_options(options: Options, *, has_code: bool) -> None:
    for name, value, known in (("mode", options.mode, get_args(Mode)), ("on_miss", options.on_miss, get_args(OnMiss))):
        if value is not None and value not in known:
            raise UsageError(f"{name} must be one of {', '.join(known)}, not {value!r}.")
    for name, names in (("allow_tools", options.allow_tools), ("ignore", options.ignore)):
        if isinstance(names, str):
            raise UsageError(f"{name} takes a list of names, such as [{names!r}].")
    for name, switch in (("live_tools", options.live_tools), ("pin", options.pin)):
        if not isinstance(switch, bool):
            raise UsageError(f"{name} is True or False, not {switch!r}.")
    if (options.live_tools or options.on_miss == "live") and not has_code:
        raise UsageError("There is no tool code to run. Supply it with --tools MODULE, or with_tools(...) in Python.")
    if options.max_cost is not None and not 0 <= options.max_cost < math.inf:
        raise UsageError(f"The most to spend must be a number of US dollars, not {options.max_cost}.")
    if options.max_steps is not None and options.max_steps < 1:
        raise UsageError("The step limit must be at least 1.")


def _check_model_changes(plan: Plan) -> None:
    fork, seen = plan.fork, plan.changes.for_the_model
    if not plan.live and (seen or plan.resume):
        what = "continue a run" if plan.resume else f"test a change that the model would see ({', '.join(seen)})"
        raise UsageError(f"Recorded answers cannot {what}. Use the mode live or deterministic.")
    if not plan.live and not plan.options.pin:
        raise UsageError("Recorded answers cannot test the model's alias. Use --no-pin with the mode live.")
    asks = [step.index for step in plan.recording.model_steps if step.parent == fork.holder.index]
    if plan.changes.input is not None and asks and asks[0] < fork.at:
        raise UsageError(
            f"The input cannot change at step {fork.at}: the model saw it at step {asks[0]}. "
            f"Fork at step {fork.holder.index} or {asks[0]}."
        )
    asks_again = any(index >= fork.at and index not in plan.changes.edits for index in asks)
    edits = plan.changes.edits.values()
    new_result = plan.changes.overrides or any(isinstance(edit, ResultEdit) or edit.tool_calls for edit in edits)
    if seen and not (asks_again or new_result or plan.resume or plan.changes.input is not None):
        raise UsageError(
            f"Agent {fork.holder.name} calls no model from step {fork.at} on, so nothing would see the change. "
            "Fork at an earlier step, or resume the run if it ended early."
        )


def _check_edits(plan: Plan) -> None:
    for index in plan.changes.edits:
        if isinstance(step := plan.recording.steps[index], ToolStep) and step.call_id is None:
            raise UsageError(f"Step {index} cannot be changed. {_run_by_the_program(step.name)}")
        if plan.recording.steps[index].parent not in plan.fork.agents:
            raise UsageError(
                f"Step {index} belongs to an agent that a fork at step {plan.fork.at} serves as recorded. "
                f"Fork at step {index} to change it."
            )


def _check_dropped_tools(plan: Plan) -> None:
    holder = plan.fork.holder
    offered = tool_names(step for step in plan.recording.steps if holder.index in (step.index, step.parent))
    _require_tools(plan.changes.dropped_tools, offered, f"agent {holder.name}")


def _check_tool_names(plan: Plan) -> None:
    everywhere = tool_names(plan.recording.steps) | plan.code.keys()
    _require_tools([*plan.options.allow_tools, *plan.changes.overrides], everywhere, "this trace")
    _check_overrides(plan)


def _check_overrides(plan: Plan) -> None:
    steps, changes = plan.recording.steps, plan.changes
    reachable = {step.name for step in plan.steps_ahead if isinstance(step, ToolStep) and step.call_id is not None}
    # Beside something else to test, a replacement may be no more than a precaution.
    tests_more = plan.options.mode or plan.resume or changes.for_the_model or changes.edits
    if plan.live and (tests_more or reachable & changes.overrides.keys()):
        own = (step for step in steps if plan.fork.agents & {step.index, step.parent})
        reachable |= plan.code.keys() | tool_names(step for step in own if not isinstance(step, ToolStep))
    for name in sorted(changes.overrides.keys() - reachable):
        calls = [step for step in steps if isinstance(step, ToolStep) and step.name == name]
        if asked := [call.index for call in calls if call.call_id is not None]:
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


def _require_tools(names: Iterable[str], known: set[str], owner: str) -> None:
    for name in names:
        if not isinstance(name, str):
            raise UsageError(f"Give a tool's name as text, not {name!r}.")
        if name not in known:
            near = did_you_mean(name, known)
            raise UsageError(
                f"There is no tool {name} in {owner}.{near} Its tools: {', '.join(sorted(known)) or 'none'}."
            )
