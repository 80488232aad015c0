"""No tool runs by surprise, and what did not run is never taken as tested."""

import json

import pytest
from openai import OpenAI

from spanreplay.guard import ReplayStopped, replayable
from spanreplay.replay.drivers.gateway import rerun_callable
from tests.support.own_code import PROGRAMS, load, why
from tests.support.recordings import MODEL, PROMPT, agent, asks, call, says
from tests.support.shop import from_corpus
from tests.support.staged import by_program, reply, staged

PYDANTIC, OPENAI, ANTHROPIC = PROGRAMS


def ask(text, system=PROMPT):
    turns = [{"role": "system", "content": system}, {"role": "user", "content": text}]
    return OpenAI().chat.completions.create(model=MODEL, messages=turns).choices[0].message


@pytest.mark.parametrize("source", PROGRAMS)
def test_a_call_of_an_unguarded_tool_is_never_handed_out(own, source):
    own.unguard("refund_order")
    result = own.rerun(f"{source}/refund")
    assert (result.verdict, own.ran) == ("failed", [])
    assert "calls refund_order, which has no guard" in result.error
    assert (result.steps[0].outcome, result.output) == ("unfinished", None)


def test_an_unguarded_tool_runs_once_it_is_allowed(own):
    own.unguard("refund_order")
    result = own.rerun(f"{OPENAI}/refund", allow_tools=["refund_order"])
    assert (result.verdict, own.ran, result.tested.tools_run) == ("identical", ["refund_order"], 1)


def test_a_sub_agents_wrapper_must_be_allowed(own):
    result = own.rerun(f"{OPENAI}/subagent", allow_tools=[])
    assert result.verdict == "failed"
    assert "--allow-tool ask_billing" in result.error


def test_the_tools_of_an_allowed_sub_agent_need_guards_in_turn(own):
    own.unguard("lookup_order")
    result = own.rerun(f"{OPENAI}/subagent")
    assert (result.verdict, own.ran) == ("failed", [])


def test_one_unguarded_call_holds_back_the_whole_reply(own, live):
    own.unguard("refund_order")
    live.answers = [reply(lookup_order={"order_id": "A-1042"}, refund_order={"order_id": "A-1042", "amount": 1})]
    result = own.rerun(f"{OPENAI}/refund", lambda replay: replay.fork_at(1), live_tools=True)
    assert (result.verdict, own.ran) == ("failed", [])


@pytest.mark.parametrize("source", PROGRAMS)
def test_a_result_without_a_report_fails_the_run(own, source):
    guarded = own.support.refund_order
    own.put("refund_order", guarded.__wrapped__)
    result = own.rerun(f"{source}/refund")
    assert result.verdict == "failed"
    assert "without a report from its guard" in result.error


def test_steps_beneath_a_served_tool_are_used_and_untested(own):
    own.support.replayable = replayable
    result = own.rerun(
        f"{PYDANTIC}/subagent",
        edit=("        async def ask_billing", "        @support.replayable\n        async def ask_billing"),
        allow_tools=[],
    )
    assert (result.verdict, result.tested.untested_steps) == ("identical", (3, 4, 5, 6))
    assert any("steps 3 to 6" in notice for notice in result.notices)


def test_tool_code_that_gives_another_result_diverges(own):
    own.support._note = lambda name, arguments, result: result.replace("fog", "sun")
    result = own.rerun(f"{OPENAI}/parallel", live_tools=True)
    assert (result.verdict, result.diverged_at, result.tested.tools_run) == ("diverged", 2, 3)


def test_of_two_guards_with_one_name_the_careful_one_counts(own):
    harmless = replayable(replay_class="read_only", name="refund_order")(lambda: None)
    result = own.rerun(f"{OPENAI}/refund", live_tools=True)
    assert (result.verdict, own.ran, harmless()) == ("identical", ["lookup_order"], None)


def test_a_class_in_the_trace_never_lowers_the_one_in_the_code(own):
    own.guard("lookup_order")
    fork = from_corpus("fastaiagent/guardrail").fork()
    assert fork.recording.steps[2].replay_class == "read_only"
    program, ignore = load(PROGRAMS[OPENAI]), ["request:tools"]
    result = rerun_callable(fork, lambda _: program.run("refund"), live_tools=True, ignore=ignore)
    assert (result.tested.tools_served, own.ran) == (2, []), why(result)


def test_an_error_of_no_named_class_says_how_to_name_it(own):
    own.guard("lookup_order")
    result = own.rerun(f"{OPENAI}/tool_error")
    assert result.verdict == "failed"
    assert any("raises=" in notice for notice in result.notices)


