import pytest

from spanreplay.errors import UsageError
from spanreplay.replay.engine.spelling import carried_up
from tests.support.corpus import REPLAYABLE
from tests.support.shop import from_corpus, sources
from tests.support.wire_facts import requests_of

SUBAGENTS = [name for name in REPLAYABLE if name.endswith("/subagent")]
HANDOFFS = [name for name in REPLAYABLE if name.endswith("/handoff")]


def second_agent(replay):
    agent = [step for step in replay.steps() if step.kind == "agent"][1]
    return agent, [step for step in replay.steps() if step.parent == agent.index]


def prompts(model):
    return [request["turns"][0][1] for request in requests_of(model.exchanges)]


@pytest.mark.parametrize("name", SUBAGENTS)
def test_a_fork_inside_a_sub_agent_reruns_its_rest_and_carries_the_answer_up(name, model):
    replay = from_corpus(name)
    _, (_, lookup, _) = second_agent(replay)

    result = replay.fork_at(lookup.index).modify_prompt("Be terse.").modify_state(result="unpaid").rerun()

    assert sources(result, "llm") == ["recorded", "recorded", "live", "live", "live"]
    assert prompts(model) == ["Be terse.", *[replay.inspect(0).blueprint.system] * 2]
    assert "unpaid" in result.steps[2].result
    assert "unpaid" in result.output
    assert result.diverged_at == lookup.index


def test_a_sub_agent_called_as_recorded_is_served_as_recorded(shop, model):
    fork = from_corpus("pydantic-ai/subagent").fork().modify_prompt("Be terse.").with_tools(shop.lookup_order)

    result = fork.rerun(live_tools=True)

    assert prompts(model) == ["Be terse."] * 3
    assert sources(result, "tool") == ["recorded", "recorded", "live"]


def test_a_step_inside_a_served_sub_agent_cannot_be_edited_from_outside():
    with pytest.raises(UsageError, match="Fork at step 5"):
        from_corpus("pydantic-ai/subagent").fork_at(1).modify_state(5, result="x").rerun()


@pytest.mark.parametrize("name", HANDOFFS)
def test_a_change_stays_with_its_agent_across_a_handoff(name, model):
    replay = from_corpus(name)
    first, (target, (asks, *_)) = replay.inspect(0), second_agent(replay)

    before = replay.fork().modify_prompt("Be terse.").rerun()
    sent_before = prompts(model)
    model.forget()
    after = replay.fork_at(asks.index).modify_prompt("Be terse.").rerun()

    assert (sent_before[0], set(sent_before[1:])) == ("Be terse.", {target.blueprint.system})
    assert set(prompts(model)) == {"Be terse."}
    assert after.steps[1].request.system == first.blueprint.system
    assert before.steps[target.index].handoff_from == target.handoff_from
    assert before.verdict == after.verdict == "identical"


def test_an_agent_that_no_longer_hands_over_is_not_followed_by_the_other(model):
    result = from_corpus("openai-agents-openinference/handoff").fork().modify_input("Hello").rerun()
    assert ([step.kind for step in result.steps], result.verdict) == (["agent", "llm"], "diverged")


def test_a_fork_in_a_chain_reruns_one_agent_and_says_so(model):
    result = from_corpus("fastaiagent/chain").fork_at(0).modify_input("Hello").rerun()

    assert len(model.requests) == 1
    assert sources(result, "llm") == ["live", "stale", "stale", "stale"]
    assert (result.verdict, result.output) == ("answer_changed", "You said: Hello")
    assert "support (step 2) was served as recorded, and is stale" in result.notices[0]


@pytest.mark.parametrize(
    ("result", "carried"),
    [
        ("old\né", 'new "one"'),
        ("Billing says: old\né.", 'Billing says: new "one".'),
        ('{"result": "old\\né"}', '{"result": "new \\"one\\""}'),
        ('{"result": "old\\n\\u00e9"}', '{"result": "new \\"one\\""}'),
        ("{'result': 'old\\né'}", "{'result': 'new \"one\"'}"),
        ("a summary", None),
    ],
)
def test_an_answer_is_carried_up_in_the_wrapping_that_the_tool_gave_it(result, carried):
    assert carried_up(result, "old\né", 'new "one"') == carried
