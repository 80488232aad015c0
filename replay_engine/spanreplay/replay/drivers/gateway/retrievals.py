"""Serves a recorded retriever span to a guarded function that the program calls by itself."""

from __future__ import annotations

import time
from collections.abc import Iterator

from msgspec.structs import replace

from spanreplay.recording.attachments import Retrieval
from spanreplay.replay.drivers.gateway.protocol import GuardCall, GuardInstruction, ServedDocument
from spanreplay.replay.engine.findings import Findings
from spanreplay.replay.plan import Plan

NO_STEP = -1  # the call number of a served retrieval, which has no step in the rerun, as it has none in the original


class RecordedRetrievals:
    """Each recorded retrieval answers once, in order."""

    def __init__(self, plan: Plan, findings: Findings) -> None:
        self._plan = plan
        self._recording = recording = plan.recording
        self._findings = findings
        self._unused = [found for found in recording.retrievals if found.kind != "embedding" and _has_outcome(found)]

    def serve(self, call: GuardCall, *, may_run: bool) -> GuardInstruction | None:
        """Return the recorded documents for the call, or None to leave it to the tool rules."""
        with_query = [found for found in self._unused if found.query is None or found.query in _texts(call.arguments)]
        matches = [found for found in with_query if found.name == call.name]
        # A function that has side effects may be given the same text for quite another purpose.
        if not matches and call.replay_class == "read_only":
            matches = [found for found in with_query if found.query and self._is_outside_tools(found)]
        if not matches or call.name in self._plan.changes.stubs:
            return None
        retrieval = matches[0]
        if self._plan.options.live_tools and may_run and not self._is_before_the_fork(retrieval):
            return None
        self._unused.remove(retrieval)
        self._findings.tools_served += 1
        now = time.time_ns()
        self._findings.retrievals.append(replace(retrieval, step=0, span_id=None, start_ns=now, end_ns=now))
        self._findings.note("retrieval_served", function=call.name, retriever=retrieval.name)
        if retrieval.error is not None:
            return GuardInstruction("raise", NO_STEP, retrieval.error)
        documents = tuple(
            ServedDocument(document.content or "", document.id, document.metadata or {}, document.score)
            for document in retrieval.documents
        )
        return GuardInstruction("return", NO_STEP, self._as_prompted(retrieval), documents=documents)

    def _is_before_the_fork(self, retrieval: Retrieval) -> bool:
        held = self._recording.steps[: self._plan.fork.at]
        return any(step.kind != "agent" and step.start_ns > retrieval.start_ns for step in held)

    def _is_outside_tools(self, retrieval: Retrieval) -> bool:
        return self._recording.steps[retrieval.step].kind == "agent"

    def _as_prompted(self, retrieval: Retrieval) -> str:
        """Return the stretch of the next recorded prompt that quotes the documents, for a function that gives text."""
        contents = [document.content for document in retrieval.documents if document.content]
        for step in self._recording.model_steps:
            if step.start_ns < retrieval.start_ns:
                continue
            for prompt in (*(message.text for message in reversed(step.request.messages)), step.request.system or ""):
                if quoted := [(prompt.index(text), len(text)) for text in contents if text in prompt]:
                    return prompt[min(quoted)[0] : max(start + length for start, length in quoted)]
        return "\n\n".join(contents)


def _has_outcome(retrieval: Retrieval) -> bool:
    """Whether the trace holds the retrieval's outcome.

    A span that was traced without content must not pass for a search that found nothing.
    """
    if retrieval.documents:
        return all(document.content is not None for document in retrieval.documents)
    return retrieval.error is not None or retrieval.output is not None


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