def test_a_call_that_the_code_adds_is_stopped_even_inside_a_catch_all(own):
    def program(text):
        try:
            own.support.refund_order("A-1", 5)
        except Exception:
            own.unguarded["refund_order"]("A-1", 5)

    result = rerun_callable(staged(agent(says("Hello."))).fork(), program)
    assert (result.verdict, type(result.raised), own.ran) == ("diverged", ReplayStopped, [])
    assert "called refund_order unasked" in why(result)


class TestToolsThatTheProgramRunsByItself:
    replay = staged(agent(says("Action: send"), by_program(call("send", to="ann", result="sent"))))

    def rerun(self, wrap, change=lambda fork: fork, **options):
        self.sent = []

        @wrap
        def send(to: str) -> str:
            self.sent.append(to)
            return "sent"

        return rerun_callable(change(self.replay.fork()), lambda text: ask(text) and send("ann"), **options)

    def test_a_guarded_one_is_served(self):
        result = self.rerun(replayable)
        assert (result.verdict, result.returned, self.sent) == ("identical", "sent", [])

    def test_the_code_is_stopped_before_an_unguarded_one(self):
        result = self.rerun(lambda function: function)
        assert (result.verdict, self.sent) == ("failed", [])
        assert "ran send, which has no guard" in result.error

    def test_an_allowed_one_runs_and_is_untested(self):
        result = self.rerun(lambda function: function, allow_tools=["send"])
        assert (result.verdict, self.sent, result.tested.untested_steps) == ("identical", ["ann"], (2,))

    def test_it_can_be_stubbed(self):
        result = self.rerun(replayable, lambda fork: fork.with_tool_stub("send", "bounced"), mode="recorded")
        assert (result.verdict, result.returned, self.sent) == ("diverged", "bounced", [])

    def test_its_result_can_be_edited(self):
        result = self.rerun(replayable, lambda fork: fork.modify_step_text(2, "bounced"), mode="recorded")
        assert (result.verdict, result.returned, self.sent) == ("diverged", "bounced", [])

    def test_code_that_no_longer_runs_it_diverges(self):
        guarded = replayable(name="send")(lambda to: "sent")
        result = rerun_callable(self.replay.fork(), lambda text: ask(text) or guarded)
        assert (result.verdict, result.diverged_at) == ("diverged", 2)


def test_a_call_that_the_function_no_longer_takes_is_not_served():
    replay = staged(agent(asks(call("find", order_id="A-1")), says("Found.")))

    @replayable
    def find(number: str) -> str:
        return "ok"

    result = rerun_callable(replay.fork(), lambda text: find(**json.loads(ask(text).tool_calls[0].function.arguments)))
    assert (result.verdict, type(result.raised)) == ("failed", TypeError)


@pytest.mark.parametrize(
    ("was", "now", "part"),
    [
        ("Today is 2026-03-01T09:30:00Z.", "Today is 2026-12-25T18:00:07Z.", "dates"),
        ("It is Monday, March 2, 2026 at 9:30 AM.", "It is Friday, December 25, 2026 at 10:05 PM.", "dates"),
        ("Session 0b9f6c1e-52f1-4d0c-9a55-0a1b2c3d4e5f.", "Session 7c0e2f4a-1111-4222-8333-0a1b2c3d4e5f.", "uuids"),
    ],
)
def test_what_is_volatile_in_a_request_can_be_left_out_and_no_more(was, now, part):
    fork = staged(agent(says("Hello."), input=was)).fork()
    strict = rerun_callable(fork, lambda _: ask(now))
    assert strict.verdict == "diverged"
    assert any("request:dates" in notice for notice in strict.notices) == (part == "dates")
    assert rerun_callable(fork, lambda _: ask(now), ignore=[f"request:{part}"]).verdict == "identical"
    assert rerun_callable(fork, lambda _: ask(f"{now} Hurry."), ignore=[f"request:{part}"]).verdict == "diverged"


def test_a_program_keeps_the_real_values_that_were_masked_in_its_prompt(monkeypatch):
    recorded = "Write to masked-0123456789abcdef@example.com, or call +999012345678901."
    monkeypatch.setattr("tests.support.recordings.PROMPT", recorded)
    fork = staged(agent(says("Hello."))).fork()

    def replayed(prompt):
        return rerun_callable(fork, lambda text: ask(text, system=prompt))

    unchanged = replayed("Write to help@acme.test, or call +49 30 1234567.")

    assert (unchanged.verdict, "masked values" in " ".join(unchanged.notices)) == ("identical", True)
    assert replayed("Write to help@acme.test or else, or call +49 30 1234567.").verdict == "diverged"
