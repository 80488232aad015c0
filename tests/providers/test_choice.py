"""Choosing sends nothing, so the hosts named here are never called."""

import subprocess
import sys

import pytest

from spanreplay.errors import UsageError
from spanreplay.providers import choose_provider

KEYS = dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"), "k")
AZURE = "acme.openai.azure.com"
AZURE_SETTINGS = {"AZURE_OPENAI_ENDPOINT": f"https://{AZURE}/", "AZURE_OPENAI_API_KEY": "k"}
BEDROCK_SETTINGS = {"AWS_REGION": "eu-west-1", "AWS_BEARER_TOKEN_BEDROCK": "k"}
CHAT, RESPONSES, MESSAGES = "openai_chat", "openai_responses", "anthropic_messages"


def choose(provider=None, api=None, host=None, model=None, **asked):
    return choose_provider(provider=provider, api=api, host=host, model=model, **asked)


def where(provider):
    return provider.name, provider.api, provider.host


@pytest.mark.parametrize(
    ("recorded", "wanted"),
    [
        (("openai", None, None, "gpt-4o"), ("openai", CHAT, "api.openai.com")),
        (("OpenAI", RESPONSES, "API.openai.com:443", "novel"), ("openai", RESPONSES, "api.openai.com")),
        (("openai.responses", None, None, "o3"), ("openai", RESPONSES, "api.openai.com")),
        ((None, None, None, "claude-haiku-4-5"), ("anthropic", MESSAGES, "api.anthropic.com")),
        ((None, None, None, "anthropic:claude-haiku-4-5"), ("anthropic", MESSAGES, "api.anthropic.com")),
        (("anthropic", CHAT, None, "claude-haiku-4-5"), ("anthropic", MESSAGES, "api.anthropic.com")),
        (("google", None, None, "gemini-3-pro"), ("gcp.gemini", "gemini", "generativelanguage.googleapis.com")),
        (
            ("aws.bedrock", None, None, "x"),
            ("aws.bedrock", "bedrock_converse", "bedrock-runtime.eu-west-1.amazonaws.com"),
        ),
        (("openai", RESPONSES, AZURE, "prod"), ("azure.ai.openai", RESPONSES, AZURE)),
        (("az.ai.openai", None, None, "prod"), ("azure.ai.openai", CHAT, AZURE)),
        (("openai", CHAT, "openrouter.ai", "qwen/qwen3"), ("openrouter", CHAT, "openrouter.ai")),
    ],
)
def test_a_run_goes_back_to_where_it_was_made(setenv, recorded, wanted):
    setenv(**KEYS, **AZURE_SETTINGS, **BEDROCK_SETTINGS, OPENROUTER_API_KEY="k")
    assert where(choose(*recorded)) == wanted


ELSEWHERE = [
    (("openai", CHAT, "llm.corp.invalid:8000", "gpt-4o"), "OPENAI_BASE_URL"),
    (("openai", CHAT, "api.openai.com.corp.invalid", "gpt-4o"), "OPENAI_BASE_URL"),
    (("openai", CHAT, "eu.api.openai.com", "gpt-4o"), "OPENAI_BASE_URL"),
    (("openai", CHAT, None, "llama3:8b"), "OPENAI_BASE_URL"),
    (("openai", CHAT, None, "gpt-oss-20b"), "OPENAI_BASE_URL"),
    (("groq", CHAT, None, "gpt-4o"), "OPENAI_BASE_URL"),
    ((None, None, None, None), "OPENAI_BASE_URL"),
    ((None, CHAT, None, "claude-haiku-4-5"), "OPENAI_BASE_URL"),
    (("anthropic", CHAT, "litellm.corp.invalid", "claude-haiku-4-5"), "OPENAI_BASE_URL"),
    (("openai", CHAT, AZURE, "gpt-4o"), "AZURE_OPENAI_ENDPOINT"),
    (("azure.ai.openai", CHAT, None, "gpt-4o"), "AZURE_OPENAI_ENDPOINT"),
    (("ollama", None, "localhost:11434", "llama3"), "OLLAMA_BASE_URL"),
    (("anthropic", MESSAGES, "proxy.corp.invalid", "claude-haiku-4-5"), "ANTHROPIC_BASE_URL"),
    (("gcp.vertex_ai", "gemini", None, "gemini-3-pro"), "GOOGLE_GEMINI_BASE_URL"),
    (("aws.bedrock", None, "bedrock-runtime.us-east-1.amazonaws.com", "x"), "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"),
]


@pytest.mark.parametrize(("recorded", "variable"), ELSEWHERE)
def test_a_run_from_elsewhere_goes_only_where_the_user_says(setenv, recorded, variable):
    setenv(**KEYS, **BEDROCK_SETTINGS)
    with pytest.raises(UsageError, match=f"Set {variable} .* --provider"):
        choose(*recorded)
    setenv(**{variable: "http://127.0.0.1:9"})
    assert choose(*recorded).host == "127.0.0.1:9"


def test_a_variable_that_names_the_default_host_is_not_asking(setenv):
    setenv(**KEYS, OPENAI_BASE_URL="https://api.openai.com/v1")
    with pytest.raises(UsageError, match="--provider openai"):
        choose("openai", CHAT, "llm.corp.invalid", "gpt-4o")
    assert choose("openai", CHAT, "llm.corp.invalid", "gpt-4o", asked_provider="openai").host == "api.openai.com"


