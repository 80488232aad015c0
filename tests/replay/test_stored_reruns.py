"""What is stored with a rerun besides its steps: its change and its notices, as values."""

import os
import subprocess
import sys

import pytest
from msgspec.structs import replace

from spanreplay.errors import UsageError
from spanreplay.recording.native import write_trace
from spanreplay.recording.notices import Notice
from spanreplay.recording.read import read_trace
from spanreplay.replay import Fork, Replay
from tests.support.shop import POLICY, from_corpus
from tests.support.stored import store_corpus

RUN = "pydantic-ai/refund"


def every_change(replay):
    fork = (
        replay.fork_at(1).modify_prompt("Be kind at Café Ø.").replace_in_prompt("kind", "firm").append_to_prompt(POLICY)
    )
    fork = fork.modify_input("Refund A-1042.").modify_config(model="gpt-4o", temperature=None, stop=["END"])
    fork = fork.modify_state(1, text="Looking.").modify_state(2, error="gone").without_tools("job_status")
    return fork.with_tool_stub("get_weather", {"sky": "fog"})


def test_a_stored_change_can_be_applied_again(model):
    replay = Replay.load(store_corpus(RUN))
    first = every_change(replay).rerun()
    sent = model.requests
    model.forget()

    change = Replay.load(first.trace_id).recording.lineage.change
    again = Fork(replay.recording, at=1, changes=change).rerun()

    assert model.requests == sent != []
    assert (again.output, again.recording.lineage.changes) == (first.output, first.recording.lineage.changes)
    assert (change.model, change.dropped_tools, change.results[2].failed) == ("gpt-4o", {"job_status"}, True)


def test_an_override_is_stored_by_name_and_needs_its_code_again():
    replay = from_corpus(RUN)
    result = replay.fork().with_tool_override("refund_order", lambda order_id, amount: "no").rerun(mode="recorded")
    with pytest.raises(UsageError, match="overrides refund_order"):
        Fork(replay.recording, changes=result.recording.lineage.change).rerun(mode="recorded")


def test_notices_are_stored_with_their_codes_and_fields(model):
    result = Replay.load(store_corpus(RUN)).fork().with_tool_stub("get_weather", "fog").rerun(mode="live")
    stored = Replay.load(result.trace_id).recording.lineage.notices
    assert stored == (Notice("replacement_unused", {"tool": "get_weather"}),)
    assert result.notices == ("No call of get_weather came up, so what replaces it was not used.",)
    assert result.to_dict()["notice_details"] == [{"code": "replacement_unused", "fields": {"tool": "get_weather"}}]


def test_a_notice_of_a_later_release_is_shown_by_its_code():
    assert str(Notice("from_the_future", {"tools": ("a", "b")})) == "from_the_future: tools=a, b"


@pytest.mark.parametrize("text", [None, '{"prompt": "cut sh', '{"prompt": 7}'])
def test_a_rerun_whose_change_is_absent_or_unreadable_keeps_its_lineage(text):
    rerun = from_corpus(RUN).fork().modify_state(2, result="{}").rerun(mode="recorded").recording
    trace = write_trace(rerun)
    spans = trace.span_data
    [link] = spans.resource_spans[0].scope_spans[0].spans[0].links
    [change] = [attribute for attribute in link.attributes if attribute.key == "spanreplay.rerun.change"]
    if text is None:  # as the first release stored it
        link.attributes.remove(change)
    else:
        change.value.string_value = text
    assert read_trace(trace).lineage == replace(rerun.lineage, change=None)


@pytest.mark.subprocess
@pytest.mark.skipif(os.name == "nt", reason="Windows has no limit on open files to lower")
def test_a_loop_that_keeps_its_results_does_not_run_out_of_files():
    loop = (
        "import resource, sys\n"
        "from spanreplay.replay import Replay\n"
        "resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))\n"
        "results = [Replay.load(sys.argv[1]).rerun() for _ in range(40)]\n"
        "print(sum(result.stored for result in results))"
    )
    done = subprocess.run([sys.executable, "-c", loop, store_corpus(RUN)], capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.stderr) == ("40\n", "")
