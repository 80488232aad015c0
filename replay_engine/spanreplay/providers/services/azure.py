"""Azure OpenAI, through its v1 API."""

from __future__ import annotations

from spanreplay.messages import Api
from spanreplay.providers.endpoint import BaseUrl
from spanreplay.providers.service import ProviderService


class Azure(ProviderService):
    name = "azure.ai.openai"
    option = "azure"
    aliases = ("az.ai.openai", "azure_openai", "azure-openai")
    apis = ("openai_chat", "openai_responses")
    url_variables = ("AZURE_OPENAI_ENDPOINT",)
    key_variables = ("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN")
    hosts = r"[\w-]+\.(openai|cognitiveservices|services\.ai)\.azure\.(com|us|cn)"
    takes_revisions = False  # a request names a deployment

    def key_headers(self, key: str, source: str) -> dict[str, str]:
        return super().key_headers(key, source) if source == "AZURE_OPENAI_AD_TOKEN" else {"api-key": key}

    def path(self, endpoint: BaseUrl, api: Api, model: str) -> str:
        if endpoint.path.endswith("/v1") or "/deployments/" in endpoint.path:
            return super().path(endpoint, api, model)
        return ("/v1" if endpoint.path.endswith("/openai") else "/openai/v1") + super().path(endpoint, api, model)
