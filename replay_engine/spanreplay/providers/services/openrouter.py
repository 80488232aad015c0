"""OpenRouter."""

from __future__ import annotations

from spanreplay.providers.service import ProviderService


class OpenRouter(ProviderService):
    name = option = "openrouter"
    apis = ("openai_chat", "openai_responses")
    url_variables = ("OPENROUTER_BASE_URL",)
    key_variables = ("OPENROUTER_API_KEY",)
    default_url = "https://openrouter.ai/api/v1"
    hosts = r"openrouter\.ai"
