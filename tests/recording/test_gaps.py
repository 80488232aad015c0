"""What was lost before storage is named, with the setting that would have kept it."""

import json
import re
from pathlib import Path

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from spanreplay.exporter.encoding import encode_spans
from spanreplay.otlp import Trace
from spanreplay.recording.assembly.gap_kinds import KINDS
from spanreplay.recording.read import read_trace
from tests.support.corpus import corpus_trace
from tests.support.foreign import TRACE_ID, Spans, asks, call, flattened, gaps, result, says, user

ASK, LIMA = user("Weather?"), call("weather", "c1", city="Lima", days=2)


def gap_of(recording, code):
    return next(gap for gap in recording.gaps if gap.code == code)


def test_seventy_messages_at_the_sdks_default_limits_leave_the_run_incomplete():
    provider, exported = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exported))
    turns = [{"role": ("assistant", "user")[n % 2], "content": f"turn {n}"} for n in range(70)]
    with provider.get_tracer("test").start_as_current_span("chat") as span:
        span.set_attributes(flattened("gen_ai.prompt", turns))
        span.set_attributes(flattened("gen_ai.completion", [{"role": "assistant", "content": "Done."}]))
        span.set_attribute("gen_ai.response.model", "gpt-4o-2024-08-06")
    recording = read_trace(Trace(TRACE_ID, encode_spans(exported.get_finished_spans()).request))
    # Some versions of the SDK drop the oldest attributes and others the newest, which are the response.
    assert gaps(recording).items() >= {"input_messages": "live", "dropped_attributes": "nothing"}.items()
    assert recording.output == "Done." or gaps(recording)["response"] == "all"
    assert "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT" in gap_of(recording, "input_messages").fix
    assert "messages" in recording.steps[1].lacks


def test_a_reply_that_ends_where_the_limit_struck_may_have_lost_calls():
    spans = Spans()
    reply = {"role": "assistant", "tool_calls": [{"id": "c1", "name": "weather", "arguments": "{}"}]}
    fields = flattened("gen_ai.prompt", [{"role": "user", "content": "Hi"}]) | flattened("gen_ai.completion", [reply])
    spans.add("chat", fields, dropped=3)
    assert "COUNT_LIMIT" in gap_of(spans.read(), "response").fix


def test_the_root_alone_recovers_a_run_whose_model_spans_overflowed():
    trace = corpus_trace("langgraph-openinference/long")
    for group in trace.span_data.resource_spans:
        for span in (span for scoped in group.scope_spans for span in scoped.spans if span.name == "model"):
            span.ClearField("attributes")
    recording, whole = read_trace(trace), read_trace(corpus_trace("langgraph-openinference/long"))
    assert recording.blocking_gaps("live") == ()
    assert [step.response.message for step in recording.model_steps] == [s.response.message for s in whole.model_steps]


def test_missing_definitions_are_inferred_from_the_calls():
    spans = Spans()
    spans.chat([ASK], asks(LIMA, call("weather", "c2", city="Oslo")))
    recording = spans.read()
    assert recording.steps[0].blueprint.tools[0].parameters == {
        "type": "object",
        "properties": {"city": {"type": "string"}, "days": {"type": "number"}},
        "required": ["city"],
    }
    assert (gap_of(recording, "tool_definitions").blocks, recording.steps[1].lacks) == ("nothing", ("tools",))


def test_definitions_that_are_only_names_are_a_gap():
    spans = Spans()
    spans.chat([ASK], asks(LIMA), extra={"gen_ai.tool.definitions": json.dumps(["weather", "time"])})
    assert [tool.name for tool in spans.read().steps[0].blueprint.tools] == ["weather", "time"]
    assert "tool_definitions" in gaps(spans.read())


