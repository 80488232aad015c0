import pytest
from msgspec.structs import replace

from spanreplay.errors import UsageError
from spanreplay.messages import Media, Message, Text, ToolDefinition
from spanreplay.recording.transitions import with_transitions
from spanreplay.replay import Replay
from tests.support.shop import HALF, POLICY, SYSTEM, from_corpus, sources


def with_every_request(replay, change):
    steps = [replace(s, request=change(s.request)) if s.kind == "llm" else s for s in replay.steps()]
    return Replay(replace(replay.recording, steps=with_transitions(steps)))


def test_a_fork_holds_the_steps_before_it_and_goes_live_after(shop, model):
    replay, told = shop.record(), []
    fork = replay.fork_at(2).modify_prompt(POLICY)

    result = fork.rerun(say=told.append)

    assert sources(result, "llm") == ["recorded", "live"]
    assert (fork.compare(result).diverged_at, shop.ran) == (3, {})
    assert model.requests[0]["messages"][1:] == shop.sent[1]["messages"][1:]
    assert told == [f"Sending model calls to {model.url}/v1 (gpt-4o-mini-2026-08-06)."]
    lineage = Replay.load(result.trace_id).recording.lineage
    assert (lineage.mode, lineage.changes) == ("live", ("prompt",))
    assert (lineage.fork_span_id, lineage.fork_call_id) == (replay.inspect(2).span_id, replay.inspect(2).call_id)


def test_a_rerun_is_the_changed_agent_and_can_be_forked_again(shop, model):
    child = Replay.load(shop.record().fork_at(3).modify_prompt(POLICY).rerun().trace_id)

    assert child.agent().blueprint.system == POLICY
    assert child.rerun().verdict == child.rerun(mode="live").verdict == "identical"
    assert [request["messages"][0]["content"] for request in model.requests[1:]] == [SYSTEM, POLICY]
    assert child.fork_at(3).modify_prompt(HALF).rerun().steps[-1].name == "refund_order"


def test_forks_are_values():
    fork = from_corpus("pydantic-ai/refund").fork_at(1)
    fork.modify_prompt("Other.").modify_config(seed=1).with_tool_stub("refund_order", "no")
    assert fork.changes.described == ()


def test_new_input_keeps_earlier_turns_and_attachments(shop, model):
    picture = Media("image", "image/png", data="aGk=")
    history = [Message.user("Hello."), Message.assistant("Yes?")]
    trace_id = shop.agent().run(Message("user", (Text("Look."), picture)), history=history).trace_id

    result = Replay.load(trace_id).fork_at(1).modify_input("Look again.").rerun()

    assert result.steps[1].request.messages == (*history, Message("user", (Text("Look again."), picture)))
    assert (result.verdict, result.output) == ("answer_changed", "You said: Look again.")


def test_parameters_are_set_and_unset(model):
    from_corpus("pydantic-ai/refund").fork_at(5).modify_config(temperature=None, top_p=0.5, stop="END").rerun()
    (sent,) = model.requests
    assert ("temperature" in sent, sent["top_p"], sent["stop"], sent["max_completion_tokens"]) == (
        False,
        0.5,
        ["END"],
        300,
    )


@pytest.mark.parametrize(
    ("name", "other", "api"),
    [
        ("pydantic-ai/parallel", "claude-haiku-4-5", "messages"),
        ("anthropic-loop-openllmetry/parallel", "gpt-4o", "completions"),
        ("openai-agents-openinference/parallel", "gpt-4o", "responses"),
    ],
)
def test_another_model_goes_on_from_the_held_steps(model, name, other, api):
    result = from_corpus(name).fork_at(5).modify_config(model=other).rerun()

    assert [(sent["api"], sent["request"]["model"], sent["status"]) for sent in model.exchanges] == [(api, other, 200)]
    assert (result.verdict, result.drift) == ("identical", ())


