"""Around a live call of the user's code: its limit, the recorded call that it is like, and its mark on the agent."""

from __future__ import annotations

from msgspec.structs import replace

from spanreplay.recording import AgentStep, ModelStep
from spanreplay.replay.drivers.gateway.agents import NOT_RECORDED, Conversation, Conversations
from spanreplay.replay.engine.findings import Findings
from spanreplay.replay.plan import Plan

_SPARE_CALLS = 20


def require_room(plan: Plan, conversation: Conversation, conversations: Conversations, findings: Findings) -> None:
    limit = plan.options.max_steps or 2 * len(conversation.script.turns) + _SPARE_CALLS
    if conversation.asked > limit:
        findings.stop(f"There was no answer after {limit} model calls. --max-steps allows more.")
    new = sum(other.script.agent.index == NOT_RECORDED for other in conversations)
    if new > max(limit, len(plan.recording.model_steps)):
        findings.stop(f"Your code started {new} agents that the recording lacks. --max-steps allows more.")


def stands_in_for(plan: Plan, conversation: Conversation, recorded: ModelStep | None) -> ModelStep | None:
    """The recorded call whose provider and revision the live one takes. A new agent goes where the run's first went."""
    candidates = (recorded, *(turn.step for turn in reversed(conversation.script.turns)))
    answered = next((step for step in candidates if step and step.response), None)
    return answered or recorded or next(iter(plan.recording.model_steps), None)


def mark_live(plan: Plan, conversation: Conversation, findings: Findings) -> None:
    """The agent as it was rerun: with the fork's changes, and without what only this sending added."""
    node, last, changes = conversation.node, conversation.last, plan.changes
    assert node is not None
    assert isinstance(node.step, AgentStep)
    assert last is not None
    blueprint = replace(node.step.blueprint, served_model=last.response.model if last.response else None)
    if conversation.script.agent.index in plan.fork.changed:
        findings.sent.add(last.request.parameters)
        changed = changes.applied_to(blueprint.request(()))
        blueprint = replace(blueprint, system=changed.system, parameters=changed.parameters, tools=changed.tools)
        if changes.model or changes.provider:
            blueprint = replace(blueprint, model=last.request.model, route=last.route)
    node.step = replace(node.step, blueprint=blueprint, source="live")
