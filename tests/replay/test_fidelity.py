"""Every run of the corpus, held against what its framework really sent and got."""

import pytest

from spanreplay.recording import Recording
from spanreplay.recording.native import write_trace
from spanreplay.recording.read import read_trace
from spanreplay.replay import GapError, Replay
from tests.support.corpus import EVERY_REPLAYABLE, EVERY_RUN, corpus_wire, each_run, lacking
from tests.support.shop import HALF, POLICY, from_corpus, sources
from tests.support.wire_facts import canonical, reply_of, requests_of

FORKABLE = [name for name in EVERY_REPLAYABLE if name.endswith(("/refund", "/streamed", "/history"))]


def comparable(turns, missing):
    """The turns without what the trace cannot tell of them."""
    kept = []
    for turn in turns:
        last = kept[-1] if kept else ("",)
        if (last[0], turn[0]) == ("assistant", "call") and "words_beside_calls" in missing:
            kept[-1] = turn
        elif (last[0], turn[0]) == ("call", "assistant") and "item_order" in missing:
            kept.insert(-1, turn)
        elif turn[0] == "assistant" and "answer_spacing" in missing:
            kept.append(("assistant", canonical(turn[1])))
        elif turn[0] != "result" or "tool_result_as_seen" not in missing:
            kept.append(turn)
    return kept


def known_facts(request, missing):
    facts = request | {"turns": comparable(request["turns"], missing)}
    if "tool_schemas_as_sent" in missing:
        tools = request["tool_definitions"].items()
        facts["tool_definitions"] = {name: (description, list(fields or ())) for name, (description, fields) in tools}
    return {fact: value for fact, value in facts.items() if fact not in missing}


def replies(recording: Recording):
    messages = [step.response.message for step in recording.model_steps if step.response]
    return [
        [("assistant", message.text)] * bool(message.text)
        + [("call", call.name, canonical(call.arguments)) for call in message.tool_calls]
        for message in messages
    ]


@each_run(EVERY_REPLAYABLE)
def test_a_recorded_replay_is_identical_and_so_is_its_own_replay(name):
    replay, wire = from_corpus(name), corpus_wire(name)

    result = replay.rerun()
    child = read_trace(write_trace(result.recording))

    assert (result.verdict, result.diverged_at, result.output) == ("identical", None, replay.recording.output)
    answered = [comparable(reply_of(entry["response"]), lacking(name)) for entry in wire if entry["status"] == 200]
    assert [comparable(reply, lacking(name) & {"answer_spacing"}) for reply in replies(result.recording)] == answered
    assert bool(result.error) == (wire[-1]["status"] != 200)
    assert {step.source for step in result.steps if step.kind != "guardrail"} == {"recorded"}
    assert child == result.recording
    assert Replay(child).rerun().verdict == "identical"


@pytest.mark.parametrize("name", sorted(EVERY_RUN.keys() - EVERY_REPLAYABLE))
def test_a_run_without_content_is_refused(name):
    with pytest.raises(GapError, match="Fix: "):
        from_corpus(name).rerun()


@pytest.mark.parametrize("name", EVERY_REPLAYABLE)
def test_an_unchanged_live_replay_sends_what_the_framework_sent(name, model):
    wire, missing = corpus_wire(name), lacking(name)

    result = from_corpus(name).rerun(mode="live", retries=0)

    assert result.verdict in (("identical", "answer_changed") if wire[-1]["status"] == 200 else ("failed",))
    assert {entry["api"] for entry in model.exchanges} == {entry["api"] for entry in wire}
    sent, wanted = requests_of(model.exchanges), requests_of(wire)
    if name.endswith("/subagent"):  # the sub-agent is served as recorded
        wanted = [request for request in wanted if request["turns"][0] == wanted[0]["turns"][0]]
    if wire[-1]["status"] != 200:  # a live failure ends the rerun, where a framework may start over
        wanted = wanted[: max(len(sent), 2)]
    assert [known_facts(request, missing) for request in sent] == [known_facts(request, missing) for request in wanted]
    if "response_model" not in missing:
        served = wire[0]["response"].get("model") or wire[0]["response"].get("modelVersion")
        assert model.requests[0].get("model") == served  # Bedrock names none


@pytest.mark.parametrize("name", FORKABLE)
def test_a_changed_prompt_costs_one_request_and_changes_the_decision(name, model):
    replay = from_corpus(name)
    at = replay.recording.model_steps[1].index

    results = [replay.fork_at(at).modify_prompt(prompt).rerun() for prompt in (POLICY, HALF)]

    held = requests_of(corpus_wire(name))[1]["turns"][1:]
    sent = [request["turns"] for request in requests_of(model.exchanges)]
    assert sent == [[("system", POLICY), *held], [("system", HALF), *held]]
    assert {(result.verdict, result.diverged_at) for result in results} == {("diverged", at)}
    assert [sources(result, "tool") for result in results] == [["recorded"], ["recorded", "miss"]]
