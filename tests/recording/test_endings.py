"""Runs that pause, resume, fail outside their steps, or lost one of their ends."""

import pytest

from spanreplay.recording.read import read_trace
from tests.support.corpus import application_trace
from tests.support.foreign import Spans, asks, call, gaps, result, says, tool_steps, user

WAITING = {"langgraph": "pay_expense", "pydantic-ai": "pay_expense", "openai-agents": "refund_order"}
PAY = call("pay", "c1", amount=5)
PAID = [user("Pay"), asks(PAY), result("paid", "c1")]
INTERRUPT = ("exception", {"exception.type": "langgraph.errors.GraphInterrupt", "exception.message": "Approve?"})


@pytest.mark.parametrize("framework", WAITING)
def test_a_pause_and_its_resumption(framework):
    paused, resumed = (read_trace(application_trace(f"{framework}-{part}")) for part in ("paused", "resumed"))
    (waiting,) = paused.waiting_calls
    assert (paused.outcome, paused.output, paused.error, paused.gaps) == ("paused", None, None, ())
    assert (waiting.name, waiting.result, waiting.error) == (WAITING[framework], None, None)

    assert (resumed.outcome, resumed.agents[0].resumed, resumed.gaps) == ("answered", True, ())
    assert [step.resumes for step in tool_steps(resumed)] == [waiting.call_id]
    assert resumed.conversation_id == paused.conversation_id


def test_a_refused_call_resumes_with_no_tool_step():
    resumed = read_trace(application_trace("openai-agents-rejected"))
    assert (resumed.agents[0].resumed, tool_steps(resumed), resumed.gaps) == (True, [], ())


@pytest.mark.parametrize(
    "mark", [{"events": [INTERRUPT], "error": "Approve?"}, {"error": "GraphInterrupt(('Sure?',))"}]
)
def test_an_interrupt_in_a_tool_is_neither_its_result_nor_its_error(mark):
    spans = Spans()
    agent = spans.agent("clerk", **mark)
    spans.chat([user("Pay")], asks(call("look", "c0"), PAY), agent)
    spans.tool("look", {}, "found", agent, call_id="c0")
    spans.tool("pay", {"amount": 5}, None, agent, call_id="c1", **mark)
    recording = spans.read()
    assert (recording.outcome, recording.error) == ("paused", None)
    assert [(s.result, s.error, s.waiting) for s in tool_steps(recording)] == [
        ("found", None, False),
        (None, None, True),
    ]


def test_a_call_approved_within_the_trace_ran_once():
    spans = Spans()
    agent = spans.agent("clerk")
    spans.chat([user("Pay")], asks(PAY), agent)
    spans.tool("pay", {"amount": 5}, None, agent, call_id="c1", events=[INTERRUPT])
    ran = spans.tool("pay", {"amount": 5}, "paid", agent, call_id="c1")
    spans.chat(PAID, says("Done"), agent)
    recording = spans.read()
    assert (recording.outcome, recording.waiting_calls) == ("answered", ())
    assert [step.span_id for step in tool_steps(recording)] == [ran.span_id.hex()]


@pytest.mark.parametrize("with_root", [True, False])
def test_the_rest_of_a_run_whose_first_half_is_lost_has_a_gap(with_root):
    spans = Spans()
    agent = spans.agent("clerk")
    first = spans.chat([user("Pay")], asks(PAY), agent)
    tool = spans.tool("pay", {"amount": 5}, "paid", agent, call_id="c1")
    spans.chat(PAID, says("Done"), agent)
    for lost in (first, tool) if with_root else (first, tool, agent):
        spans.lose(lost)
    recording = spans.read()
    assert (gaps(recording)["missing_span"], recording.agents[0].resumed) == ("nothing", False)


@pytest.mark.parametrize("in_a_node", [False, True])
def test_a_run_killed_in_a_tool_is_unfinished_and_its_agent_unknown(in_a_node):
    spans = Spans()
    agent = spans.agent("coder")
    node = spans.add("model", {"openinference.span.kind": "CHAIN"}, agent) if in_a_node else agent
    spans.chat([user("Pay")], asks(PAY), node, tools=["pay"])
    spans.lose(agent)
    recording = spans.read()
    assert (recording.outcome, recording.output, recording.agent_known) == ("unfinished", None, False)


@pytest.mark.parametrize("failing", ["root", "model"])
def test_an_error_that_no_step_has_fails_the_run(failing):
    spans = Spans()
    root = spans.add("POST /ask", error="timed out" if failing == "root" else None)
    finished = {"gen_ai.response.finish_reasons": ["stop"]}
    spans.chat([user("Hi")], says("Hello"), root, extra=finished, error="timed out" if failing == "model" else None)
    recording = spans.read()
    assert (recording.outcome, recording.error, recording.output) == ("failed", "timed out", "Hello")


def test_an_error_that_the_run_got_over_does_not():
    spans = Spans()
    agent = spans.agent("clerk")
    spans.chat([user("Hi")], None, agent, error="overloaded")
    spans.chat([user("Hi")], says("Hello"), agent)
    spans.add("SELECT", parent=agent, error="no such row")
    assert (spans.read().outcome, spans.read().error) == ("answered", None)


@pytest.mark.parametrize(
    ("attributes", "status"),
    [
        ({}, None),
        ({"error.type": "APITimeoutError"}, None),
        ({"error.type": "openai.RateLimitError"}, 429),
        ({"error.type": "503"}, 503),
        ({"error.type": "InternalServerError", "http.response.status_code": 502}, 502),
        ({"http.response.status_code": 200}, None),
    ],
)
def test_a_status_comes_from_attributes_and_never_from_words(attributes, status):
    spans = Spans()
    spans.chat([user("Hi")], None, extra=attributes, error="timed out after 450 ms")
    assert spans.read().model_steps[0].status == status
