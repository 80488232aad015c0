"""The providers that can be called. A new one is a file here and a line in `SERVICES`."""

from __future__ import annotations

from spanreplay.messages import Api
from spanreplay.providers.service import ProviderService
from spanreplay.providers.services.anthropic import Anthropic
from spanreplay.providers.services.azure import Azure
from spanreplay.providers.services.bedrock import Bedrock
from spanreplay.providers.services.gemini import Gemini
from spanreplay.providers.services.ollama import Ollama
from spanreplay.providers.services.openai import OpenAI
from spanreplay.providers.services.openrouter import OpenRouter

SERVICES: tuple[ProviderService, ...] = (
    OpenAI(),
    Anthropic(),
    Gemini(),
    Bedrock(),
    Azure(),
    OpenRouter(),
    Ollama(),
)
_API_SUFFIXES: dict[str, Api] = {"chat": "openai_chat", "responses": "openai_responses"}


def named(name: str | None) -> tuple[ProviderService | None, Api | None]:
    """Return the service of that name, and the API if the name picks one, as `openai-responses` does."""
    name = (name or "").strip().lower()
    stem, _, suffix = name.replace(".", "-").rpartition("-")
    api = _API_SUFFIXES.get(suffix)
    for service in SERVICES:
        if name in (service.name, service.option, *service.aliases):
            return service, None
        if stem == service.option and api in service.apis:
            return service, api
    return None, None


def split_model(model: str | None) -> tuple[str | None, str | None]:
    """Split `provider:model`. A colon in a model's own name, as in `llama3:8b`, is left alone."""
    prefix, _, rest = (model or "").partition(":")
    return (prefix, rest) if rest and named(prefix)[0] else (None, model)


def maker_of(model: str | None) -> ProviderService | None:
    return next((service for service in SERVICES if service.makes(model)), None)


def service_at(host: str | None) -> ProviderService | None:
    return next((service for service in SERVICES if service.runs(host)), None)


def default_service(api: Api) -> ProviderService:
    """Return the service whose base URL variable stands for any server that speaks this API."""
    return next(service for service in SERVICES if api in service.apis)