def test_the_revision_is_pinned_and_drift_is_reported(shop, model):
    recording = shop.record().recording
    older = [
        replace(s, response=replace(s.response, model="gpt-4o-mini-2024-07-18")) if s.kind == "llm" else s
        for s in recording.steps
    ]
    fork = Replay(replace(recording, steps=tuple(older))).fork_at(5)

    pinned, unpinned = fork.rerun(), fork.rerun(pin=False)

    assert [request["model"] for request in model.requests] == ["gpt-4o-mini-2024-07-18", "gpt-4o-mini"]
    assert pinned.drift == ()
    assert unpinned.to_dict()["drift"] == [{"recorded": "gpt-4o-mini-2024-07-18", "answered": "gpt-4o-mini-2026-08-06"}]


def test_deterministic_mode_sends_what_the_api_takes_and_reports_the_rest(model):
    chat = from_corpus("pydantic-ai/refund").fork_at(5).with_determinism().rerun()
    messages = from_corpus("anthropic-loop-openllmetry/refund").fork_at(5).with_determinism().rerun()

    assert (model.requests[0]["temperature"], model.requests[0]["seed"], chat.notices) == (0, 42, ())
    assert "seed" not in model.requests[1]
    assert messages.verdict == "identical"
    assert any("seed" in notice for notice in messages.notices)


def test_an_edited_result_is_what_the_model_sees(model):
    result = from_corpus("pydantic-ai/parallel").fork().modify_state(3, result="東京: snow").rerun()

    assert sources(result, "tool") == ["recorded", "override", "recorded"]
    assert result.output.endswith("Zürich: 4 °C, fog | 東京: snow | Lima: 23 °C, cloud")
    assert len(model.requests) == 1


def test_a_fork_between_parallel_calls_answers_them_all(model):
    result = from_corpus("anthropic-loop-openllmetry/parallel").fork_at(4).with_tool_stub("get_weather", "?").rerun()

    assert sources(result, "tool") == ["recorded", "recorded", "override"]
    assert [sent["status"] for sent in model.exchanges] == [200]


def test_an_edited_reply_is_followed(model):
    calls = [{"name": "refund_order", "arguments": {"order_id": "A-1042", "amount": 129.5}}]

    result = from_corpus("pydantic-ai/refund").fork_at(1).modify_state(tool_calls=calls).rerun()

    assert [step.source for step in result.steps[1:]] == ["override", "recorded", "live"]
    assert result.output == "Here is what I found ✓\nrefunded 129.5 EUR, receipt R-88213"


def test_the_tool_set_and_definitions_change(shop, model):
    def refund_order(order_id: str, amount: float) -> str:
        """Refund only within 30 days."""

    def escalate(reason: str) -> str:
        """Ask a person."""

    replay = from_corpus("pydantic-ai/refund")
    replay.fork_at(5).with_tools(shop.lookup_order, refund_order, escalate).without_tools("get_weather").rerun()

    offered = {tool["function"]["name"]: tool["function"] for tool in model.requests[0]["tools"]}
    assert list(offered) == ["lookup_order", "refund_order", "job_status", "escalate"]
    assert offered["refund_order"]["description"] == "Refund only within 30 days."
    assert offered["lookup_order"]["parameters"] == replay.inspect(0).blueprint.tools[0].parameters


def test_supplied_definitions_replace_inferred_ones(shop, model):
    result = from_corpus("openai-loop-otel/refund").fork_at(5).with_tools(shop.tools).rerun()

    described = [tool["function"]["description"] for tool in model.requests[0]["tools"]]
    assert described == [tool.__doc__ for tool in shop.tools]
    assert "tool_definitions" in {gap.code for gap in result.gaps}


def test_a_hosted_tool_is_sent_only_when_named(model):
    search = ToolDefinition("web_search", hosted={"type": "web_search_20250305", "name": "web_search"})
    replay = from_corpus("anthropic-loop-openllmetry/refund")
    fork = with_every_request(replay, lambda request: replace(request, tools=(*request.tools, search))).fork_at(5)

    unasked, _ = fork.rerun(), fork.rerun(allow_tools=["web_search"])

    assert [search.hosted in request["tools"] for request in model.requests] == [False, True]
    assert "web_search runs at the provider" in unasked.notices[0]


