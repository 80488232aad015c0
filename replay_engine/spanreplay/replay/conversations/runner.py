"""Running a conversation's plan: each turn is a rerun of its own, and starts from what the earlier ones said."""

from __future__ import annotations

import dataclasses
import secrets
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from spanreplay.agent.blocking import run_blocking
from spanreplay.recording import Recording, Step
from spanreplay.recording.conversation import Conversation, TurnStep, is_resumption
from spanreplay.recording.notices import Notice
from spanreplay.replay.comparison.conversation import ConversationComparison
from spanreplay.replay.conversations.history import RerunHistory
from spanreplay.replay.conversations.plan import ConversationPlan
from spanreplay.replay.conversations.result import ConversationResult
from spanreplay.replay.engine.coverage import Coverage, measure_turns
from spanreplay.replay.engine.runner import Rerun, Runner, TurnContext
from spanreplay.replay.engine.scheduler import Scheduler
from spanreplay.replay.engine.tool_history import ToolHistory
from spanreplay.replay.plan import Plan
from spanreplay.replay.result import RerunResult
from spanreplay.store import Store


class ConversationRunner:
    """Runs one conversation's plan, any number of times. Making one raises whatever can be known to fail."""

    def __init__(self, plan: ConversationPlan, scheduler: Scheduler, store: Store | None) -> None:
        self.plan = plan
        self.driver = scheduler.driver
        self.budget = scheduler.budget
        if plan.options.checks:
            plan.options.checks.prepare(plan.conversation.turns, scheduler.budget, plan.options, store)
        self.turns = [scheduler.runner(_without_checks(turn), store) for turn in plan.turns]

    @property
    def plans(self) -> tuple[Plan, ...]:
        return self.plan.turns

    def new_rerun(self) -> ConversationRerun:
        return ConversationRerun(self.plan, self.turns)

    async def run(self, rerun: ConversationRerun | None = None) -> ConversationResult:
        """Run once. A caller that wants to watch the steps passes a `new_rerun()`."""
        rerun = rerun or self.new_rerun()
        while rerun.under_way:
            rerun.advance(await self.driver.run(rerun.under_way))
        return await self.checked(rerun.conclude())

    def run_in_this_thread(self, drive: Callable[[Rerun], RerunResult]) -> ConversationResult:
        rerun = self.new_rerun()
        while rerun.under_way:
            rerun.advance(drive(rerun.under_way))
        return run_blocking(self.checked(rerun.conclude()))

    async def checked(self, result: ConversationResult) -> ConversationResult:
        options = self.plan.options
        if options.checks is None:
            return result
        checks = await options.checks.evaluate(
            result.conversation.turns,
            self.plan.conversation.turns,
            budget=self.budget,
            options=options,
            ignore=result.comparison.ignore,
        )
        return dataclasses.replace(result, checks=checks)


def _without_checks(turn: Plan) -> Plan:
    return dataclasses.replace(turn, options=dataclasses.replace(turn.options, checks=None))


