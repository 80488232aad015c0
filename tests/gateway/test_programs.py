"""Real programs on their own recordings: unchanged they are identical, and a change of one line is caught."""

import pytest
from msgspec.structs import replace

from spanreplay.messages.shapes import SHAPES
from spanreplay.replay.drivers.gateway import rerun_callable
from spanreplay.replay.drivers.gateway.requests import difference
from tests.support.corpus import CORPUS, corpus_truth, corpus_wire
from tests.support.own_code import PROGRAMS, load, why
from tests.support.shop import from_corpus

PYDANTIC, OPENAI, ANTHROPIC = PROGRAMS
SCENARIOS = ["refund", "parallel", "streamed", "subagent", "tool_error", "poll", "history", "structured"]
APIS = {
    "completions": "openai_chat",
    "responses": "openai_responses",
    "messages": "anthropic_messages",
    "converse": "bedrock_converse",
    "generateContent": "gemini",
}


@pytest.mark.parametrize("run", [f"{source}/{scenario}" for source in PROGRAMS for scenario in SCENARIOS])
def test_an_unchanged_program_is_identical_with_no_provider_and_no_tool_run(own, model, run):
    result = own.rerun(run)
    assert (result.verdict, result.diverged_at, result.raised) == ("identical", None, None), why(result)
    assert "tool_choice" not in [change.setting for change in result.comparison.blueprint_changes]
    assert result.returned == corpus_truth(run)["output"]
    assert result.tested.requests_matched == len(corpus_wire(run))
    assert result.tested.tools_served == len(corpus_truth(run)["tool_calls"])
    assert (own.ran, model.requests) == ([], [])


@pytest.mark.parametrize("source", PROGRAMS)
def test_a_recorded_outage_happens_again(own, source):
    result = own.rerun(f"{source}/outage")
    assert (result.verdict, result.raised.status_code) == ("identical", 500)
    assert any("ended in an error there too" in notice for notice in result.notices)


@pytest.mark.parametrize("source", PROGRAMS)
def test_a_changed_prompt_is_caught_at_the_first_model_call(own, source):
    own.support.SYSTEM += " Be brief."
    result = own.rerun(f"{source}/refund")
    assert (result.verdict, result.diverged_at) == ("diverged", 1)
    assert "system prompt" in why(result)
    assert "Be brief." in why(result)


@pytest.mark.parametrize("source", PROGRAMS)
def test_a_sub_agents_changed_prompt_is_caught_at_its_own_call(own, source):
    own.support.BILLING_SYSTEM += " Be brief."
    result = own.rerun(f"{source}/subagent")
    original = result.comparison.original
    first = next(step for step in original.model_steps if "billing specialist" in step.request.system)
    assert (result.verdict, result.diverged_at) == ("diverged", first.index)


@pytest.mark.parametrize(
    ("run", "edit", "step"),
    [
        (f"{OPENAI}/refund", ("json.dumps(result)", "str(result)"), 2),
        (f"{OPENAI}/refund", ("json.dumps(result)", "json.dumps({'data': result})"), 2),
        (f"{OPENAI}/refund", ('"content": content}', '"content": f"Result: {content}"}'), 2),
        (f"{OPENAI}/refund", ('"content": content}', '"content": content[:40]}'), 2),
        (f"{OPENAI}/refund", ("result if isinstance(result, str) else json.dumps(result)", "json.dumps(result)"), 4),
        (f"{OPENAI}/parallel", ('"content": content}', '"content": content.upper()}'), 2),
        (f"{OPENAI}/tool_error", ('f"Error: {error}"', 'f"Failed: {error}"'), 2),
        (f"{OPENAI}/tool_error", ('f"Error: {error}"', "str(error)"), 2),
        (f"{OPENAI}/subagent", ('[("user", input)])', '[("user", input)]).upper()'), 2),
        (f"{ANTHROPIC}/refund", ("json.dumps(result)", "repr(result)"), 2),
        (f"{ANTHROPIC}/tool_error", ("str(error)", 'f"Error: {error}"'), 2),
        (f"{PYDANTIC}/refund", ("support.lookup_order(order_id)", "{**support.lookup_order(order_id), 'vip': 1}"), 2),
        (f"{PYDANTIC}/tool_error", ("ModelRetry(str(error))", "ModelRetry('Try again.')"), 2),
    ],
)
def test_a_change_in_how_a_result_is_passed_on_is_caught_at_that_tool(own, run, edit, step):
    result = own.rerun(run, edit=edit)
    assert (result.verdict, result.diverged_at, own.ran) == ("diverged", step, [])


@pytest.mark.parametrize(
    ("source", "setting", "value", "field"),
    [
        (OPENAI, "TEMPERATURE", 0.2, "temperature"),
        (OPENAI, "OPENAI_MODEL", "gpt-4o", "model"),
        (ANTHROPIC, "MAX_TOKENS", 50, "max_tokens"),
        (PYDANTIC, "PROMPTS", {"refund": "Refund it."}, "messages[0].text"),
    ],
)
def test_the_field_that_differs_is_named(own, source, setting, value, field):
    setattr(own.support, setting, value)
    result = own.rerun(f"{source}/refund")
    assert result.verdict == "diverged"
    assert f" {field}: recorded" in why(result)


def test_a_tool_that_is_no_longer_offered_is_caught_also_without_recorded_definitions(own):
    del own.support.TOOLS[1]
    result = own.rerun(f"{OPENAI}/refund")
    assert (result.verdict, result.diverged_at) == ("diverged", 3)


def test_a_setting_that_the_trace_lacks_is_named(own):
    assert any("Not compared" in said and "max_tokens" in said for said in own.rerun(f"{OPENAI}/refund").notices)


def test_arguments_that_the_code_alters_are_caught(own):
    edit = ('**json.loads(call["function"]["arguments"])', '**json.loads(call["function"]["arguments"].lower())')
    result = own.rerun(f"{OPENAI}/refund", edit=edit)
    assert (result.verdict, result.diverged_at, own.ran) == ("diverged", 2, [])
    assert "not given the model's arguments" in why(result)


def test_code_that_ends_before_the_recording_does_diverges(own):
    result = own.rerun(f"{OPENAI}/refund", edit=('if not reply.get("tool_calls"):', "if len(messages) > 2:"))
    assert result.verdict == "diverged"
    assert "without calling refund_order" in why(result)


@pytest.mark.parametrize("run", sorted(f"{path.parent.name}/refund" for path in CORPUS.glob("*/refund")))
def test_what_any_framework_really_sent_matches_its_trace(run):
    recording = from_corpus(run).recording
    for step, sent in zip(recording.model_steps, corpus_wire(run), strict=True):
        request = SHAPES[APIS[sent["api"]]].read_request(sent["request"])
        request = replace(request, model=request.model or sent["request"].get("model") or sent["request"]["modelId"])
        # Where one span hides a whole tool loop, no request of the trace holds the turns after the first.
        hidden = any(one.kind == "tool" and not one.result_seen for one in recording.steps[: step.index])
        agent = recording.agent_of(step)
        assert difference(step, agent, request, recording.gaps, ["messages"] if hidden else []) is None
        assert difference(step, agent, replace(request, model="another"), recording.gaps).field == "model"


def test_a_prompt_that_the_trace_may_have_left_out_is_named_and_not_compared(own):
    program = load(PROGRAMS[OPENAI])
    result = rerun_callable(from_corpus("ag2/refund").fork(), lambda _: program.run("refund"))
    assert result.verdict == "identical", why(result)
    assert any("Not compared" in said and "system prompt" in said for said in result.notices)