def test_a_rewrite_that_a_diverged_run_cannot_repeat_is_a_gap(model):
    def reminding(request):
        return replace(request, system="Wrap up.") if len(request.messages) > 3 else request

    replay = with_every_request(from_corpus("pydantic-ai/refund"), reminding)

    result = replay.fork_at(3).modify_prompt(HALF).with_tool_stub("refund_order", "ok").rerun()

    assert [(gap.code, gap.step) for gap in result.gaps] == [("transition", 5)]


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda r: r.fork_at(6), "0 to 5"),
        (lambda r: r.fork_at(-1), "0 to 5"),
        (lambda r: r.fork_at(2).modify_input("x").rerun(), "the model saw it at step 1"),
        (lambda r: r.fork().modify_config(temp=1), "no parameter temp"),
        (lambda r: r.fork().modify_config(temperature="hot"), "no value for temperature"),
        (lambda r: r.fork().modify_config(provider="acme").rerun(), "no provider 'acme'"),
        (lambda r: r.fork().with_tool_stub("refund", "x").rerun(), "no tool refund.*Did you mean refund_order"),
        (lambda r: r.fork().without_tools("nothing").rerun(), "no tool nothing"),
        (lambda r: r.rerun(allow_tools=["nothing"]), "no tool nothing"),
        (lambda r: r.rerun(allow_tools="refund_order"), "takes a list"),
        (lambda r: r.fork_at(3).with_tool_stub("lookup_order", "x").rerun(mode="recorded"), "would change nothing"),
        (lambda r: r.fork_at(1).modify_state(result="x"), "of kind llm"),
        (lambda r: r.fork_at(2).modify_state(text="x"), "of kind tool"),
        (lambda r: r.fork().modify_state(result="x"), "which step"),
        (lambda r: r.fork_at(5).modify_state(text="x").modify_prompt("y").rerun(), "nothing would see the change"),
        (lambda r: r.rerun(live_tools=True), "no tool code"),
        (lambda r: r.rerun(mode="fast"), "mode must be one of"),
        (lambda r: r.resume().rerun(), "nothing to resume"),
        (lambda r: r.fork_at("1.3"), "TURN.STEP is for conversation:ID"),
        (lambda r: r.rerun(pin=False), "cannot test the model's alias"),
        (lambda r: r.fork().modify_config(temperature=float("nan")), "takes a number from 0 up"),
        (lambda r: r.fork().modify_config(max_tokens=-5), "takes a whole number from 1 up"),
        (lambda r: r.fork().with_tools(len).rerun(live_tools="false"), "is True or False"),
        (lambda r: r.fork().with_tools("lookup_order"), "'lookup_order' is not a named function"),
        (lambda r: r.rerun(allow_tools=[len]), "name as text"),
        (lambda r: r.fork().without_tools(["lookup_order"]), "must be text"),
        (lambda r: r.fork().with_tool_stub("lookup_order", lambda: 1), "with_tool_override"),
        (lambda r: r.fork_at(2).modify_state(error=ValueError()), "must be text"),
        (lambda r: r.fork_at(3).modify_state(tool_calls=[{"name": "a", "args": {}}]), "a mapping such as"),
        (lambda r: r.fork().modify_step_text(3, '{"tool_calls": [{"name": "a"}'), "not valid JSON"),
        (lambda r: r.fork().compare(r), "takes a rerun's result"),
    ],
)
def test_a_change_that_cannot_apply_is_an_error_before_any_request(shop, model, attempt, words):
    replay = shop.record()
    with pytest.raises(UsageError, match=words):
        attempt(replay)
    assert (model.requests, replay.store.children(replay.trace_id)) == ([], [])


def test_a_missing_key_names_its_variable_and_stores_nothing(shop, monkeypatch):
    replay = shop.record()
    monkeypatch.delenv("GEMINI_API_KEY")
    monkeypatch.delenv("GOOGLE_GEMINI_BASE_URL")
    with pytest.raises(UsageError, match="GEMINI_API_KEY"):
        replay.fork().modify_config(model="gemini-2.5-flash").rerun()
    assert replay.store.children(replay.trace_id) == []


def test_the_step_limit_lies_above_the_recorded_length(model):
    replay = from_corpus("pydantic-ai/poll")
    endless = replay.fork().modify_input("Poll job J-7 for a long time.").with_tool_stub("job_status", "busy")

    assert "no answer by live model call 28" in endless.rerun().comparison.reason
    assert endless.rerun(max_steps=50).output.endswith("busy")
