"""A cache of stored runs, so that stepping through a long run does not read it again at every step."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, lru_cache

from msgspec.structs import replace

from spanreplay.catalog.conversations import conversations_with_id
from spanreplay.catalog.digests import DIGESTER
from spanreplay.catalog.references import read_conversation
from spanreplay.catalog.values import ConversationSummary
from spanreplay.errors import NotReplayableError
from spanreplay.otlp import Trace
from spanreplay.recording import Lineage, Recording, ToolStep
from spanreplay.recording.conversation import Conversation
from spanreplay.recording.native import read_lineage
from spanreplay.recording.read import read_trace
from spanreplay.replay.comparison import compare
from spanreplay.store import DamagedTraceError, TraceSummary, UnknownTraceError
from spanreplay.store.sql.store import SqlStore
from spanreplay.wording.comparisons import verdict_title
from spanreplay.wording.phrases import TonedText
from spanreplay.wording.totals import usage_words
from spanreplay.wording.traces import title


@dataclass(frozen=True)
class Run:
    """A stored trace and the recording read from it."""

    summary: TraceSummary
    trace: Trace
    recording: Recording

    @property
    def id(self) -> str:
        return self.summary.trace_id

    @property
    def url(self) -> str:
        return f"/runs/{self.id}"

    @property
    def title(self) -> str:
        return title(self.recording, self.summary.service)

    @cached_property
    def usage(self) -> tuple[str, str, str]:
        return usage_words(self.recording.steps)

    def step_forked_by(self, lineage: Lineage | None) -> int | None:
        """Return the step of this run at which a rerun was forked."""
        if lineage is None:
            return None
        steps, call_id, span_id = self.recording.steps, lineage.fork_call_id, lineage.fork_span_id
        anchor = next((step.index for step in steps if span_id and step.span_id == span_id), None)
        calls = (step.index for step in steps[anchor:] if isinstance(step, ToolStep) and step.call_id == call_id)
        return next(calls, anchor) if call_id else anchor


@dataclass(frozen=True)
class Chat:
    """A stored conversation. It goes by its first turn's trace id, since its own id may be that of others too."""

    summary: ConversationSummary
    conversation: Conversation
    shares_its_id: bool

    @property
    def id(self) -> str:
        return self.conversation.trace_ids[0]

    @property
    def url(self) -> str:
        return f"/conversations/{self.id}"

    @property
    def title(self) -> str:
        return self.conversation.conversation_id

    @property
    def arguments(self) -> tuple[str, ...]:
        """What names it on a command line."""
        which = ("--service", self.summary.service or "", "--user", self.summary.user_id or "")
        return (self.conversation.reference, *(which if self.shares_its_id else ()))


class RunCache:
    """Entries are keyed by the trace's summary, so a trace that has grown is read again and a deleted one is gone."""

    def __init__(self, store: SqlStore) -> None:
        self.store = store
        self._run = lru_cache(8)(self._read)
        self._conversation = lru_cache(20)(lambda found, _: read_conversation(store, found))
        self._lineage = lru_cache(1000)(lambda summary: read_lineage(store.load(summary.trace_id)))
        self._verdict = lru_cache(1000)(self._compare)

    def run(self, reference: str) -> Run:
        return self._run(_key(self.store.summary(reference)))

    def chat(self, run: Run) -> Chat | None:
        """Return the conversation that a run is a turn of."""
        conversation_id = run.recording.conversation_id
        alike = conversations_with_id(self.store, conversation_id) if conversation_id else []
        if (found := next((each for each in alike if run.id in each.trace_ids), None)) is None:
            return None
        turns = tuple(_key(self.store.summary(trace_id)) for trace_id in found.trace_ids)
        return Chat(found, self._conversation(found, turns), shares_its_id=len(alike) > 1)

    def find(self, trace_id: str) -> TraceSummary | None:
        try:
            return self.store.summary(trace_id)
        except UnknownTraceError:
            return None

    def digested(self, summary: TraceSummary) -> TraceSummary:
        try:
            return (
                summary
                if summary.digest
                else replace(summary, digest=DIGESTER.digest(self.run(summary.trace_id).trace).digest)
            )
        except (DamagedTraceError, UnknownTraceError):
            return summary

    def children(self, trace_id: str) -> list[str]:
        try:
            return self.store.children(trace_id)
        except UnknownTraceError:
            return []

    def count_reruns(self, trace_id: str) -> int:
        """Count a run's reruns, and theirs."""
        return len(self.store.descendants(trace_id))

    def lineage(self, summary: TraceSummary) -> Lineage | None:
        try:
            return self._lineage(_key(summary)) if summary.parent_trace_id else None
        except (DamagedTraceError, UnknownTraceError):
            return None

    def verdict(self, original: TraceSummary, rerun: TraceSummary) -> tuple[TonedText, int | None]:
        """Return a rerun's verdict, and the step that it was forked at."""
        try:
            return self._verdict(_key(original), _key(rerun))
        except (DamagedTraceError, UnknownTraceError, NotReplayableError):
            return TonedText("cannot be compared", "quiet"), None

    def _read(self, summary: TraceSummary) -> Run:
        trace = self.store.load(summary.trace_id)
        return Run(summary, trace, read_trace(trace))

    def _compare(self, original: TraceSummary, rerun: TraceSummary) -> tuple[TonedText, int | None]:
        before, after = self._run(original), self._run(rerun).recording
        return verdict_title(compare(before.recording, after)), before.step_forked_by(after.lineage)


def _key(summary: TraceSummary) -> TraceSummary:
    return replace(summary, digest=None)
