"""Once the user's code has ended: how each agent ended, what was left unused, and what was really tested."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec.structs import replace

from spanreplay.recording import AgentStep, GuardrailStep, ModelStep, Recording, Step, ToolStep
from spanreplay.recording.native import new_trace_id, with_new_span_ids
from spanreplay.recording.transitions import with_transitions
from spanreplay.recording.tree import Node, numbered
from spanreplay.replay.drivers.gateway.agents import Conversation
from spanreplay.replay.drivers.gateway.invocations import Use
from spanreplay.replay.drivers.gateway.programs import ProgramExit
from spanreplay.replay.drivers.gateway.result import Tested
from spanreplay.replay.drivers.gateway.session import Session
from spanreplay.replay.engine.tool_rules import Serve

_QUOTED_ERROR = 200


class Ending:
    def __init__(self, session: Session, ended: ProgramExit) -> None:
        self._session, self._ended, self._plan = session, ended, session.plan
        self._played, self._findings = session.played, session.findings
        self._untested = self._beneath_served_tools()
        self._crash_is_recorded = False

    def conclude(self) -> tuple[Recording, Tested]:
        halted = bool(self._findings.stopped or self._findings.failure)
        never_called = [use for use in self._session.tools.uses if not self._close(use)]
        if not halted:
            self._copy_unseen_tools()
        for conversation in reversed(self._session.conversations.all):  # a group ends as what is beneath it did
            if node := conversation.node or self._played.counterparts.get(conversation.script.agent.index):
                self._end_agent(conversation, node, halted=halted)
        if not halted:
            self._judge(never_called)
        self._add_notes()
        recording = self._recording()
        return recording, self._tested(recording)

    def _beneath_served_tools(self) -> set[int]:
        served = {u.recorded.index for u in self._session.tools.uses if u.recorded and u.reported and not u.ran}
        beneath: set[int] = set()
        for step in self._plan.recording.steps:
            if step.parent in served or step.parent in beneath:
                beneath.add(step.index)
        return beneath

    def _close(self, use: Use) -> bool:
        """Complete the step of a call whose result no model was shown. False if the code never made the call."""
        if use.node is None or use.seen is not None or use.reported:
            return True
        recorded = use.recorded
        if use.kind == "guarded":
            if recorded and recorded.result is None and recorded.error is None:
                return True  # nor did the original
            self._played.remove(use.node)
            return False
        if recorded and not recorded.result_seen and isinstance(use.answer, Serve):
            use.node.step = replace(use.step, result=recorded.result, error=recorded.error, result_seen=False)
            self._untested |= {recorded.index} if use.kind == "allowed" else set()
        return True

    def _copy_unseen_tools(self) -> None:
        """A tool that the program ran unasked and unguarded passes the gateway by."""
        for step in self._plan.recording.steps:
            unseen = isinstance(step, ToolStep) and not step.call_id and step.name not in self._session.tools.guarded
            if unseen and step.parent in self._played.counterparts:
                self._played.enclosing(step.index)
                self._untested.add(step.index)

    def _end_agent(self, conversation: Conversation, node: Node, *, halted: bool) -> None:
        script, last, recorded = conversation.script, conversation.last, conversation.script.agent
        inner = [child.step for child in node.children if isinstance(child.step, AgentStep)]
        ending: dict[str, object] = {"outcome": "unfinished"}
        if last is None and script.turns:
            pass
        elif last is None:
            was = [child.step for child in script.after if isinstance(child.step, AgentStep)]
            same = [_ending_of(step) for step in inner[-1:]] == [_ending_of(step) for step in was[-1:]]
            ending = _ending_of(recorded if same or not inner else inner[-1])
        elif last.source == "miss" or (halted and any(use.seen is None for use in conversation.uses)):
            pass
        elif not conversation.altered and conversation.turn is None and self._ends_as_recorded(conversation, node):
            ending = _ending_of(recorded)
        else:
            ending = _own_ending(conversation, last)
        node.step = replace(node.step, **ending)

    def _ends_as_recorded(self, conversation: Conversation, node: Node) -> bool:
        """After the last recorded reply. A failure of the code's own counts only if the code shows it again."""
        agent, last = conversation.script.agent, conversation.last
        assert last is not None
        results = [(use.step, use.recorded) for use in conversation.uses if use.node]
        if any(recorded is None or step.result != recorded.result for step, recorded in results):
            return False
        if agent.outcome != "failed":
            return True
        explained = last.error is not None or any(step.error is not None for step, _ in results)
        words = (agent.error or "").strip().partition("\n")[0][:_QUOTED_ERROR]
        if not explained and not (words and words in self._ended.output):
            return False
        self._crash_is_recorded |= self._plan.recording.error is not None
        for verdict in conversation.script.verdicts[-1:] if conversation.script.blocked else ():
            self._played.add(replace(verdict, source="recorded"), node, verdict)
        return True

    def _judge(self, never_called: list[Use]) -> None:
        findings, ended = self._findings, self._ended
        if ended.failure or (ended.crash and not self._crash_is_recorded):
            findings.failure = ended.failure or ended.crash
        elif not any(conversation.asked for conversation in self._session.conversations):
            findings.failure = (
                "Your code called no model through the gateway. "
                "Its client must take the address from OPENAI_BASE_URL or ANTHROPIC_BASE_URL."
            )
        elif unknown := sorted(self._plan.changes.overrides.keys() - self._session.tools.guarded.keys()):
            findings.failure = f"Your code has no guarded tool {unknown[0]}, so its stub replaced nothing."
        elif never_called:
            findings.stopped = f"Your code ended without calling {never_called[0].call.name}, as the model had asked."
        elif not self._went_live and (unused := next(self._unused(), None)):
            findings.stopped = f"Your code ended without making the recorded call of step {unused.index}."
            if isinstance(unused, ModelStep) and self._plan.recording.agent_of(unused).parent is not None:
                self._played.enclosing(unused.parent)  # so that the comparison finds where

    @property
    def _went_live(self) -> bool:
        return any(c.altered or (c.node and c.node.step.source == "live") for c in self._session.conversations)

    def _unused(self) -> Iterator[Step]:
        for step in self._plan.recording.steps:
            counted = step.index in self._played.counterparts or step.index in self._untested
            if not counted and isinstance(step, ModelStep | ToolStep):
                yield step

    def _add_notes(self) -> None:
        session, note = self._session, self._findings.note
        if session.unrecorded:
            note(f"Not compared, since the trace does not say what the original sent: {', '.join(session.unrecorded)}.")
        if session.ignored:
            note(f"Left out of the comparison of requests, as asked: {', '.join(session.ignored)}.")
        if self._untested:
            note(f"Untested, since they were beneath a served tool or out of sight: steps {_listed(self._untested)}.")
        if self._crash_is_recorded and self._ended.crash:
            note(f"{self._ended.crash} The recorded run ended in an error there too.")
        if self._findings.failure or self._findings.stopped:
            for name in (use.call.name for use in session.tools.uses if use.raised_unnamed and use.seen is None):
                note(
                    f"The guard of {name} raised RecordedToolError, and your code did not go on. "
                    "Name the class that it expects: @replayable(raises=...)."
                )
            return
        called = {use.call.name for use in session.tools.uses}
        if uncalled := sorted(self._plan.changes.overrides.keys() - called):
            note(f"The stub of {', '.join(uncalled)} was never used.")
        if self._plan.live and not any(c.node and c.node.step.source == "live" for c in session.conversations):
            note("Every request was answered from the recording, so no model was called.")

    def _recording(self) -> Recording:
        original, findings = self._plan.recording, self._findings
        steps = with_transitions(with_new_span_ids(numbered(self._played.roots)))
        return Recording(
            trace_id=new_trace_id(),
            service=original.service,
            steps=steps,
            gaps=tuple(gap if (gap.step or 0) < len(steps) else replace(gap, step=None) for gap in original.gaps),
            lineage=replace(self._plan.lineage, stopped=findings.stopped, failure=findings.failure),
        )

    def _tested(self, recording: Recording) -> Tested:
        sources, uses = [step.source for step in recording.model_steps], self._session.tools.uses
        guardrails = {step.index for step in self._plan.recording.steps if isinstance(step, GuardrailStep)}
        return Tested(
            requests_matched=sources.count("recorded"),
            live_calls=sources.count("live"),
            tools_served=sum(use.reported and not use.ran and use.step.source != "miss" for use in uses),
            tools_run=sum(use.ran for use in uses),
            untested_steps=tuple(sorted(self._untested | guardrails)),
        )


def _ending_of(agent: AgentStep) -> dict[str, object]:
    return {"outcome": agent.outcome, "output": agent.output, "error": agent.error}


def _own_ending(conversation: Conversation, last: ModelStep) -> dict[str, object]:
    if last.response is None:
        return {"outcome": "failed", "error": last.error}
    if conversation.handoff:
        return {"outcome": "handed_off"}
    answers = [use.call.arguments for use in conversation.uses if use.kind == "output"]
    if answers or not last.response.message.tool_calls:
        return {"outcome": "answered", "output": answers[0] if answers else last.response.message.text}
    return {"outcome": "unfinished"}


def _listed(indexes: set[int]) -> str:
    starts, ends = (sorted(index for index in indexes if index + beside not in indexes) for beside in (-1, 1))
    return ", ".join(str(a) if a == b else f"{a} to {b}" for a, b in zip(starts, ends, strict=True))
