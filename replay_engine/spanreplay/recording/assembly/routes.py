"""Find which provider, API and model revision served a call.

Frameworks often name themselves as the provider, and a model span may give only an alias, so other spans count too.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile

from spanreplay.messages import Api, Reasoning
from spanreplay.messages.revisions import is_revision
from spanreplay.recording.assembly.drafts import ModelDraft
from spanreplay.recording.assembly.span_tree import SpanNode
from spanreplay.recording.blueprint import Route
from spanreplay.recording.profiles import FRAMEWORK_NAMES

_PROVIDERS = {
    **dict.fromkeys(("openai", "open_ai"), "openai"),
    **dict.fromkeys(("anthropic", "claude"), "anthropic"),
    **dict.fromkeys(("azure", "azure_openai", "az.ai.openai", "azure.ai.openai", "azure-openai"), "azure.ai.openai"),
    **dict.fromkeys(("gemini", "google", "google_genai", "google-gla", "gcp.gemini", "gcp.gen_ai"), "gcp.gemini"),
    **dict.fromkeys(("vertex_ai", "vertexai", "google-vertex", "google_vertexai", "gcp.vertex_ai"), "gcp.vertex_ai"),
    "azure.ai.inference": "azure.ai.inference",
    **dict.fromkeys(("aws", "bedrock", "aws.bedrock", "amazon-bedrock", "amazon_bedrock"), "aws.bedrock"),
    **dict.fromkeys(("mistral", "mistralai", "mistral_ai"), "mistral_ai"),
    **dict.fromkeys(("xai", "x_ai"), "x_ai"),
    **dict.fromkeys(("ollama", "ollama_chat"), "ollama"),
    **{name: name for name in ("openrouter", "groq", "deepseek", "cohere", "perplexity")},
}
_MODEL_FAMILIES = {
    "openai": ("gpt-", "chatgpt-", "o1", "o3", "o4"),
    "anthropic": ("claude-",),
    "gcp.gemini": ("gemini-", "models/gemini-"),
    "aws.bedrock": ("anthropic.", "amazon.", "meta.", "us.", "eu.", "apac.", "global.", "arn:aws:bedrock"),
}
_RESPONSE_IDS: dict[str, Api] = {"chatcmpl-": "openai_chat", "resp_": "openai_responses", "msg_": "anthropic_messages"}
_API_SUFFIXES: dict[str, Api] = {"chat": "openai_chat", "responses": "openai_responses"}  # as in "openai.chat"
_ONLY_API: dict[str | None, Api] = {
    "anthropic": "anthropic_messages",
    "gcp.gemini": "gemini",
    "gcp.vertex_ai": "gemini",
    "aws.bedrock": "bedrock_converse",
}
# As JSON or printed. Only a completion has its time before its model: a setting that names one proves nothing.
_IN_A_COMPLETION = re.compile(r"""created['"\\]*[:=] ?\d+, ?['"\\]*model['"\\]*[:=] ?['"\\]+([\w.:@/-]{1,200})""")


def route_of(call: ModelDraft) -> tuple[Route, str | None]:
    """The route, and the model's name as that provider knows it."""
    seen = call.seen
    host = seen.host or next((below.host for below in _http_requests(call) if below.host), None)
    provider, model = _provider_and_model(call, host)
    api = next((below.api for below in _http_requests(call)), None) or _api(call, provider, host)
    return Route(provider=provider, api=api, host=host), model


def is_gemini(call: ModelDraft) -> bool:
    return route_of(call)[0].api == "gemini"


def _api(call: ModelDraft, provider: str | None, host: str | None) -> Api | None:
    """Work out the API. The messages' shape proves little, since a framework may keep all of them in one shape."""
    seen = call.seen
    by_id = next((api for prefix, api in _RESPONSE_IDS.items() if (seen.response_id or "").startswith(prefix)), None)
    told = seen.api or _API_SUFFIXES.get((seen.provider or "").rpartition(".")[2]) or by_id
    parts = seen.reply.parts if seen.reply else ()
    if told is None and provider == "openai" and any(isinstance(part, Reasoning) and part.encrypted for part in parts):
        return "openai_responses"  # Chat Completions gives no reasoning back
    if provider in _ONLY_API and not (host and told):
        return _ONLY_API[provider]
    return by_id if provider and provider not in _ONLY_API and told in ("gemini", "bedrock_converse") else told


def _http_requests(call: ModelDraft) -> Iterator[Route]:
    """Spans directly beneath the call that posted to a model API."""
    for child in () if call.lost else call.nodes[0].children:
        if child.seen.kind is None and child.seen.api:
            yield Route(api=child.seen.api, host=child.seen.host)


def _provider_and_model(call: ModelDraft, host: str | None) -> tuple[str | None, str | None]:
    seen = call.seen
    named = (seen.provider or "").lower()
    unknown = named if named and not any(part in named for part in FRAMEWORK_NAMES) else None
    provider = _PROVIDERS.get(named) or _PROVIDERS.get(named.partition(".")[0]) or unknown
    model = seen.model or seen.served_model
    prefix, slash, bare = (model or "").partition("/")
    if slash and prefix in _PROVIDERS:
        # A router such as LiteLLM takes the prefix off; a gateway such as OpenRouter wants it, and echoes it.
        echoed = seen.model is not None and (seen.served_model or "").startswith(f"{prefix}/")
        if provider in (None, "gcp.gemini") or not (host or echoed or provider == "openrouter"):
            return _PROVIDERS[prefix], bare
    family = next((name for name, starts in _MODEL_FAMILIES.items() if (model or "").startswith(starts)), None)
    if provider is None or (provider == "gcp.gemini" and family):  # Google's agent kit says Gemini for any model
        provider = family
    return provider, model


def recover_revisions(calls: Sequence[ModelDraft], nodes: Sequence[SpanNode]) -> None:
    """Give each call that shows only an alias the revision that another span shows for it."""
    revisions: dict[str, str | None] = {}
    passed_on: set[str] | None = None
    for call in calls:
        name = call.seen.model or call.seen.served_model
        if name is None or call.failed or call.seen.served_model not in (None, name) or is_revision(name):
            continue
        if name not in revisions:
            revisions[name] = _on_a_wrapper(call, name)
            if revisions[name] is None:
                passed_on = _models_of_completions(nodes) if passed_on is None else passed_on
                revisions[name] = _only_revision(passed_on, name)
        if revisions[name]:
            call.seen.model, call.seen.served_model = name, revisions[name]


def _on_a_wrapper(call: ModelDraft, name: str) -> str | None:
    around = (node.payload.response for node in takewhile(lambda node: node.model_calls == 1, call.node.ancestors()))
    served = (response.model for response in around if response and response.model)
    return next((model for model in served if is_revision(model, of=name)), None)


def _models_of_completions(nodes: Sequence[SpanNode]) -> set[str]:
    """Find model names in whole provider responses that a framework passed on to a later span."""
    values = (value for node in nodes if node.seen.kind == "other" for value in node.span.attributes.values())
    return {model for value in values if isinstance(value, str) for model in _IN_A_COMPLETION.findall(value)}


def _only_revision(models: set[str], name: str) -> str | None:
    revisions = [model for model in models if is_revision(model, of=name)]
    return revisions[0] if len(revisions) == 1 else None
