"""The environment that the user's code runs in: every way to a provider leads to the gateway, and no key is real."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from spanreplay.guard.protocol import GATEWAY_VARIABLE
from spanreplay.providers.endpoint import REAL_KEY_LENGTH
from spanreplay.providers.services import SERVICES, maker_of, named, service_at
from spanreplay.recording import Recording
from spanreplay.replay.drivers.gateway.inputs import input_variables
from spanreplay.replay.engine.findings import Findings
from spanreplay.replay.engine.runner import Rerun
from spanreplay.replay.plan import Plan

DUMMY_KEY = "spanreplay-dummy"
UNSET_VARIABLES = ("AWS_BEARER_TOKEN_BEDROCK",)  # with any value there, botocore refuses an address without TLS
_OTHER_KEYS = (
    *("OPENAI_ADMIN_KEY", "AZURE_API_KEY", "AZURE_AI_API_KEY", "AZURE_OPENAI_KEY", "ANTHROPIC_FOUNDRY_API_KEY"),
    *("GOOGLE_GENERATIVE_AI_API_KEY", "AI_GATEWAY_API_KEY", "PYDANTIC_AI_GATEWAY_API_KEY", "LITELLM_PROXY_API_KEY"),
    *("CEREBRAS_API_KEY", "CO_API_KEY", "COHERE_API_KEY", "DASHSCOPE_API_KEY", "DEEPSEEK_API_KEY", "FIREWORKS_API_KEY"),
    *("GROQ_API_KEY", "MISTRAL_API_KEY", "MOONSHOT_API_KEY", "PERPLEXITY_API_KEY", "TOGETHER_API_KEY", "XAI_API_KEY"),
)
# OpenAI's, Anthropic's and OpenRouter's, which an app may keep under a name of its own.
_PROVIDERS_KEY = re.compile(r"sk-(?:(?:proj|svcacct|admin|ant|or)-[\w-]{20,}|[A-Za-z0-9]{48})")
_NO_TRACING = {
    "OTEL_SDK_DISABLED": "true",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "LANGSMITH_TRACING_V2": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGFUSE_TRACING_ENABLED": "false",
    "LOGFIRE_SEND_TO_LOGFIRE": "false",
}


@contextmanager
def replay_variables(rerun: Rerun, url: str, outside: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """Yield the variables to set on top of `outside`. `UNSET_VARIABLES` are then to be removed."""
    plan, findings = rerun.plan, rerun.findings
    turns = rerun.turn.original.turns if rerun.turn else (plan.recording,)
    # A key that the code loads from a .env file is not in sight, but loaders leave a variable alone once it is set.
    in_use = {name: "" for turn in turns for name in _recorded_keys(turn)} | dict(outside)
    variables = _addresses(url, in_use) | _keys(in_use) | _no_proxy(outside) | _tracing(plan, outside, findings)
    with TemporaryDirectory(prefix="spanreplay-") as folder:
        yield variables | input_variables(rerun, Path(folder)) | {GATEWAY_VARIABLE: url}


def _recorded_keys(recording: Recording) -> Iterator[str]:
    """Yield the key variables of the providers that the recorded run called."""
    for route, model in {(step.route, step.request.model) for step in recording.model_steps}:
        if service := service_at(route.host) or named(route.provider)[0] or maker_of(model):
            yield from service.key_variables[:1]
        words = re.split(r"\W", f"{route.provider} {route.host}".replace("x_ai", "xai").replace("_", " ").upper())
        yield from (name for name in _OTHER_KEYS if name.removesuffix("_API_KEY") in words)


def _addresses(url: str, outside: Mapping[str, str]) -> dict[str, str]:
    # Some libraries choose a provider by which variables are set, so the others are only set where one is in use.
    in_use = (s for s in SERVICES if any(name in outside for name in (*s.url_variables, *s.key_variables)))
    others = {name: url for service in in_use for name in service.url_variables if name != "AWS_ENDPOINT_URL"}
    return (
        others
        | dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE"), f"{url}/v1")
        | dict.fromkeys(("ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL", "ANTHROPIC_API_BASE"), url)
        | dict.fromkeys(("GOOGLE_GEMINI_BASE_URL", "GOOGLE_VERTEX_BASE_URL", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"), url)
    )


def _keys(outside: Mapping[str, str]) -> dict[str, str]:
    known = (*(name for service in SERVICES for name in service.key_variables), *_OTHER_KEYS)
    held = [name for name in known if name in outside]
    secrets = [secret for name in held if len(secret := outside[name].strip()) >= REAL_KEY_LENGTH]
    copies = [name for name, value in outside.items() if any(secret in value for secret in secrets)]
    renamed = [name for name, value in outside.items() if _PROVIDERS_KEY.fullmatch(value.strip())]
    # A request to Bedrock must be signed. Credentials that the user has named stay, since they also serve S3 and more.
    unsigned = "AWS_BEARER_TOKEN_BEDROCK" in held and not outside.keys() & {"AWS_ACCESS_KEY_ID", "AWS_PROFILE"}
    aws = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY") if unsigned else ()
    return dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", *held, *copies, *renamed, *aws), DUMMY_KEY)


def _no_proxy(outside: Mapping[str, str]) -> dict[str, str]:
    names = ("no_proxy", "NO_PROXY")
    hosts = [host.strip() for name in names for host in outside.get(name, "").split(",") if host.strip()]
    return dict.fromkeys(names, "*" if "*" in hosts else ",".join(dict.fromkeys([*hosts, "127.0.0.1"])))


def _tracing(plan: Plan, outside: Mapping[str, str], findings: Findings) -> dict[str, str]:
    """A replay's spans would pass for production runs, so tracing is off unless it was asked for."""
    if outside.get("OTEL_SDK_DISABLED", "").lower() != "false":
        return _NO_TRACING
    mark = f"spanreplay.replay_of={plan.recording.trace_id}"
    findings.note("own_tracing_on", mark=mark)
    return {"OTEL_RESOURCE_ATTRIBUTES": ",".join(filter(None, (outside.get("OTEL_RESOURCE_ATTRIBUTES"), mark)))}
