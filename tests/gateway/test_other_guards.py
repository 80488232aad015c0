"""Guards beside `@replayable`: the TypeScript one, those made at run time, and one in any other language."""

import json
import os
from functools import partial
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest

from spanreplay.guard import guard_dispatcher, replayable
from spanreplay.recording.read import read_trace
from spanreplay.replay import Replay
from spanreplay.replay.drivers.gateway import rerun_callable, rerun_command
from tests.project.manual import ROOT, blocks
from tests.support.corpus import application_trace
from tests.support.own_code import loop, why
from tests.support.recordings import MODEL, PROMPT, agent, asks, call, says
from tests.support.staged import staged
from tests.support.typescript import PACKAGE, node

__all__ = ["node"]

FORK = staged(agent(asks(call("find", sku="A", result="two left"), call("pay", sku="A")), says("Done."))).fork()
INVENTORY = """
import { appendFileSync } from "node:fs";
export const checkStock = ({ sku }) => (appendFileSync("ran", "check_stock "), { sku, on_hand: 2 });
export const placeOrder = () => appendFileSync("ran", "place_order ");
"""


@pytest.fixture
def recipe(node, tmp_path, monkeypatch):
    """Replays a run of the Vercel AI SDK through the manual's program, with one piece of it replaced."""
    (program,) = blocks(ROOT / "docs/guards.md", "js")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "inventory.mjs").write_text(INVENTORY)
    (tmp_path / "ran").touch()
    (tmp_path / "node_modules").mkdir()
    for package in (PACKAGE / "node_modules").iterdir():
        (tmp_path / "node_modules" / package.name).symlink_to(package)
    (tmp_path / "node_modules/spanreplay").symlink_to(PACKAGE)
    fork = Replay(read_trace(application_trace("vercel-restock"))).fork()

    def rerun(old="", new="", **options):
        assert old in program
        (tmp_path / "agent.mjs").write_text(program.replace(old, new))
        return rerun_command(fork, [node, "agent.mjs"], **options), (tmp_path / "ran").read_text().split()

    return rerun


@pytest.mark.subprocess
@pytest.mark.parametrize(("live_tools", "expected"), [(False, []), (True, ["check_stock"])])
def test_the_manuals_typescript_program(recipe, model, live_tools, expected):
    result, ran = recipe(live_tools=live_tools)
    assert (result.verdict, ran, model.requests) == ("identical", expected, []), why(result) + result.command_output


@pytest.mark.subprocess
def test_a_changed_prompt_in_typescript_is_caught_at_its_step(recipe):
    result, ran = recipe("above 10", "above 20")
    assert (result.verdict, ran) == ("diverged", [])
    assert "step 1" in why(result)


def post(path, body, **headers):
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    try:
        urlopen(Request(os.environ["SPANREPLAY_GATEWAY"] + path, json.dumps(body).encode(), named)).close()
    except HTTPError as refusal:
        refusal.close()


@pytest.mark.parametrize(
    ("client", "advice"),
    [
        ("ai/7.1.5 ai-sdk/provider-utils/5.0.92 runtime/node.js/22", "guardTools(tools)"),
        ("OpenAI/JS 6.1.0", 'replayable("find", fn)'),
        ("AsyncOpenAI/Python 3.76.1", "@replayable"),
        ("OpenAI/Go 3.1.0", "the guard protocol"),
    ],
)
def test_advice_is_in_the_programs_language(client, advice):
    turns = [{"role": "system", "content": PROMPT}, {"role": "user", "content": "Help me."}]
    body = {"model": MODEL, "messages": turns}
    error = rerun_callable(FORK, lambda _: post("/v1/chat/completions", body, user_agent=client)).error
    assert advice in error
    assert "spanreplay mcp" in error
    assert ("@replayable" in error) == ("Python" in client)


@pytest.mark.parametrize(
    ("topic", "version", "words"), [("declare", "2", "version 2 of the guard protocol"), ("skip", "1", "is no message")]
)
def test_a_message_that_is_not_of_this_protocol_fails_the_run(topic, version, words):
    message = {"name": "find", "replay_class": "read_only"}
    result = rerun_callable(FORK, lambda _: post(f"/guard/{topic}", message, spanreplay_guard_protocol=version))
    assert result.verdict == "failed"
    assert words in result.error


@pytest.mark.parametrize(("live_tools", "expected"), [(False, []), (True, ["find"])])
def test_a_dispatcher_guards_the_tools_that_it_is_told_of(live_tools, expected):
    ran = []

    def call_tool(context, name, arguments):
        ran.append(name)
        return "two left"

    def program(text):
        guarded = guard_dispatcher(call_tool, ["find", "pay"], replay_classes={"find": "read_only"})
        find = lambda **given: guarded({"user": 7}, "find", given)  # noqa: E731
        return loop(text, find=find, pay=lambda **given: guarded(None, arguments=given, name="pay"))

    result = rerun_callable(FORK, program, live_tools=live_tools)
    assert (result.verdict, ran) == ("identical", expected), why(result)


def test_outside_a_replay_a_dispatcher_is_only_called():
    assert guard_dispatcher(lambda name, arguments: [name, arguments], ["find"])("pay", {}) == ["pay", {}]


def test_a_guard_can_be_made_of_a_partial_while_the_program_runs():
    def call_tool(name, **arguments):
        pytest.fail("it ran")

    def program(text):
        return loop(text, **{name: replayable(partial(call_tool, name), name=name) for name in ("find", "pay")})

    assert rerun_callable(FORK, program).verdict == "identical"
