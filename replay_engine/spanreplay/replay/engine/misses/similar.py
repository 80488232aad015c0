"""The way `similar`: answer a read with one that the rerun has just made, or with the closest recorded one."""

from __future__ import annotations

from spanreplay.messages import ToolCall
from spanreplay.recording import ToolStep
from spanreplay.replay.comparison.arguments import FLOOR, closeness
from spanreplay.replay.comparison.fields import call_distance
from spanreplay.replay.engine.tool_history import ToolHistory
from spanreplay.replay.plan import Plan


def repeated_read(plan: Plan, history: ToolHistory, call: ToolCall) -> ToolStep | None:
    """Return the rerun's latest answer to this same read, if there has been no effect since."""
    key = plan.call_key(call)
    same = [step for step in reversed(history.reads) if plan.call_key(step.call) == key]
    return min(same, key=lambda step: call_distance(step.call, call), default=None)


def closest_read(plan: Plan, history: ToolHistory, call: ToolCall) -> ToolStep | None:
    """Return the recorded call that differs only in its wording, and least so. It must reach the floor."""
    counted = plan.counted(call)
    ranked = []
    for place, step in enumerate(history.recorded):
        if step.name != call.name or step.result is None or step.source == "miss":
            continue
        score = closeness(plan.counted(step.call), counted)
        if score >= FLOOR and not history.has_effect_since(step):  # after an effect, asking again is asking for news
            # Of equals, the next one in turn; or if all have been used, the latest.
            used = history.was_served(step)
            ranked.append(((score, not used, place if used else -place), step))
    return max(ranked, key=lambda pair: pair[0])[1] if ranked else None