@pytest.mark.parametrize(
    ("key", "value", "code", "blocks", "words"),
    [
        ("gen_ai.output.messages", json.dumps([says("Mild.")])[:30], "response", "all", "LENGTH_LIMIT"),
        ("gen_ai.input.messages", json.dumps([ASK])[:30], "input_messages", "live", "LENGTH_LIMIT"),
        ("gen_ai.output.messages", "[REDACTED]", "response", "all", "redaction"),
        ("gen_ai.output.messages", json.dumps([says("[Scrubbed due to 'auth']")]), "response", "all", "redaction"),
        ("gen_ai.system_instructions", "[REDACTED]", "system_prompt", "live", "redaction"),
        ("gen_ai.output.messages", json.dumps([{"parts": 7}]), "response", "all", "Upgrade spanreplay"),
        ("gen_ai.output.messages", json.dumps([says("")]), "response", "all", "CAPTURE_MESSAGE_CONTENT"),
    ],
)
def test_damaged_content_is_a_gap_with_its_cause(key, value, code, blocks, words):
    spans = Spans()
    spans.chat([ASK], says("Mild."), extra={key: value})
    assert gaps(spans.read()) == {code: blocks}
    assert words in spans.read().gaps[0].fix


def test_content_held_elsewhere_is_named():
    spans = Spans()
    spans.chat(None, None, extra={f"gen_ai.{side}.messages_ref": "s3://bucket/1" for side in ("input", "output")})
    assert "outside the trace" in gap_of(spans.read(), "response").message
    assert "COMPLETION_HOOK" in gap_of(spans.read(), "input_messages").fix


def test_plain_text_cut_at_the_length_limit_is_noticed():
    spans = Spans()
    answer = "It will be mild all week. " * 20
    fields = {"openinference.span.kind": "LLM", "llm.model_name": "gpt-4o-2024-08-06"}
    fields |= flattened("llm.input_messages", [{"message": {"role": "user", "content": "Weather?"}}])
    fields |= flattened("llm.output_messages", [{"message": {"role": "assistant", "content": answer[:256]}}])
    spans.add("llm", fields | {"output.value": json.dumps({"choices": [{"message": {"content": answer}}]})[:256]})
    assert gaps(spans.read()) == {"response": "all"}


def test_a_redacted_result_is_never_served():
    spans = Spans()
    spans.chat([ASK], asks(LIMA), tools=["weather"])
    spans.tool("weather", {}, "__REDACTED__", call_id="c1")
    spans.chat([ASK, asks(LIMA), result("__REDACTED__", "c1")], says("Mild."), tools=["weather"])
    recording = spans.read()
    assert (recording.steps[2].result, gaps(recording)) == (None, {"tool_result": "all", "input_messages": "live"})


def test_a_reply_missing_from_its_span_is_taken_from_the_next_request():
    spans = Spans()
    spans.chat([ASK], None, tools=["weather"])
    spans.chat([ASK, asks(LIMA), result("19", "c1")], says("Mild."), tools=["weather"])
    assert (spans.read().steps[2].result, gaps(spans.read())) == ("19", {"response_recovered": "nothing"})


def test_a_missing_model_blocks_live_modes():
    spans = Spans()
    spans.chat([ASK], says("Mild."), extra={"gen_ai.request.model": None, "gen_ai.response.model": None})
    assert gaps(spans.read()) == {"request_model": "live", "response_model": "nothing"}


def test_a_trace_of_other_work_says_so():
    spans = Spans()
    spans.add("embeddings", {"gen_ai.operation.name": "embeddings", "gen_ai.request.model": "e5"}, spans.add("GET /"))
    assert (spans.read().steps, gaps(spans.read())) == ((), {"no_agent": "all"})


def test_an_agent_whose_model_calls_are_not_traced_is_blocked():
    spans = Spans()
    spans.tool("weather", {}, "19", spans.agent("forecaster"))
    assert ([step.name for step in spans.read().steps], gaps(spans.read())) == (
        ["forecaster", "weather"],
        {"missing_span": "all"},
    )


def test_the_docs_list_every_code():
    page = (Path(__file__).parents[2] / "docs" / "gaps.md").read_text("utf-8")
    assert set(re.findall(r"^\| `(\w+)` \|", page, re.MULTILINE)) >= {kind.code for kind in KINDS.values()}


@pytest.mark.parametrize(
    ("asked", "served", "warns"),
    [
        ("gpt-4o", "gpt-4o", True),
        ("smollm2", None, True),
        ("smollm2", "smollm2", False),
        ("gpt-4o-2024-08-06", None, False),
    ],
)
def test_no_warning_about_the_revision_where_nothing_more_exact_could_be_recorded(asked, served, warns):
    spans = Spans()
    spans.chat([user("Hi")], says("Hello."), extra={"gen_ai.request.model": asked, "gen_ai.response.model": served})
    assert ("response_model" in gaps(spans.read())) == warns
