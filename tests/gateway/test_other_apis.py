"""Programs on Gemini's and Bedrock's own APIs, through the official clients."""

import json
import os

import botocore.session
import pytest
from botocore.config import Config
from google import genai
from msgspec.structs import replace

from spanreplay.guard import replayable
from spanreplay.messages import Message, Response, Usage
from spanreplay.messages.shapes import SHAPES
from spanreplay.recording import Route
from spanreplay.replay import Replay
from spanreplay.replay.drivers.gateway import rerun_callable
from tests.support.own_code import why
from tests.support.recordings import PROMPT, agent, asks, call, fails, says
from tests.support.staged import staged
from tests.support.stand_in import Answer

GEMINI = "gemini-2.5-flash"
CLAUDE = "arn:aws:bedrock:us-east-1:123456789012:inference-profile/us.anthropic.claude-sonnet-4-5-20250929-v1:0"


def gemini_loop(tool, prompt, streamed):
    turns = [{"role": "user", "parts": [{"text": "Help me."}]}]
    config = {"system_instruction": prompt, "automatic_function_calling": {"disable": True}}
    with genai.Client() as client:
        while True:
            asked = {"model": GEMINI, "contents": turns, "config": config}
            models = client.models
            (reply,) = models.generate_content_stream(**asked) if streamed else [models.generate_content(**asked)]
            if not reply.function_calls:
                return reply.text
            results = [{"name": one.name, "response": tool(**one.args)} for one in reply.function_calls]
            parts = [{"function_response": result} for result in results]
            turns += [reply.candidates[0].content, {"role": "user", "parts": parts}]


def bedrock_loop(tool, prompt, streamed):
    config = Config(retries={"mode": "standard", "total_max_attempts": 1})
    client = botocore.session.Session().create_client("bedrock-runtime", "us-east-1", config=config)
    turns = [{"role": "user", "content": [{"text": "Help me."}]}]
    while True:
        asked = {"modelId": CLAUDE, "system": [{"text": prompt}], "messages": turns}
        if streamed:
            block = joined(client.converse_stream(**asked)["stream"])
        else:
            (block,) = client.converse(**asked)["output"]["message"]["content"]
        if "text" in block:
            return block["text"]
        result = {"toolUseId": block["toolUse"]["toolUseId"], "content": [{"json": tool(**block["toolUse"]["input"])}]}
        turns += [{"role": "assistant", "content": [block]}, {"role": "user", "content": [{"toolResult": result}]}]


def joined(stream):
    events = {kind: event for item in stream for kind, event in item.items()}
    assert events.keys() >= {"messageStart", "contentBlockStop", "messageStop", "metadata"}
    delta = events["contentBlockDelta"]["delta"]
    if "text" in delta:
        return delta
    start = events["contentBlockStart"]["start"]["toolUse"]
    return {"toolUse": start | {"input": json.loads(delta["toolUse"]["input"])}}


PROGRAMS = {
    "gemini": (gemini_loop, "gcp.gemini", GEMINI, "GOOGLE_GEMINI_BASE_URL", "GOOGLE_API_KEY"),
    "bedrock_converse": (bedrock_loop, "aws.bedrock", CLAUDE, "AWS_ENDPOINT_URL", "AWS_BEARER_TOKEN_BEDROCK"),
}


@pytest.fixture(params=PROGRAMS)
def api(request, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    return request.param


def rerun(api, *parts, prompt=PROMPT, streamed=False, **options):
    loop, provider, model, *_ = PROGRAMS[api]
    (root,) = agent(*parts or (asks(call("weather", city="東京", result={"sky": "fog"})), says("Foggy.")))
    route = Route(provider=provider, api=api)
    root.step = replace(root.step, blueprint=replace(root.step.blueprint, route=route, model=model))
    recording = staged([root]).recording
    steps = [on_route(step, route, model) if step.kind == "llm" else step for step in recording.steps]

    @replayable
    def weather(city: str) -> dict: ...

    fork = Replay(replace(recording, steps=tuple(steps))).fork()
    return rerun_callable(fork, lambda _: loop(weather, prompt, streamed), **options)


def on_route(step, route, model):
    return replace(step, route=route, response=step.response and replace(step.response, model=model))


@pytest.mark.parametrize("streamed", [False, True])
def test_a_program_replays_on_its_own_wire_with_no_key(api, streamed):
    result = rerun(api, streamed=streamed)
    assert (result.verdict, result.returned) == ("identical", "Foggy."), why(result) + result.command_output


def test_a_changed_prompt_is_caught_and_the_client_is_told(api):
    result = rerun(api, prompt="Be brief.")
    assert result.verdict == "diverged"
    assert "step 1" in why(result)
    assert "spanreplay stopped this replay" in str(result.raised)


def test_a_recorded_failure_is_served(api):
    result = rerun(api, fails("The model is overloaded.", status=503))
    assert result.verdict == "identical", why(result)
    assert "The model is overloaded." in str(result.raised)


def test_a_live_call_goes_to_the_same_api_with_the_real_key(api, live, monkeypatch):
    *_, address, key = PROGRAMS[api]
    monkeypatch.setenv(address, live.url)
    monkeypatch.setenv(key, "the-real-key-0123456789")
    response = Response(message=Message.assistant("Clear."), finish_reason="stop", usage=Usage(9, 2))
    live.answers = [Answer(body=SHAPES[api].write_response(response))]

    result = rerun(api, prompt="Be brief.", streamed=True, mode="live")

    (seen,) = live.seen
    assert (result.returned, SHAPES[api].read_request(seen.body).system) == ("Clear.", "Be brief.")
    assert seen.path.endswith((f"/{GEMINI}:generateContent", "/converse"))
    assert os.environ[key] in str(seen.headers)
