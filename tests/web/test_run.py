import re

import pytest
from msgspec.structs import replace

from spanreplay.messages import Message, ToolCall, ToolResult
from spanreplay.recording.read import read_trace
from spanreplay.web.views import timeline
from spanreplay.web.views.json_tree import json_tree
from spanreplay.web.views.request_messages import request_messages
from spanreplay.wording.figures import exact_time
from tests.support.corpus import CORPUS, corpus_trace
from tests.support.recordings import asks, call, run, says
from tests.support.stored import store_application, store_corpus, store_recording, store_spans


def test_a_sub_agent_is_nested_and_has_its_blueprint(site):
    page = site.get(f"/runs/{store_corpus('langgraph-openinference/subagent')[:8]}/steps/3")

    assert [row.attributes["data-depth"] for row in page.all(".timeline .what")] == list("0112333111")
    detail = page.all(".detail")[0].text
    for words in ("You are the billing specialist.", "temperature=0.7", "Look up an order by its id."):
        assert words in detail


def test_a_long_conversation_shows_what_is_new_and_folds_the_rest(site):
    page = site.get(f"/runs/{store_corpus('langgraph-openinference/long')}/steps/41")

    assert page.texts(".turn.new .code") == ["J-7 at step 20"]
    assert page.texts(".earlier summary") == ["39 earlier messages"]
    assert len(page.all(".earlier .turn")) == 39


@pytest.mark.parametrize("source", ["langgraph-openinference", "pydantic-ai", "anthropic-loop-openllmetry"])
def test_only_the_last_input_and_fresh_results_are_new(source):
    def new_roles(scenario):
        recording = read_trace(corpus_trace(f"{source}/{scenario}"))
        talks = (request_messages(recording, step) for step in recording.model_steps)
        return [[turn.message.role for turn in talk.recent if turn.new] for talk in talks]

    assert new_roles("parallel") == [["user"], ["tool"] * 3]
    assert new_roles("history")[0] == ["user"]


def test_a_trimmed_history_is_not_taken_for_new():
    first, second, third = map(Message.user, "abc")
    recording = run(says("x", request={"messages": (first, second)}), says("y", request={"messages": (second, third)}))

    assert [turn.new for turn in request_messages(recording, recording.steps[2]).recent] == [False, True]


def test_a_failed_run_opens_at_the_step_that_failed_and_leads_to_its_span(site):
    page = site.get(f"/runs/{store_corpus('langgraph-openinference/outage')}")

    assert page.all(".detail")[0].attributes["aria-label"] == "Step 3"
    assert "Error code: 500" in page.texts(".detail .notice.bad")[0]
    span = site.get(page.link("Raw span"))
    assert "openinference.span.kind" in span.texts(".attributes dt")
    assert span.link("Read as step").endswith("/steps/3")


def test_a_run_that_answered_after_a_failed_step_says_both(site):
    page = site.get(f"/runs/{store_corpus('langgraph-openinference/tool_error')}/gaps")

    assert page.texts("h1 .badge") == ["answered", "1 step failed"]
    assert page.link("1 step failed").endswith("/steps/2")


def test_a_spans_time_keeps_every_digit():
    assert ":40.000000123 " in exact_time(10**18 + 123)
    assert exact_time(2**64 - 1).startswith("2554-07-2")
    assert exact_time(0) == ""


def test_json_is_shown_as_it_was_spelt():
    tree = json_tree('{"price": 1.50, "id": 12345678901234567890, "id": "7", "tags": [null, {}]}')

    shown = [(node.key, node.kind, node.text) for node in tree.children]
    assert shown[:3] == [("price", "number", "1.50"), ("id", "number", "12345678901234567890"), ("id", "string", "7")]
    assert [(node.kind, node.text) for node in tree.children[3].children] == [("literal", "null"), ("object", "")]
    assert [json_tree(text) for text in ("{broken", "7", "[" * 5000 + "]" * 5000, "[" * 30 + "]" * 30)] == [None] * 4


def test_a_huge_result_is_cut_until_it_is_asked_for(site):
    result = "word " * 10_000 + "\x1b[2J\u202eend"
    page = site.get(f"/runs/{store_recording(run(asks(call('read', result=result)), says('Done.')))}/steps/2")

    assert "end" not in page.texts(".box")[1]
    assert site.get(page.link("Show all 50,008 characters")).texts(".box")[1].endswith(r"\x1b[2J\u202eend")


def test_a_very_long_timeline_goes_on_from_the_rows_around_the_step(site, monkeypatch):
    monkeypatch.setattr(timeline, "_AROUND", 2)

    page = site.get(f"/runs/{store_corpus('langgraph-openinference/long')}/steps/40")

    assert page.texts(".timeline .index") == ["0", "38", "39", "40", "41", "42", "81"]
    assert [link.attributes["href"][-2:] for link in page.all(".skipped")] == ["37", "43"]


