"""Checks a reply before the user's code gets it, so that it sets off no tool that the user has not allowed."""

from __future__ import annotations

import re
from collections.abc import Mapping
from itertools import takewhile

from spanreplay.agent import Tool
from spanreplay.messages import Message, Opaque, ToolCall, ToolDefinition
from spanreplay.recording import AgentStep, ModelStep, Step, ToolStep
from spanreplay.recording.assembly.fingerprints import gist
from spanreplay.recording.assembly.fingerprints import is_handoff as sounds_like_a_handoff
from spanreplay.replay.drivers.gateway.advice import GuardAdvice
from spanreplay.replay.engine.findings import Findings
from spanreplay.replay.plan import Plan

# Calls that the client carries out, but that are not calls of functions.
OTHER_CALLS = ("custom", "custom_tool_call", "computer_call", "shell_call", "local_shell_call", "apply_patch_call")
_HANDS_OVER = re.compile(r"hands? ?(the conversation |control )?(off|over) to ", re.IGNORECASE)


class Permissions:
    def __init__(self, plan: Plan, guarded: Mapping[str, Tool], findings: Findings) -> None:
        """`guarded` grows as the code declares its guards."""
        self._plan = plan
        self._guarded = guarded
        self._findings = findings
        self.advice = GuardAdvice()
        self._allowed = plan.options.allow_tools
        self.used: set[str] = set()  # the unguarded tools that a reply has called

    def may_run(self, name: str) -> bool:
        return self._guarded[name].replay_class != "side_effecting" or name in self._allowed

    def require_allowed(self, name: str, harmless_if: str = "runs a sub-agent") -> None:
        self.used.add(name)
        if name not in self._allowed:
            self._findings.fail(
                f"The model calls {name}, which has no guard, so the call was not handed to your code. "
                f"{self.advice.guard_tool(name)} If it only {harmless_if}: {how_to_allow(name)}"
            )

    def require_for_handoff(self, call: ToolCall, definition: ToolDefinition | None, recorded: ToolStep | None) -> None:
        """Check a handoff. A trace shows only that another agent went on, as one may after a payment too."""
        names_its_target = recorded is not None and self._names_its_target(recorded)
        says_so = definition is not None and _HANDS_OVER.match(definition.description or "")
        if not (sounds_like_a_handoff(call.name) and (names_its_target or says_so)):
            self.require_allowed(call.name, "passes control to another agent")

    def _names_its_target(self, handoff: ToolStep) -> bool:
        """Whether the call names the agent that took over. Nameless agents all bear the service's name."""
        recording = self._plan.recording
        targets = {s.name for s in recording.steps if isinstance(s, AgentStep) and s.handoff_from == handoff.index}
        words = gist(handoff.name + handoff.call.arguments)
        return any(name and name in words for name in map(gist, targets - {recording.agent_of(handoff).name}))

    def require_for_other_calls(self, reply: Message) -> None:
        for part in reply.parts:
            if isinstance(part, Opaque) and (kind := part.payload.get("type")) in OTHER_CALLS:
                name = part.payload.get("name") or part.payload.get("custom", {}).get("name")
                self.require_allowed(str(name or kind.removesuffix("_call")))

    def require_for_unasked_tools(self, recorded: ModelStep | None) -> None:
        """Check the tools that the program ran by itself: a graph's node, or one that a reply names in prose."""
        recording = self._plan.recording
        since = recorded or next(iter(recording.model_steps), recording.steps[-1])
        ahead = recording.steps[since.index + 1 :]
        # After a live reply the program may go straight to any of them.
        for step in takewhile(lambda step: self._plan.live or not isinstance(step, ModelStep), ahead):
            if isinstance(step, ToolStep) and not (step.call_id or step.handoff or self._is_covered(step)):
                self._findings.fail(
                    f"At step {step.index} the recorded program ran {step.name}, which has no guard, so your code "
                    f"was stopped before it. {self.advice.guard_tool(step.name)} "
                    f"If it is harmless: {how_to_allow(step.name)}"
                )

    def _is_covered(self, tool: ToolStep) -> bool:
        step: Step = tool
        while not (isinstance(step, ToolStep) and step.name in self._guarded):
            if step.parent is None:
                return tool.name in self._allowed
            step = self._plan.recording.steps[step.parent]
        return True

    def is_output_tool(self, name: str, definition: ToolDefinition | None, agent: AgentStep) -> bool:
        if name == "final_result" and definition and (definition.description or "").startswith("The final response"):
            return True  # Pydantic AI's, which the recorded run may not have come to
        # A trace that ends on a lone call leaves open whether that was the answer or a tool about to run.
        guessed = any(gap.code == "output_tool" for gap in self._plan.recording.gaps)
        return name in agent.blueprint.output_tools and not guessed


def is_handoff(definition: ToolDefinition | None) -> bool:
    """Whether this is a handoff of the OpenAI Agents SDK. A name is not enough: transfer_to_account may move money."""
    if definition is None:
        return False
    return definition.name.startswith("transfer_to_") and (definition.description or "").startswith("Handoff to the ")


def how_to_allow(name: str) -> str:
    return f"--allow-tool {name} lets it run."
