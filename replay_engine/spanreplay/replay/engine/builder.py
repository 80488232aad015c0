"""The builder of a rerun's recording. Drivers add steps as they happen, in whatever order they arrive."""

from __future__ import annotations

import time
from bisect import insort
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from msgspec.structs import replace

from spanreplay.recording import AgentStep, ModelStep, Recording, Step
from spanreplay.recording.native import new_trace_id, with_new_span_ids
from spanreplay.recording.transitions import with_transitions
from spanreplay.recording.tree import Node, numbered, to_tree, walk
from spanreplay.replay.engine.findings import Findings
from spanreplay.replay.plan import Plan


class RecordingBuilder:
    def __init__(self, plan: Plan, findings: Findings, conversation_id: str | None, user_id: str | None) -> None:
        self._conversation_id = conversation_id
        self._user_id = user_id
        self._plan = plan
        self._findings = findings
        self.trace_id = new_trace_id()
        self.recorded_roots = to_tree(plan.recording.steps)
        self.roots: list[Node] = []
        self.counterparts: dict[int, Node] = {}  # by the number of the recorded step that each stands for
        self._places: dict[Node, int] = {}  # siblings are sorted by this, and then by arrival
        self._parents: dict[Node, Node | None] = {}

    @cached_property
    def recorded(self) -> list[Node]:
        """The original's steps as nodes, by step number."""
        return sorted((node for node, _ in walk(self.recorded_roots)), key=lambda node: node.step.index)

    def add(self, step: Step, parent: Node | None, recorded: Step | None = None, *, after: Node | None = None) -> Node:
        """Add a step after a given sibling, or else in the place of its `recorded` counterpart, or else last."""
        now = time.time_ns()
        node = Node(replace(step, start_ns=now, end_ns=now))
        siblings = self._children(parent)
        if after:
            self._places[node] = self._places[after]
        elif recorded:
            self._places[node] = recorded.index
        else:
            self._places[node] = self._places[siblings[-1]] if siblings else -1
        if recorded:
            self.counterparts[recorded.index] = node
        self._parents[node] = parent
        insort(siblings, node, key=self._places.__getitem__)
        self.update(node, node.step)
        return node

    @contextmanager
    def running(self, step: Step, parent: Node | None, recorded: Step | None = None) -> Iterator[Node]:
        """Add a step that lasts as long as the block. It is there from the start, so an interrupted run keeps it."""
        node = self.add(step, parent, recorded)
        start_ns = node.step.start_ns
        node.step = replace(node.step, end_ns=0)
        try:
            yield node
        finally:
            step, node.step = node.step, replace(node.step, start_ns=start_ns)
            self.update(node, step)

    def update(self, node: Node, step: Step) -> None:
        """Replace a node's step. It and every step around it have lasted until now."""
        node.step = replace(step, start_ns=node.step.start_ns)
        now = time.time_ns()
        around: Node | None = node
        while around:
            around.step = replace(around.step, end_ns=now)
            around = self._parents[around]

    def remove(self, node: Node) -> None:
        self._children(self._parents[node]).remove(node)

    def parent_of(self, node: Node) -> Node | None:
        return self._parents[node]

    def counterpart(self, index: int | None) -> Node | None:
        """Return the node that stands for a recorded step, adding a copy of that step and its parents if needed."""
        if index is None:
            return None
        if index in self.counterparts:
            return self.counterparts[index]
        recorded = self.recorded[index].step
        step = replace(recorded, source="recorded")
        if isinstance(step, AgentStep):
            step = replace(step, outcome="unfinished", output=None, error=None)
        node = self.add(step, self.counterpart(recorded.parent), recorded)
        if isinstance(recorded, AgentStep) and recorded.handoff_from is not None:
            node.handoff_from = self.counterparts.get(recorded.handoff_from)
        return node

    def mark_live(self, agent: Node, call: ModelStep, *, changed: bool) -> None:
        """Describe an agent as it was rerun, from its first live call: with the fork's changes if they apply to it."""
        step, changes = agent.step, self._plan.changes
        assert isinstance(step, AgentStep)
        if step.source == "live":
            return
        blueprint = step.blueprint
        if call.response:
            blueprint = replace(blueprint, served_model=call.response.model)
        if changed:
            request = changes.applied_to(blueprint.request(()))
            tools = call.request.tools if self._plan.code else request.tools
            blueprint = replace(blueprint, system=request.system, parameters=request.parameters, tools=tools)
            if changes.model or changes.provider:
                blueprint = replace(blueprint, model=call.request.model, route=call.route)
        agent.step = replace(step, blueprint=blueprint, source="live")

    def recording(self) -> Recording:
        """Return what has run so far."""
        original, findings = self._plan.recording, self._findings
        steps = with_transitions(with_new_span_ids(numbered(self.roots)))
        gaps = (*original.gaps, *findings.gaps)
        lineage = replace(
            self._plan.lineage,
            stopped=findings.stopped,
            failure=findings.failure,
            notices=tuple(findings.notices),
            simulator_calls=tuple(findings.simulator_calls),
        )
        return Recording(
            trace_id=self.trace_id,
            service=original.service,
            steps=steps,
            gaps=tuple(gap if (gap.step or 0) < len(steps) else replace(gap, step=None) for gap in gaps),
            retrievals=tuple(findings.retrievals) if steps else (),
            lineage=lineage,
            conversation_id=self._conversation_id,
            user_id=self._user_id,
        )

    def _children(self, parent: Node | None) -> list[Node]:
        return parent.children if parent else self.roots
