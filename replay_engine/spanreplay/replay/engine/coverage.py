"""What a rerun was given and never put to the test. A verdict must not be taken to speak for it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from spanreplay.recording import Step, ToolStep
from spanreplay.replay.engine.findings import Findings
from spanreplay.replay.plan import Plan


def untested(plan: Plan, findings: Findings, steps: Sequence[Step]) -> Iterator[str]:
    """Changes without which `identical` would be a false pass."""
    changes = plan.changes
    seen = [change for change in changes.for_the_model if change != "input"]  # guardrails see an input too
    if seen and not findings.sent:
        yield f"No model saw the change ({', '.join(seen)}): agent {plan.fork.holder.name} made no live call."
    for name, value in changes.parameters.items():
        if value is not None and findings.sent and all(getattr(sent, name) != value for sent in findings.sent):
            yield f"The model did not take {name} {value}."
    for index in sorted(changes.edits.keys() - findings.edited):
        yield f"The rerun never came to step {index}, so its edit was not used."
    if plan.resume and not any(step.kind != "guardrail" and step.source in ("live", "override") for step in steps):
        yield "The resumed run came no further than the original."


def unused(plan: Plan, steps: Sequence[Step]) -> Iterator[str]:
    """Stubs, overrides and code that answered no call, or not every call."""
    calls = [step for step in steps if isinstance(step, ToolStep)]
    overrides, options = plan.changes.overrides, plan.options
    for name in sorted(overrides.keys() - {call.name for call in calls if call.source == "override"}):
        yield f"No call of {name} came up, so what replaces it was not used."
    meant = overrides.keys() | (plan.code.keys() if options.live_tools else set())
    served = meant & {call.name for call in calls if call.source in ("recorded", "stale")}
    for step in plan.recording.steps[plan.fork.at :]:
        if isinstance(step, ToolStep) and step.name in served:
            if step.call_id is None:
                yield f"{step.name} was served as recorded where the program ran it without a model asking."
            elif step.parent not in plan.fork.agents:
                agent = plan.recording.agent_of(step)
                yield f"{step.name} was served as recorded in {agent.name}, which a fork at step {agent.index} reruns."
    hosted = {tool.name for step in plan.recording.model_steps for tool in step.request.tools if tool.hosted}
    for name in sorted(
        set(options.allow_tools) - hosted - plan.code.keys() - {c.name for c in calls if c.source == "live"}
    ):
        yield f"{name} is allowed, but no code was supplied for it. --tools MODULE does that."
    if not plan.live and (redefined := plan.redefined):
        yield f"No model saw the supplied definition of {', '.join(redefined)}. The mode live offers it to one."
    if plan.code and not any(call.source == "live" and call.name in plan.code for call in calls):
        asked = options.live_tools or options.on_miss == "live"
        yield "None of the supplied tool code ran." + ("" if asked else " --live-tools runs it.")