@pytest.mark.parametrize("recorded", [("openai", CHAT, AZURE, "prod"), ("azure", CHAT, None, "prod")])
def test_azure_may_be_reached_through_openais_variables(setenv, recorded):
    setenv(**KEYS, OPENAI_BASE_URL=f"https://{AZURE}/openai/v1")
    provider = choose(*recorded)
    assert (provider.host, provider.takes_revisions) == (AZURE, False)


def test_the_users_own_azure_resource_serves_a_run_from_another(setenv):
    setenv(**AZURE_SETTINGS)
    assert choose("openai", CHAT, "production.openai.azure.com", "prod").host == AZURE


@pytest.mark.parametrize(
    ("asked", "wanted"),
    [
        ({"asked_model": "gpt-5"}, ("openai", RESPONSES)),
        ({"asked_model": "novel"}, ("openai", RESPONSES)),
        ({"asked_provider": "openai"}, ("openai", RESPONSES)),
        ({"asked_provider": "openai-chat"}, ("openai", CHAT)),
        ({"asked_model": "claude-opus-4-7"}, ("anthropic", MESSAGES)),
        ({"asked_model": "gemini-3-pro"}, ("gcp.gemini", "gemini")),
        ({"asked_model": "us.anthropic.claude-haiku-4-5-v1:0"}, ("aws.bedrock", "bedrock_converse")),
        ({"asked_model": "ollama:llama3:8b"}, ("ollama", RESPONSES)),
        ({"asked_provider": "azure", "asked_model": "claude-opus-4-7"}, ("azure.ai.openai", RESPONSES)),
    ],
)
def test_a_run_keeps_its_api_until_the_user_asks_for_another(setenv, asked, wanted):
    setenv(**KEYS, **AZURE_SETTINGS, **BEDROCK_SETTINGS)
    assert where(choose("openai", RESPONSES, None, "gpt-4o", **asked))[:2] == wanted


@pytest.mark.parametrize("recorded", [("openai", CHAT, "llm.corp.invalid", "prod"), ("azure", CHAT, None, "prod")])
def test_another_model_of_the_same_maker_does_not_move_a_run_to_the_default_host(setenv, recorded):
    setenv(**KEYS)
    with pytest.raises(UsageError, match="unasked"):
        choose(*recorded, asked_model="gpt-5")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"provider": "openai"}, "Set OPENAI_API_KEY"),
        ({"provider": "anthropic"}, "Set ANTHROPIC_API_KEY"),
        ({"provider": "gemini"}, "GEMINI_API_KEY"),
        ({"provider": "openai", "host": "openrouter.ai"}, "Set OPENROUTER_API_KEY"),
        ({"provider": "azure", "base_url": f"https://{AZURE}"}, "Set AZURE_OPENAI_API_KEY"),
        ({"provider": "bedrock"}, "Set AWS_REGION"),
        ({"asked_provider": "azure"}, "Set AZURE_OPENAI_ENDPOINT"),
        ({"asked_provider": "vllm"}, "no provider 'vllm'.*OPENAI_BASE_URL"),
        ({"model": "gpt-4o", "asked_provider": "anthropic"}, "does not serve 'gpt-4o'.*--model"),
        ({"asked_provider": "openai", "asked_model": "anthropic:x"}, "Give one"),
        ({"base_url": "localhost:8000"}, "base_url is not an address"),
        ({"base_url": "http://localhost:port"}, "base_url is not an address"),
        ({"base_url": "http://localhost", "timeout": 0}, "timeout must be"),
        ({"base_url": "http://localhost", "retries": -1}, "retries must be"),
    ],
)
def test_what_is_missing_or_wrong_is_named(setenv, arguments, words):
    setenv(OPENAI_API_KEY=" ", OPENAI_BASE_URL="")
    with pytest.raises(UsageError, match=words):
        choose(**arguments)


def test_bedrock_without_credentials_names_the_variables(setenv):
    setenv(AWS_REGION="eu-west-1")
    with pytest.raises(UsageError, match=r"AWS_BEARER_TOKEN_BEDROCK.*AWS_ACCESS_KEY_ID"):
        choose("bedrock")
    setenv(AWS_PROFILE="absent")
    with pytest.raises(UsageError, match="absent"):
        choose("bedrock")


def test_bedrock_without_its_extra_says_how_to_get_it(setenv, monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore", None)
    setenv(AWS_REGION="eu-west-1")
    with pytest.raises(UsageError, match=r"spanreplay\[bedrock\]"):
        choose("bedrock")


def test_a_damaged_key_is_named_and_not_quoted(setenv):
    setenv(OPENAI_API_KEY="first-half\nsecond-half")
    with pytest.raises(UsageError, match="OPENAI_API_KEY holds a line break") as raised:
        choose("openai")
    assert "half" not in str(raised.value)


def test_ollama(setenv):
    assert choose(asked_provider="ollama").endpoint == "http://localhost:11434"
    setenv(OLLAMA_HOST="127.0.0.1")
    assert choose("ollama").endpoint == "http://127.0.0.1:11434"


@pytest.mark.subprocess
def test_importing_loads_no_http_client():
    code = "import sys, spanreplay.providers; print({'httpx2', 'botocore', 'spanreplay.recording'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