def test_a_trace_with_no_agent_opens_at_its_spans(site):
    page = site.get(f"/runs/{store_spans(('GET /orders', None), ('SELECT', 1))}")

    assert page.texts(".timeline .what") == ["GET /orders", "SELECT"]


def test_a_run_that_has_grown_is_read_again(site):
    trace = corpus_trace("langgraph-openinference/refund")
    early = type(trace.span_data).FromString(trace.span_data.SerializeToString())
    del early.resource_spans[0].scope_spans[0].spans[1:]
    site.store.write(early)
    assert "Spans 1" in site.get(f"/runs/{trace.trace_id}").texts(".tabs a")

    site.store.write(trace.span_data)

    assert len(site.get(f"/runs/{trace.trace_id}").all(".timeline .row")) == 6


def test_every_framework_has_its_pages(site):
    for folder in sorted(CORPUS.glob("*/refund")):
        here = f"/runs/{store_corpus(f'{folder.parent.name}/refund')}"
        for path in (here, f"{here}/steps/1", f"{here}/steps/1/fork", f"{here}/spans"):
            assert site.client.get(path).status_code == 200, (folder, path)


def test_a_step_shows_the_documents_that_it_retrieved(site):
    detail = site.get(f"/runs/{store_application('retrieval')}/steps/0").all(".detail")[0].text
    assert "doc-3" in detail
    assert "the subsidy is 35 percent" in detail


@pytest.mark.parametrize("ids", [("c1", "c2"), ("same", "same")])
def test_each_result_is_shown_with_its_call(site, ids):
    def asking(*orders):
        calls = (ToolCall("lookup", f'{{"id": "{order}"}}', f"{ids[order > 'B']}-{order in 'BD'}") for order in orders)
        return Message("assistant", tuple(calls))

    def answer(order):
        return Message.tool(ToolResult(f"about {order}", f"{ids[order > 'B']}-{order in 'BD'}"))

    messages = (Message.user("Hi"), asking(*"AB"), *map(answer, "BA"), asking(*"CD"), *map(answer, "DC"))
    trace_id = store_recording(run(says("Done.", request={"messages": messages})))

    shown = site.get(f"/runs/{trace_id}/steps/1").texts(".turn.tool .said")

    assert shown == [f'lookup(id="{order}")about {order}' for order in "BADC"]


def test_totals_say_when_they_are_lower_bounds(site, cli):
    recording = read_trace(corpus_trace("langgraph-openinference/subagent"))
    steps = list(recording.steps)
    first, *_, last = recording.model_steps
    steps[first.index] = replace(first, response=replace(first.response, usage=None))
    home_made = {name: replace(getattr(last, name), model="home-made") for name in ("request", "response")}
    steps[last.index] = replace(last, **home_made)
    trace_id = store_recording(replace(recording, steps=tuple(steps)))

    page = site.get(f"/runs/{trace_id}")

    for text in (page.texts(".heading-words")[0], " ".join(cli("show", trace_id).out.split())):
        assert re.search(r"at least [\d,]+ tokens in.*at least \$0\.\d+.*no usage for 1 and no price for 1 of 5", text)
    caller, specialist = page.texts(".agent-usage div")
    assert "no usage for 1 and no price for 1 of 3 model calls" in caller
    assert re.fullmatch(r"billing \$0\.\d+ 2 model calls · \d+ tokens in, \d+ out", specialist)
    assert "at least" not in site.get(f"/runs/{store_corpus('langgraph-openinference/subagent')}").text


@pytest.mark.parametrize("source", ["langgraph-openinference", "pydantic-ai"])
def test_content_that_was_not_captured_is_not_called_empty(site, source):
    here = f"/runs/{store_corpus(f'{source}/no_content')}/steps"

    for step in range(3):
        detail = site.get(f"{here}/{step}").texts(".detail")[0]
        assert ("Not recorded" in detail, "(empty)" in detail) == (True, False)


def test_a_result_that_was_empty_is_called_so(site):
    page = site.get(f"/runs/{store_recording(run(asks(call('clear', result='')), says('Done.')))}/steps/2")

    assert ("Not recorded" in page.text, "(empty)" in page.texts(".box")) == (False, True)


def test_the_count_of_reruns_has_theirs_too(site, refund):
    child = site.rerun(refund, 2, result="{}").path.rpartition("/")[2]
    site.rerun(child, 2, result="[]")

    page = site.get(f"/runs/{refund}/reruns")

    assert ("Reruns 2" in page.texts(".tabs a"), len(page.all(".member"))) == (True, 3)
