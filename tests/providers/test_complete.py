import asyncio
import logging
import socket
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import pytest
from msgspec.structs import replace

from spanreplay.errors import UsageError
from spanreplay.messages import (
    Message,
    Parameters,
    Reasoning,
    Request,
    Response,
    Text,
    ToolDefinition,
    ToolResult,
)
from spanreplay.messages.shapes import SHAPES
from spanreplay.providers import ProviderError, choose_provider
from tests.support.sdk_types import request_faults
from tests.support.stand_in import HANG, HANG_UP, Answer

KEY = "test-key-0123456789-abcdefghij"
ASK = Request(model="gpt-4o", messages=(Message.user("hi"),), parameters=Parameters(max_tokens=9))


def reply(api="openai_chat", message=None):
    return Answer(200, SHAPES[api].write_response(Response(message=message or Message.assistant("hello"))))


def failure(status, message="no", **headers):
    return Answer(status, {"error": {"message": message}}, {name.replace("_", "-"): v for name, v in headers.items()})


def connect(name="openai", **options):
    return choose_provider(provider=None, api=None, host=None, model=None, asked_provider=name, **options)


def call(server, request=ASK, name="openai", **options):
    return asyncio.run(connect(name, **{"base_url": server.url, "api_key": KEY} | options).complete(request))


@pytest.mark.parametrize(
    ("name", "model_name", "logged"),
    [
        ("openai", "gpt-4o", "completions"),
        ("openai-responses", "gpt-4o", "responses"),
        ("anthropic", "claude-x", "messages"),
    ],
)
def test_a_conversation_with_tools(model, name, model_name, logged):
    provider = connect(name)
    request = Request(
        model=model_name, messages=(Message.user("The weather?"),), tools=(ToolDefinition("get_weather"),)
    )
    first = asyncio.run(provider.complete(provider.prepare(request, deterministic=True)[0])).response
    results = [Message.tool(ToolResult(f"{n} °C", c.id)) for n, c in enumerate(first.message.tool_calls)]
    request = replace(request, messages=(*request.messages, first.message, *results))
    second = asyncio.run(provider.complete(provider.prepare(request)[0])).response
    assert second.message.text.endswith("0 °C | 1 °C | 2 °C")
    assert (second.model, second.usage.output_tokens) == (f"{model_name}-2026-08-06", 24)
    assert [(e["api"], request_faults(provider.api, e["request"])) for e in model.exchanges] == [(logged, [])] * 2


