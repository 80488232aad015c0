"""Nothing runs, is sent or is spent unasked, and what ran is kept."""

import asyncio
import os
import re
import signal
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from spanreplay.errors import SpanreplayError, UsageError
from spanreplay.guard import replayable
from spanreplay.messages import ToolDefinition
from spanreplay.recording import Route
from spanreplay.replay import Replay
from tests.support.recordings import agent, asks, call, says
from tests.support.shop import POLICY, REFUND
from tests.support.staged import reply, staged
from tests.support.stand_in import HANG_UP, Answer


def test_an_agent_in_a_thread_of_the_tools_own_does_not_escape_the_replay(shop, model):
    @replayable(replay_class="read_only")
    def ask_billing(input: str) -> str:
        with ThreadPoolExecutor() as pool:
            return pool.submit(shop.agent("billing").run, REFUND).result().output

    replay = staged(agent(asks(call("ask_billing", input="?")), says("Done.")))

    result = replay.fork().with_tools(ask_billing).rerun(live_tools=True)

    assert (result.verdict, model.requests, shop.ran) == ("diverged", [], {})
    assert "would escape its rules" in result.steps[2].error
    assert ask_billing("after the replay").endswith("R-88213")


def test_a_key_given_for_a_rerun_stays_with_its_provider(live, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", live.url)
    steps = list(staged(agent(asks(call("look")), says("Done."))).steps())
    steps[3] = replace(steps[3], route=Route(provider="anthropic", api="anthropic_messages"))
    fallen_back = Replay(replace(staged(agent()).recording, steps=tuple(steps)))
    live.answers = [reply(look={}), Answer(400)]

    fallen_back.rerun(mode="live", base_url=f"{live.url}/own", api_key="own-key")

    assert [(seen.path, "own-key" in str(seen.headers)) for seen in live.seen] == [
        ("/own/chat/completions", True),
        ("/v1/messages", False),
    ]


def with_search():
    (start,) = agent(says("Done."))
    search = ToolDefinition("web_search", hosted={"type": "web_search"})
    blueprint = replace(start.step.blueprint, tools=(search,), route=Route(provider="openai", api="openai_responses"))
    start.step = replace(start.step, blueprint=blueprint)
    start.beneath[0].step = replace(start.beneath[0].step, route=blueprint.route)
    return staged([start])


def test_a_rebuilt_agent_has_a_hosted_tool_only_when_it_is_named():
    offered = [len(with_search().agent(allow_tools=names).blueprint.tools) for names in ([], ["web_search"])]
    assert offered == [0, 1]


def test_no_cap_can_be_kept_with_a_hosted_tool(live):
    with pytest.raises(UsageError, match="What web_search costs"):
        with_search().rerun(mode="live", allow_tools=["web_search"], max_cost=1)
    assert live.seen == []


@pytest.mark.parametrize(("failure", "attempts"), [(HANG_UP, 2), (Answer(429, headers={"Retry-After": "0"}), 4)])
def test_an_attempt_that_may_be_billed_counts_against_the_cap(live, monkeypatch, failure, attempts):
    monkeypatch.setattr("spanreplay.providers.client._FIRST_PAUSE", 0)
    live.answers = [failure]

    result = staged(agent(says("Done."))).rerun(mode="live", retries=3, max_cost=0.006)  # room for two at most

    assert (result.verdict, len(live.seen)) == ("failed", attempts)


def test_unanswered_calls_of_concurrent_runs_count_against_the_cap(live):
    live.answers = [HANG_UP]
    staged(agent(says("Done."))).fork().repeat(6, retries=0, max_cost=0.006)
    assert len(live.seen) == 2


def interrupting(after_calls):
    """A tool that presses Ctrl-C once that many runs are inside it, and then waits."""
    if os.name != "posix":
        pytest.skip("sends a signal to a thread")
    inside = []

    @replayable(replay_class="idempotent")
    async def refund_order(order_id: str, amount: float) -> str:
        inside.append(order_id)
        if len(inside) == after_calls:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        await asyncio.sleep(60)

    return refund_order


def test_ctrl_c_stores_every_repeat_that_had_begun(shop):
    replay = shop.record()
    with pytest.raises(KeyboardInterrupt):
        replay.fork_at(3).with_tools(interrupting(3)).repeat(3, live_tools=True)
    assert len(replay.store.children(replay.trace_id)) == 3


def test_ctrl_c_stops_a_rerun_inside_a_running_loop_as_in_a_notebook(shop, model):
    replay, loop = shop.record(), asyncio.new_event_loop()

    async def cell():
        with pytest.raises(KeyboardInterrupt):
            replay.fork_at(3).with_tools(interrupting(1)).rerun(live_tools=True)

    loop.run_until_complete(cell())
    loop.close()
    assert (len(model.requests), len(replay.store.children(replay.trace_id))) == (1, 1)


@pytest.fixture
def refusing(shop, monkeypatch, tmp_path):
    """Makes the store of a recorded run raise this at every write."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    replay = shop.record()

    def refuse(error):
        def write(*_):
            raise error

        monkeypatch.setattr(replay.store, "write", write)
        return replay

    return refuse


@pytest.mark.parametrize("error", [SpanreplayError("Full."), OSError("Gone."), KeyboardInterrupt()])
def test_repeats_that_cannot_be_stored_name_their_files(refusing, cli, error):
    report = refusing(error).fork_at(3).modify_prompt(POLICY).repeat(1).to_dict()

    files = re.findall(r"spanreplay import (\S+\.pb)", " ".join(report["notices"]))
    assert (report["stored"], report["verdict"], len(files)) == (False, "diverged", 2)
    assert report["trace_id"] in cli("import", *files, "--json").json["trace_ids"]


def test_an_interrupted_rerun_that_cannot_be_stored_names_its_file(refusing):
    fork, told = refusing(SpanreplayError("Full.")).fork().with_tools(interrupting(1)), []
    with pytest.raises(KeyboardInterrupt):
        fork.rerun(live_tools=True, say=told.append)
    assert "spanreplay import" in told[-1]


def test_a_fault_of_our_own_fails_the_rerun_and_keeps_what_was_paid_for(shop, monkeypatch):
    replay = shop.record()
    monkeypatch.setattr("spanreplay.replay.drivers.rebuilt.backend.ReplayBackend.use_tools", None)

    result = replay.rerun(mode="live")

    assert (result.verdict, sources_of(Replay.load(result.trace_id))) == ("failed", ["live", "live"])
    assert "The replay itself failed: TypeError" in result.error


def sources_of(replay):
    return [step.source for step in replay.steps()]