class ConversationRerun:
    """The state of one rerun of a conversation. `under_way` is that of a turn, or None once it has ended."""

    def __init__(self, plan: ConversationPlan, runners: list[Runner]) -> None:
        self._plan = plan
        self._runners = runners
        self._conversation_id = f"rerun-{secrets.token_hex(8)}"
        self._tools = ToolHistory(plan.turns)
        self._history = RerunHistory()
        self._reruns: dict[int, Rerun] = {}  # these two by the number of the original's turn
        self._results: dict[int, RerunResult] = {}
        self._stopped: str | None = None
        self.under_way: Rerun | None = self._start(1)

    def advance(self, result: RerunResult) -> Rerun | None:
        """Take the result of the turn that was under way, and start the next unless the rerun ends here."""
        number = next(n for n, rerun in self._reruns.items() if rerun.builder.trace_id == result.trace_id)
        is_new = number not in self._results  # a driver that goes on by itself has reported it already
        self._results[number] = result
        if is_new:
            self._history.add(result.comparison.original, result.recording)
            self.under_way = None if result.comparison.reason else self._after(number, result.recording)
        return self.under_way

    def _after(self, number: int, rerun: Recording) -> Rerun | None:
        turns = self._plan.conversation.turns
        while number < len(turns):
            before, following = turns[number - 1], turns[number]
            number += 1
            if is_resumption(following) and before.waiting_calls and not rerun.waiting_calls:
                self._history.add(following, None)  # the rerun did not pause, so there is nothing to resume
                continue
            self._stopped = self._why_undecided(before, rerun)
            return None if self._stopped else self._start(number)
        return None

    def _why_undecided(self, original: Recording, rerun: Recording) -> str | None:
        """Say why a recorded approval does not apply. It holds only for the calls that the person was asked about."""
        call_key = self._plan.turns[0].call_key
        asked_about = Counter(call_key(step.call) for step in original.waiting_calls)
        waiting = Counter(call_key(step.call) for step in rerun.waiting_calls)
        if waiting == asked_about or not waiting:
            return None
        name = next(iter(waiting - asked_about or waiting))[0]
        return f"The rerun waits for approval of {name}, and the recording holds no decision on this very request."

    def _start(self, number: int) -> Rerun:
        resumes = is_resumption(self._plan.conversation.turns[number - 1])
        context = TurnContext(
            original=self._plan.conversation,
            number=number,
            conversation_id=self._conversation_id,
            inputs=tuple(map(_input_of, self._plan.turns)),
            tools=self._tools,
            own_history=partial(self._history.rewrite, resumed=resumes),
            advance=self.advance,
            ineffective=partial(self._ineffective, number),
        )
        rerun = self._reruns[number] = self._runners[number - 1].new_rerun(context)
        is_recorded_message = not resumes and rerun.plan.changes.input is None
        if is_recorded_message and any(result.comparison.answer_changed for result in self._results.values()):
            rerun.findings.note("input_answers_old_reply")
        return rerun

    def conclude(self) -> ConversationResult:
        plan, results = self._plan, self._results
        coverage = self._coverage(self._steps)
        last = results[max(results)].comparison
        comparison = ConversationComparison(
            original=plan.conversation,
            rerun=Conversation(
                conversation_id=self._conversation_id, turns=tuple(result.recording for result in results.values())
            ),
            turns={number: result.comparison for number, result in results.items()},
            declarations=last.declarations,
            by=last.by,
            stopped=self._stopped,
        )
        if coverage.ineffective and comparison.verdict == "identical":
            comparison = dataclasses.replace(comparison, failure=" ".join(map(str, coverage.ineffective)))
        turns = tuple(results.values())
        return ConversationResult(plan.mode, plan.changes, comparison, turns, coverage, store=turns[-1].store)

    @property
    def _steps(self) -> dict[int, Sequence[Step]]:
        return {number: result.steps for number, result in self._results.items()}

    def _ineffective(self, number: int, steps: Sequence[Step]) -> tuple[Notice, ...]:
        """Return the notices of changes that took effect in no turn.

        The last turn is stored as failed if no change took effect, or a later `diff` would find all identical.
        """
        if number < len(self._plan.turns) or any(result.verdict != "identical" for result in self._results.values()):
            return ()
        return self._coverage(self._steps | {number: steps}).ineffective

    def _coverage(self, steps: Mapping[int, Sequence[Step]]) -> Coverage:
        reruns = [(self._reruns[n].plan, self._reruns[n].findings, own) for n, own in steps.items()]
        held = sum(number < self._plan.first_rerun for number in steps)
        coverage = measure_turns(reruns, held + 1)
        if any(findings.failure for _, findings, _ in reruns):
            return coverage
        unused = []
        for number, turn in enumerate(self._plan.turns, 1):
            used = self._tools.edits_used_in(turn.recording)
            if number in self._reruns:
                used |= self._reruns[number].findings.edits_used
            unused += [TurnStep(number, index) for index in sorted(turn.changes.edited_steps - used)]
        notices = (Notice.of("edit_unused", step=str(step)) for step in unused)
        return dataclasses.replace(coverage, ineffective=(*coverage.ineffective, *notices))


def _input_of(turn: Plan) -> str | None:
    if is_resumption(turn.recording):
        return None
    return turn.recording.input if turn.changes.input is None else turn.changes.input
