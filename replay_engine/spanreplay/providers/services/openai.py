"""OpenAI, and through `OPENAI_BASE_URL` any server that imitates it."""

from __future__ import annotations

from spanreplay.messages import Request
from spanreplay.providers.service import ProviderService, header_value, setting

_BILLING = {"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"}


class OpenAI(ProviderService):
    name = option = "openai"
    apis = ("openai_chat", "openai_responses")
    url_variables = ("OPENAI_BASE_URL", "OPENAI_API_BASE")
    key_variables = ("OPENAI_API_KEY",)
    default_url = "https://api.openai.com/v1"
    hosts = r"(\w+\.)?api\.openai\.com"
    models = r"(ft:)?(gpt-(?!oss)|o\d+(-|:|$)|chatgpt-|chat-latest|codex-|computer-use-)"

    def headers(self, request: Request) -> dict[str, str]:
        return {header: header_value(*found) for header, name in _BILLING.items() if (found := setting(name))}
