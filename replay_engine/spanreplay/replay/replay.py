"""A trace, loaded and ready to be stepped through, forked and rerun."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, TypeAlias, Unpack
from weakref import WeakValueDictionary

import msgspec

from spanreplay.agent import Agent, Guardrail
from spanreplay.agent.tools import ToolLike
from spanreplay.catalog.references import read_reference
from spanreplay.errors import UsageError
from spanreplay.recording import Gap, Recording, Step
from spanreplay.recording.conversation import Conversation, step_number
from spanreplay.recording.report import step_at, summarize
from spanreplay.replay import fork_point
from spanreplay.replay.conversations.replay import ConversationReplay
from spanreplay.replay.fork import Fork
from spanreplay.replay.options import OptionKeywords
from spanreplay.replay.plan import require_replayable
from spanreplay.replay.result import RerunResult
from spanreplay.store import Store, open_store

_stores_in_use: WeakValueDictionary[tuple[object, ...], Store] = WeakValueDictionary()


class Replay:
    """A loaded run. Its reruns are written back to `store`; without one it works on the recording alone."""

    def __init__(self, recording: Recording, store: Store | None = None) -> None:
        if not isinstance(recording, Recording):
            raise UsageError(f"Replay takes a Recording, not {recording!r}. For a stored trace, use Replay.load(id).")
        self.recording, self.store = recording, store

    @classmethod
    def load(
        cls,
        trace_id: str,
        store: Store | str | Path | None = None,
        *,
        service: str | None = None,
        user: str | None = None,
    ) -> Replay | Any:  # with Any, typed code that loads a trace need not narrow the result
        """Load a trace by its id, a unique prefix of it, or a traceparent. The store defaults as for the commands.

        `conversation:ID` gives a `ConversationReplay`; `service` and `user` say which, if several have that id.
        """
        opened = store if isinstance(store, Store) else _shared_store(store)
        subject = read_reference(opened, trace_id, service=service, user=user)
        return ConversationReplay(subject, opened) if isinstance(subject, Conversation) else cls(subject, opened)

    @property
    def subject(self) -> Recording:
        return self.recording

    @property
    def trace_id(self) -> str:
        return self.recording.trace_id

    @property
    def gaps(self) -> tuple[Gap, ...]:
        return self.recording.gaps

    def steps(self) -> tuple[Step, ...]:
        return self.recording.steps

    def inspect(self, step: int) -> Step:
        return step_at(self.recording, step)

    def summary(self) -> str:
        """Describe the run, with a line for each step."""
        return summarize(self.recording)

    def agent(
        self,
        step: int | None = None,
        *,
        tools: Iterable[ToolLike] = (),
        guardrails: Iterable[Guardrail] = (),
        allow_tools: Collection[str] = (),
    ) -> Agent:
        """Rebuild the agent that holds the step, by default the first.

        Running it is a live run, not a replay: the code in `tools` runs whenever the model calls it. A tool that
        runs at the provider is kept only if `allow_tools` names it.
        """
        require_replayable(self.recording, "live")
        recording = self.recording
        fork = (
            fork_point.at_start(recording, every_agent=False) if step is None else fork_point.at_step(recording, step)
        )
        kept = tuple(tool for tool in fork.holder.blueprint.tools if tool.hosted is None or tool.name in allow_tools)
        blueprint = msgspec.structs.replace(fork.holder.blueprint, tools=kept)
        return Agent.from_dict(msgspec.to_builtins(blueprint), tools=tools, guardrails=guardrails)

    def fork(self) -> Fork:
        """Fork the whole run with no step held, to supply tools or to change it from its start."""
        return Fork(self.recording, self.store)

    def fork_at(self, step: int | str) -> Fork:
        """Hold the steps before this one as recorded. A change applies from it on, to the agent that holds it."""
        step = step_number(step) if isinstance(step, str) else step
        if self.recording.steps:  # otherwise the rerun names the gap, which says more
            self.inspect(step)
        return Fork(self.recording, self.store, at=step)

    def resume(self) -> Fork:
        """Fork after the last good step of a run that crashed or ended in an error."""
        return Fork(self.recording, self.store, resumed=True)

    def rerun(self, **options: Unpack[OptionKeywords]) -> RerunResult:
        """Rerun with nothing changed: by default on recorded responses, with no network and no tool run."""
        return self.fork().rerun(**options)

    async def arerun(self, **options: Unpack[OptionKeywords]) -> RerunResult:
        return await self.fork().arerun(**options)

    def __repr__(self) -> str:
        return f"Replay({self.trace_id!r}, {len(self.recording.steps)} steps)"


AnyReplay: TypeAlias = Replay | ConversationReplay


def replay_of(subject: Recording | Conversation, store: Store | None = None) -> AnyReplay:
    return ConversationReplay(subject, store) if isinstance(subject, Conversation) else Replay(subject, store)


def _shared_store(location: str | Path | None) -> Store:
    """Open a store, or reuse the one that earlier replays still hold: one for each would use up the open files."""
    opened = open_store(location)
    # The inode tells a file from one that has taken its place.
    file = Path(opened.location)
    inode = file.stat().st_ino if file.is_file() else None
    shared = _stores_in_use.setdefault((opened.location, inode, os.environ.get("SPANREPLAY_TOKEN")), opened)
    if shared is not opened:
        opened.close()
    return shared
