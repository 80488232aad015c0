"""What a rerun really tested. A verdict says nothing about a change, a stub or code that the rerun never used."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from msgspec import structs

from spanreplay.messages.jsontext import JsonObject
from spanreplay.recording import ModelStep, Step, ToolStep
from spanreplay.recording.notices import Notice
from spanreplay.replay.engine.findings import Findings
from spanreplay.replay.plan import Plan


@dataclass(frozen=True, kw_only=True)
class Coverage:
    own_code: bool = False  # the user's program ran, and not the rebuilt agent
    supplied_code: bool = False  # the fork had tool code that could have run
    requests_matched: int = 0  # compared with the recording, found equal, and answered from it
    live_calls: int = 0
    tools_served: int = 0  # answered without running their code
    tools_run: int = 0
    untested_steps: tuple[int, ...] = ()  # of the original: beneath a served tool, or out of the gateway's sight
    ineffective: tuple[Notice, ...] = ()  # changes that never took effect, so `identical` would be a false pass
    unused: tuple[Notice, ...] = ()  # stubs and code that answered no call, which may be only a precaution

    def to_dict(self) -> JsonObject:
        return {
            "requests_matched": self.requests_matched,
            "live_calls": self.live_calls,
            "tools_served": self.tools_served,
            "tools_run": self.tools_run,
            "untested_steps": list(self.untested_steps),
        }

    @property
    def why_untested(self) -> str | None:
        """Say why the rerun shows nothing about the user's prompt, model or code. None if it shows something."""
        if self.tools_run or self.live_calls:
            return None
        if self.own_code:
            return None if self.requests_matched else "No request of your code was compared with the case."
        if self.supplied_code:
            return "None of the supplied tool code ran: that takes --live-tools, and --allow-tool for side effects."
        return (
            "Only the recording was replayed. Test your code with -- COMMAND or --tools, or a model with --mode live."
        )


def measure_coverage(plan: Plan, findings: Findings, steps: Sequence[Step]) -> Coverage:
    """Measure a rerun that has ended. One that failed tested nothing, so its unused parts are not listed."""
    sources = [step.source for step in steps if isinstance(step, ModelStep)]
    calls = [step for step in steps if isinstance(step, ToolStep)]
    unused = _unused_by_program(plan, findings, calls) if plan.own_code else _unused_by_rebuilt_agent(plan, calls)
    return Coverage(
        own_code=plan.own_code,
        supplied_code=bool(plan.code),
        requests_matched=sources.count("recorded"),
        live_calls=sources.count("live"),
        tools_served=findings.tools_served,
        tools_run=findings.tools_run,
        untested_steps=tuple(sorted(findings.untested_steps)),
        ineffective=() if findings.failure else tuple(_ineffective(plan, findings, steps)),
        unused=() if findings.failure else tuple(unused),
    )


def measure_turns(turns: Sequence[tuple[Plan, Findings, Sequence[Step]]], first_rerun: int) -> Coverage:
    """Measure a conversation's rerun. A change has been tested if any turn from `first_rerun` on used it."""
    whole = Findings()
    for _, findings, _ in turns:
        whole.add(*findings.notices)
        whole.failure = whole.failure or findings.failure
        whole.stopped = whole.stopped or findings.stopped
        whole.went_live |= findings.went_live
        whole.has_withheld |= findings.has_withheld
        whole.parameters_sent |= findings.parameters_sent
        whole.prompt_texts_replaced |= findings.prompt_texts_replaced
        whole.tools_served += findings.tools_served
        whole.tools_run += findings.tools_run
    changed = turns[first_rerun - 1 :] or turns[-1:]
    first = changed[0][0]
    without_edits = replace(first, changes=structs.replace(first.changes, results={}, replies={}))
    coverage = measure_coverage(without_edits, whole, [step for _, _, steps in changed for step in steps])
    sources = [step.source for _, _, steps in turns for step in steps if isinstance(step, ModelStep)]
    return replace(coverage, requests_matched=sources.count("recorded"), live_calls=sources.count("live"))


def _ineffective(plan: Plan, findings: Findings, steps: Sequence[Step]) -> Iterator[Notice]:
    changes, sent = plan.changes, findings.parameters_sent
    if changes.in_requests and not sent:
        yield Notice.of("change_unseen", changes=changes.in_requests, agent=plan.fork.holder.name)
    for old, _ in changes.prompt_replacements:
        if sent and old not in findings.prompt_texts_replaced:
            yield Notice.of("prompt_text_absent", text=old)
    if changes.withheld and sent and not findings.has_withheld:
        yield Notice.of("nothing_withheld")
    for name, value in changes.parameters.items():
        if value is not None and sent and all(getattr(parameters, name) != value for parameters in sent):
            yield Notice.of("parameter_not_taken", name=name, value=str(value))
    for index in sorted(changes.edited_steps - findings.edits_used):
        yield Notice.of("edit_unused", step=index)
    if plan.resume and all(step.kind == "guardrail" or step.source in ("recorded", "stale", "miss") for step in steps):
        yield Notice.of("resume_no_further")


def _unused_replacements(plan: Plan, calls: Sequence[ToolStep]) -> tuple[str, ...]:
    return tuple(sorted(plan.changes.replaced_tools - {call.name for call in calls if call.source == "override"}))


def _unused_by_program(plan: Plan, findings: Findings, calls: Sequence[ToolStep]) -> Iterator[Notice]:
    if findings.stopped:
        return
    if stubs := _unused_replacements(plan, calls):
        yield Notice.of("stub_unused", tools=stubs)
    embedded_live = any(notice.code == "embeddings_live" for notice in findings.notices)
    if plan.live and not (findings.went_live or embedded_live):
        yield Notice.of("no_live_call")


def _unused_by_rebuilt_agent(plan: Plan, calls: Sequence[ToolStep]) -> Iterator[Notice]:
    options = plan.options
    for name in _unused_replacements(plan, calls):
        yield Notice.of("replacement_unused", tool=name)
    yield from _served_out_of_reach(plan, calls)
    ran = {call.name for call in calls if call.source == "live"}
    hosted = {tool.name for step in plan.recording.model_steps for tool in step.request.tools if tool.hosted}
    for name in sorted(set(options.allow_tools) - hosted - plan.code.keys() - ran):
        yield Notice.of("allowed_without_code", tool=name)
    if not plan.live and (redefined := plan.redefined):
        yield Notice.of("definition_unseen", tools=redefined)
    if plan.code and not ran & plan.code.keys():
        asked_to_run = options.live_tools or "live" in options.miss_ways
        yield Notice.of("code_not_run" if asked_to_run else "code_not_asked_to_run")


def _served_out_of_reach(plan: Plan, calls: Sequence[ToolStep]) -> Iterator[Notice]:
    """Name the calls after the fork that were served although a stub or code was meant to answer their tool."""
    meant = plan.changes.replaced_tools.union(plan.code if plan.options.live_tools else ())
    served = meant & {call.name for call in calls if call.source in ("recorded", "stale")}
    for step in plan.recording.steps[plan.fork.at :]:
        if isinstance(step, ToolStep) and step.name in served:
            if step.call_id is None:
                yield Notice.of("served_to_program", tool=step.name)
            elif step.parent not in plan.fork.agents:
                agent = plan.recording.agent_of(step)
                yield Notice.of("served_in_other_agent", tool=step.name, agent=agent.name, step=agent.index)
