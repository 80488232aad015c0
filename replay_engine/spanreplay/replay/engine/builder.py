"""The steps of the rerun as they happen, each beside the recorded step that it stands for."""

from __future__ import annotations

import time

from msgspec.structs import replace

from spanreplay.recording import AgentStep, Recording, Step
from spanreplay.recording.tree import Node, to_tree, walk


class Played:
    def __init__(self, recording: Recording) -> None:
        self.recorded = [node for node, _ in walk(to_tree(recording.steps))]
        self.recorded.sort(key=lambda node: node.step.index)
        self.roots: list[Node] = []
        self.counterparts: dict[int, Node] = {}  # by recorded step
        self._places: dict[Node, int] = {}
        self._parents: dict[Node, Node | None] = {}

    def add(self, step: Step, parent: Node | None, recorded: Step | None = None, *, after: Node | None = None) -> Node:
        """What runs side by side arrives in any order, so a step takes the place of its recorded one."""
        now = time.time_ns()
        node, siblings = Node(replace(step, start_ns=now, end_ns=now)), self._children(parent)
        if after or recorded is None:
            last = after or (siblings[-1] if siblings else None)
            self._places[node] = self._places[last] if last else -1
        else:
            self._places[node] = recorded.index
        if recorded:
            self.counterparts[recorded.index] = node
        self._parents[node] = parent
        siblings.append(node)
        siblings.sort(key=self._places.__getitem__)
        self.update(node, node.step)
        return node

    def update(self, node: Node, step: Step) -> None:
        """The step as it is now known. It and all around it have lasted until now."""
        node.step, now = replace(step, start_ns=node.step.start_ns), time.time_ns()
        around: Node | None = node
        while around:
            around.step, around = replace(around.step, end_ns=now), self._parents[around]

    def remove(self, node: Node) -> None:
        self._children(self._parents[node]).remove(node)

    def enclosing(self, index: int | None) -> Node | None:
        """The counterpart of a recorded step that has something happen beneath it."""
        if index is None or index in self.counterparts:
            return None if index is None else self.counterparts[index]
        recorded = self.recorded[index].step
        step = replace(recorded, source="recorded")
        if isinstance(step, AgentStep):
            step = replace(step, outcome="unfinished", output=None, error=None)
        node = self.add(step, self.enclosing(recorded.parent), recorded)
        if isinstance(recorded, AgentStep) and recorded.handoff_from is not None:
            node.handoff_from = self.counterparts.get(recorded.handoff_from)
        return node

    def parent_of(self, node: Node) -> Node | None:
        return self._parents[node]

    def _children(self, parent: Node | None) -> list[Node]:
        return parent.children if parent else self.roots
