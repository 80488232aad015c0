"""What the agents of one rerun share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from spanreplay.agent import Agent
from spanreplay.agent.agent import Finished
from spanreplay.agent.loop import Ending
from spanreplay.messages import Message
from spanreplay.recording import AgentStep
from spanreplay.recording.tree import Node
from spanreplay.replay.engine.findings import Findings
from spanreplay.replay.engine.live_model import LiveModel
from spanreplay.replay.plan import Plan


class Played(NamedTuple):
    """What came of steps that ran side by side."""

    changed: AgentStep | None = None  # the first recorded agent that now ends otherwise
    ending: Ending | None = None  # how the last agent ends, if that is otherwise


class Stage(Protocol):
    plan: Plan
    model: LiveModel
    findings: Findings

    async def play(self, recorded: Sequence[Node], into: list[Node], *, stale: bool = False) -> Played:
        """Play what ran side by side beneath one step."""

    async def play_supplied(
        self, agent: Agent, messages: tuple[Message, ...], recorded: Node | None, into: list[Node]
    ) -> Finished:
        """Play an agent that a tool's code started, in place of the recorded one if there is one."""
