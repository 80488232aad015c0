"""Captured runs whose traces lack whole calls, the prompt or the model's id, against what the provider received."""

import pytest

from spanreplay.replay import GapError
from tests.support.corpus import EVERY_CAPTURE, corpus_recording, corpus_wire
from tests.support.foreign import gaps, tool_steps
from tests.support.shop import from_corpus
from tests.support.wire_facts import canonical, reply_of, requests_of

TOOL_LOOPS = [name for name in EVERY_CAPTURE if name.startswith("gemini-automatic")]


def calls_of(step):
    return [("call", call.name, canonical(call.arguments)) for call in step.response.message.tool_calls]


@pytest.mark.parametrize("name", TOOL_LOOPS)
def test_one_span_around_a_tool_loop_is_split_into_its_calls(name):
    recording, wire = corpus_recording(name), corpus_wire(name)
    asked = [[turn for turn in reply_of(e["response"]) if turn[0] == "call"] for e in wire if e["status"] == 200]

    assert len(recording.model_steps) == len(wire)
    assert [calls_of(step) for step in recording.model_steps if step.response] == asked
    assert recording.output == (reply_of(wire[-1]["response"])[0][1] if wire[-1]["status"] == 200 else None)
    assert (tool_steps(recording)[0].error is not None) == name.endswith("tool_error")
    assert gaps(recording)["missing_span"] == "nothing"
    assert ("tool_result_as_seen" in gaps(recording)) == ("otel" in name)
    assert from_corpus(name).rerun().verdict == "identical"


@pytest.mark.parametrize("scenario", ["refund", "parallel", "tool_error"])
def test_a_loop_with_its_history_is_replayed_live_as_it_was_sent(scenario, model):
    name = f"gemini-automatic-openinference/{scenario}"
    assert from_corpus(name).rerun(mode="live").verdict == "identical"
    assert requests_of(model.exchanges) == requests_of(corpus_wire(name))


def test_a_stream_of_which_only_the_last_chunk_was_recorded_is_refused():
    with pytest.raises(GapError, match="every chunk of a streamed response"):
        from_corpus("gemini-loop-openllmetry/streamed").rerun()


def test_bedrocks_result_blocks_are_read_out_of_their_json_text(model):
    name = "bedrock-loop-openllmetry/refund"
    assert gaps(corpus_recording(name)) == {"request_model": "live"}
    wire = corpus_wire(name)

    from_corpus(name).fork_at(0).modify_config(model=f"bedrock:{wire[0]['request']['modelId']}").rerun(mode="live")

    assert requests_of(model.exchanges) == requests_of(wire)


@pytest.mark.parametrize("scenario", ["refund", "tool_error", "subagent", "no_content"])
def test_a_span_that_only_reports_usage_is_no_call(scenario):
    recording, wire = corpus_recording(f"ag2/{scenario}"), corpus_wire(f"ag2/{scenario}")
    assert len(recording.model_steps) == len(wire)
    assert recording.usage.input_tokens == sum(entry["response"]["usage"]["prompt_tokens"] for entry in wire)


def test_a_prompt_that_is_never_recorded_is_named():
    named = dict.fromkeys(("system_prompt", "tool_definitions", "temperature", "max_tokens"), "nothing")
    assert gaps(corpus_recording("ag2/refund")) == named
