"""The demo's story: a complaint, the step to blame, a fix, an experiment and a test."""

from __future__ import annotations

import secrets
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from opentelemetry.sdk.trace import TracerProvider

from spanreplay.cases.adding import add_cases
from spanreplay.checks import Checks
from spanreplay.checks.expectations import Expectations
from spanreplay.demo.model import ScriptedModel
from spanreplay.demo.shop import PROMPT, RECENT_ORDERS, Shop, shop_traced_to
from spanreplay.experiments import Blame, BlameReport, Experiment, Report
from spanreplay.recording.conversation import REFERENCE_PREFIX, Conversation
from spanreplay.regression import SuiteResult, run_suite
from spanreplay.replay import Replay, find_traces
from spanreplay.replay.comparison.declarations import ToolDeclarations
from spanreplay.replay.conversations.replay import ConversationReplay
from spanreplay.replay.conversations.result import ConversationResult
from spanreplay.service import Service

CONVERSATION_ID = "conv-2041"
USER_ID = "user-4711"
FIX = "Refunds are due for 30 days."
_TURNS = ("The grinder from order A-1203 came broken.", "How long do I have to send it back?", "Then please refund it.")
_GOOD = Checks(called="refund_order")


@dataclass(frozen=True)
class CountedRerun:
    """A rerun, and what the model and the shop counted while it ran."""

    result: ConversationResult
    model_calls: int
    tool_runs: int


@dataclass(frozen=True)
class Tour:
    conversation: Conversation
    answers: list[str]  # as the customer got them
    recorded: CountedRerun
    blame: BlameReport
    fixed: CountedRerun
    experiment: Report
    test_before: SuiteResult
    test_after: SuiteResult

    @property
    def byte_for_byte(self) -> bool:
        return [turn.output for turn in self.recorded.result.turns] == self.answers

    @property
    def went_as_told(self) -> bool:
        return self.byte_for_byte and self.blame.conclusive and self.test_after.ok and not self.test_before.ok


def take_tour(service: Service, model: ScriptedModel) -> Tour:
    def counted(rerun: Callable[[], ConversationResult]) -> CountedRerun:
        calls, runs = model.calls, shop.tool_runs
        return CountedRerun(rerun(), model.calls - calls, shop.tool_runs - runs)

    store = service.store
    # A store that is kept may hold an earlier tour.
    suffix = f"-{secrets.token_hex(3)}" if find_traces(store=store, conversation=CONVERSATION_ID) else ""
    conversation_id = CONVERSATION_ID + suffix
    with shop_traced_to(service) as shop:
        others = [shop.support().run(f"Please refund order {order}.").trace_id or "" for order in RECENT_ORDERS]
        answers = list(map(shop.chat(conversation_id, USER_ID), _TURNS))

    replay = Replay.load(REFERENCE_PREFIX + conversation_id, store)
    assert isinstance(replay, ConversationReplay)
    recorded = counted(replay.rerun)
    blame = Blame(replay, name=f"refused-refund{suffix}", checks=_GOOD, say=_quietly).run(yes=True)
    fix = replay.fork().append_to_prompt(FIX)
    fixed = counted(lambda: fix.rerun(on_miss="simulate", say=_quietly))
    runs = [*others, *replay.conversation.trace_ids]
    experiment = Experiment(
        f"thirty-days{suffix}", runs, change=lambda run: run.fork().append_to_prompt(FIX), store=store, say=_quietly
    ).run(yes=True)
    with TemporaryDirectory() as cases:
        add_cases(
            store,
            Path(cases),
            [fixed.result.reference],
            expect=Expectations(),
            declared=ToolDeclarations(),
            say=_quietly,
        )
        before, after = _test(cases, PROMPT), _test(cases, f"{PROMPT}\n\n{FIX}")
    return Tour(replay.conversation, answers, recorded, blame, fixed, experiment, before, after)


def _test(cases: str, prompt: str) -> SuiteResult:
    untraced = Shop(TracerProvider())
    return run_suite(cases, function=untraced.chat(CONVERSATION_ID, USER_ID, prompt))


def _quietly(_: str) -> None:
    """The demo tells its own story, in place of what each step would say."""