@pytest.mark.parametrize(
    ("name", "url_variable", "key_variable", "path", "header"),
    [
        ("openai", "OPENAI_BASE_URL", "OPENAI_API_KEY", "/chat/completions", "authorization"),
        ("openrouter", "OPENROUTER_BASE_URL", "OPENROUTER_API_KEY", "/chat/completions", "authorization"),
        ("ollama", "OLLAMA_HOST", "OLLAMA_API_KEY", "/v1/chat/completions", "authorization"),
        ("azure", "AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_API_KEY", "/openai/v1/chat/completions", "api-key"),
        ("azure-responses", "AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_AD_TOKEN", "/openai/v1/responses", "authorization"),
        ("anthropic", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY", "/v1/messages", "x-api-key"),
        ("anthropic", "ANTHROPIC_BASE_URL", "ANTHROPIC_AUTH_TOKEN", "/v1/messages", "authorization"),
        (
            "gemini",
            "GOOGLE_GEMINI_BASE_URL",
            "GEMINI_API_KEY",
            "/v1beta/models/..%2Fm%3Fx:generateContent",
            "x-goog-api-key",
        ),
        ("bedrock", "AWS_ENDPOINT_URL", "AWS_BEARER_TOKEN_BEDROCK", "/model/..%2Fm%3Fx/converse", "authorization"),
    ],
)
def test_each_service_gets_its_own_path_and_only_its_own_key(
    server, setenv, name, url_variable, key_variable, path, header
):
    setenv(**{"OPENAI_API_KEY": "other", url_variable: server.url + "/", key_variable: KEY + "\n"})
    provider = connect(name)
    server.answers = [reply(provider.api)]
    completion = asyncio.run(provider.complete(replace(ASK, model="../m?x")))
    (seen,) = server.seen
    assert (seen.path, completion.response.message.text) == (path, "hello")
    with_keys = {name: value for name, value in seen.headers.items() if KEY in value or "other" in value}
    assert with_keys == {header: f"Bearer {KEY}" if header == "authorization" else KEY}
    assert request_faults(provider.api, seen.body) == []


def test_a_model_name_cannot_lead_to_another_path(server):
    with pytest.raises(UsageError, match="not the name of a model"):
        call(server, replace(ASK, model=".."), "bedrock")
    assert server.seen == []


def test_bedrock_requests_are_signed_as_they_are_sent(server, setenv, caplog):
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    keys = {
        "AWS_ACCESS_KEY_ID": "AKIDDUMMY",
        "AWS_SECRET_ACCESS_KEY": "dummy-secret",
        "AWS_SESSION_TOKEN": "dummy-token",
    }
    setenv(AWS_REGION="eu-west-1", **keys)
    server.answers = [reply("bedrock_converse")]
    with caplog.at_level(logging.DEBUG):
        call(
            server,
            replace(ASK, model="arn:aws:bedrock:eu-west-1:1:inference-profile/eu.m-v1:0"),
            "bedrock",
            api_key=None,
        )
    assert "CanonicalRequest" in caplog.text
    assert not any(key in caplog.text for key in keys.values())
    (seen,) = server.seen
    signed = {name: seen.headers[name] for name in ("x-amz-date", "x-amz-security-token")}
    received = AWSRequest("POST", server.url + seen.path, signed, seen.raw)
    received.context["timestamp"] = signed["x-amz-date"]
    signer = SigV4Auth(Credentials(*keys.values()), "bedrock", "eu-west-1")
    signature = signer.signature(signer.string_to_sign(received, signer.canonical_request(received)), received)
    assert seen.headers["authorization"].endswith(f"Signature={signature}")


def test_a_server_of_the_users_own_needs_no_key_and_no_proxy(server, setenv):
    setenv(HTTP_PROXY="http://127.0.0.1:9", http_proxy="http://127.0.0.1:9", NO_PROXY="", no_proxy="")
    server.answers = [reply()]
    call(server, api_key=None)
    assert "authorization" not in server.seen[0].headers


def test_awkward_text_arrives_as_it_is(server):
    server.answers = [reply()]
    call(server, replace(ASK, messages=(Message.user("a\0\ud83e東"),)))
    assert server.seen[0].body["messages"][0]["content"] == "a\0\ud83e東"


def test_every_call_gets_an_id_of_its_own(server):
    calls = [{"id": call_id, "function": {"name": "f", "arguments": "{}"}} for call_id in ("a", "a", "", None)]
    server.answers = [Answer(200, {"choices": [{"message": {"tool_calls": calls}}]})]
    ids = [made.id for made in call(server).response.message.tool_calls]
    assert (ids[0], len(set(ids)), all(ids)) == ("a", 4, True)


def test_passing_failures_are_retried_after_the_wait_that_was_asked_for(server, pauses):
    server.answers = [
        failure(429, retry_after="7"),
        failure(503, retry_after_ms="250"),
        Answer(429, {"error": {"details": [{"retryDelay": "3s"}]}}),
        failure(529, retry_after=formatdate(time.time() - 5, usegmt=True)),
        failure(500, retry_after="soon"),
        HANG_UP,
        reply(),
    ]
    assert call(server, retries=6).response.message.text == "hello"
    assert pauses[:4] == [7, 0.25, 3, 0]
    assert all(6 <= pause <= 8 for pause in pauses[4:])


@pytest.mark.parametrize(
    ("answer", "attempts", "words"),
    [
        (failure(500, "It broke."), 3, "answered 500: It broke."),
        (Answer(502, b"<h1>Bad\x1b[2J gateway</h1>" + b"x" * 9000), 3, "Bad .2J gateway"),
        (failure(500, x_should_retry="false"), 1, "answered 500"),
        (failure(404, "No such model"), 1, "No such model"),
        (failure(401), 1, "Check OPENAI_API_KEY"),
        (failure(429, retry_after="3600"), 1, "left alone for 3600 s"),
        (Answer(429, {"error": {"message": "Pay.", "code": "insufficient_quota"}}), 1, "Pay."),
        (Answer(200, {"error": {"message": "Upstream", "metadata": {"raw": "full"}}}), 1, r"Upstream \(full\)"),
        (Answer(200, b"<html>Sign in</html>"), 1, "not answer with a JSON object.*Check base_url"),
        (Answer(200, {"choices": []}), 1, "cannot be read: a response has no choices"),
        (Answer(307, b"", {"Location": "/elsewhere"}), 1, "redirect is not followed"),
    ],
)
def test_a_failure_carries_the_status_and_the_providers_words(server, pauses, answer, attempts, words):
    server.answers = [answer]
    with pytest.raises(ProviderError, match=words) as raised:
        call(server)
    assert (raised.value.status, len(server.seen)) == (answer.status, attempts)
    assert str(raised.value).isprintable()
    assert len(str(raised.value)) < 1200


def test_a_request_with_a_hosted_tool_is_not_repeated_once_it_may_have_run(server, pauses):
    server.answers = [failure(429), failure(500), reply("openai_responses")]
    with pytest.raises(ProviderError, match="500"):
        call(server, replace(ASK, tools=(ToolDefinition("mcp", hosted={"type": "mcp"}),)), "openai-responses")
    assert [seen.body["tools"] for seen in server.seen] == [[{"type": "mcp"}]] * 2


def test_a_server_that_is_not_there(pauses):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        provider = connect(base_url=f"http://127.0.0.1:{unheard.getsockname()[1]}")
        with pytest.raises(ProviderError, match=r"cannot be reached.*Check base_url") as raised:
            asyncio.run(provider.complete(ASK))
    assert (raised.value.status, len(pauses)) == (None, 2)


def test_a_silent_server_times_out(server, setenv):
    setenv(SPANREPLAY_PROVIDER_TIMEOUT="0.1", SPANREPLAY_PROVIDER_RETRIES="0")
    server.answers = [HANG]
    with pytest.raises(ProviderError, match=r"did not answer within 0\.1 s"):
        call(server)


def test_cancelling_closes_the_connection(server):
    server.answers = [HANG]

    async def cancel():
        task = asyncio.create_task(connect(base_url=server.url).complete(ASK))
        while not server.seen and not task.done():
            await asyncio.sleep(0.01)
        task.cancel()
        await task

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(cancel())
    assert (server.client_left.wait(30), len(server.seen)) == (True, 1)


def test_one_provider_serves_many_threads_and_loops(server):
    server.answers = [lambda seen: reply(message=Message.assistant(seen.body["model"]))]
    provider, names = connect(base_url=server.url), [f"m{n}" for n in range(8)]
    with ThreadPoolExecutor(4) as pool:
        completions = pool.map(lambda name: asyncio.run(provider.complete(replace(ASK, model=name))), names)
    assert [completion.response.message.text for completion in completions] == names


def test_no_secret_reaches_a_message_a_repr_or_a_log(server, caplog):
    url = server.url.replace("//", "//ann:pass-word@") + "/v1?code=query-secret&api-version=1"
    provider = connect("anthropic", base_url=url, api_key=KEY)
    server.answers = [
        lambda seen: failure(401, f"Wrong key test-k********ghij in {seen.headers} at {seen.path}"),
        reply("anthropic_messages", Message.assistant(f"Your key is {KEY}")),
    ]
    with caplog.at_level(logging.DEBUG), pytest.raises(ProviderError) as raised:
        asyncio.run(provider.complete(ASK))
    shown = [
        *traceback.format_exception(raised.value),
        *(raised.value.words, caplog.text, repr(provider), repr(vars(provider)), provider.endpoint),
        repr(asyncio.run(provider.complete(ASK))),
    ]
    assert server.seen[0].path == "/v1/messages?code=query-secret&api-version=1"
    assert "HTTP Request" in caplog.text
    for secret in (KEY, "ghij", "pass-word", "query-secret", server.seen[0].headers["authorization"]):
        assert secret not in "".join(shown)


def refusing(words):
    """Refuses one key at a time, as the real services do."""

    def answer(seen):
        return next((failure(400, message) for key, message in words.items() if key in seen.body), reply())

    return answer


def test_deterministic_mode_goes_on_without_what_the_model_refuses_and_says_so(server):
    unsupported = (
        "Unsupported value: 'temperature' does not support 0 with this model. Only the default (1) is supported."
    )
    server.answers = [refusing({"temperature": unsupported, "seed": "seed: Extra inputs are not permitted"})]
    provider = connect(base_url=server.url)
    request, _ = provider.prepare(replace(ASK, model="novel"), deterministic=True)
    first, second = (asyncio.run(provider.complete(request)) for _ in range(2))
    assert first.request == second.request == replace(ASK, model="novel")
    assert (
        first.notes
        == second.notes
        == ("temperature was left out: novel refused it.", "seed was left out: novel refused it.")
    )
    assert len(server.seen) == 4  # the second call asks only once


@pytest.mark.parametrize(
    ("words", "left"),
    [
        ("`temperature` and `top_p` cannot both be specified for this model.", {"temperature", "stop"}),
        ("Unsupported parameter: 'stop' is not supported with this model.", {"temperature", "top_p"}),
        ("Unexpected keys in the request: {'top_p', 'temperature'}", {"stop"}),
    ],
)
def test_only_what_was_refused_is_left_out(server, words, left):
    server.answers = [failure(400, words), reply()]
    call(server, replace(ASK, parameters=Parameters(temperature=0.5, top_p=0.5, stop=("x",))))
    assert server.seen[1].body.keys() - {"model", "messages"} == left


@pytest.mark.parametrize(
    "words",
    [
        "Invalid 'temperature': decimal above maximum value. Expected a value <= 2, but got 9 instead.",
        "max_completion_tokens is too large: this model supports at most 8.",
        "The messages are malformed.",
    ],
)
def test_any_other_400_is_the_users_to_see(server, words):
    server.answers = [failure(400, words), reply()]
    with pytest.raises(ProviderError) as raised:
        call(server, replace(ASK, parameters=Parameters(temperature=9, max_tokens=9)))
    assert raised.value.words == words


@pytest.mark.parametrize(
    ("model_name", "first", "second"),
    [("gpt-4o", "max_completion_tokens", "max_tokens"), ("qwen3", "max_tokens", "max_completion_tokens")],
)
def test_the_output_cap_is_respelled_and_never_dropped(server, model_name, first, second):
    server.answers = [refusing({first: f"Unsupported parameter: '{first}'."})]
    (note,) = call(server, replace(ASK, model=model_name)).notes
    assert [(seen.body.get(first), seen.body.get(second)) for seen in server.seen] == [(9, None), (None, 9)]
    assert f"sent as {second}" in note
    server.answers = [refusing(dict.fromkeys((first, second), f"Neither {first} nor {second} is supported."))]
    with pytest.raises(ProviderError):
        call(server, replace(ASK, model=model_name))


def test_reasoning_that_a_server_gives_but_does_not_take_back(server):
    server.answers = [failure(400, "property 'reasoning_content' is unsupported"), reply()]
    thought = Message("assistant", (Reasoning("hm", api="openai_chat"), Text("a")))
    completion = call(server, replace(ASK, model="qwen3", messages=(thought,)))
    assert (completion.request.messages, len(completion.notes)) == ((Message.assistant("a"),), 1)


def test_a_model_that_takes_tools_only_without_reasoning(server):
    words = (
        "Function tools with reasoning_effort are not supported. Use /v1/responses or set reasoning_effort to 'none'."
    )
    server.answers = [failure(400, words), reply()]
    completion = call(server, replace(ASK, model="gpt-5.6", tools=(ToolDefinition("f"),)))
    assert (server.seen[1].body["reasoning_effort"], len(completion.notes)) == ("none", 1)
