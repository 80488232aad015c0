"""Anthropic's own API."""

from __future__ import annotations

import re

from spanreplay.messages import Api, Request
from spanreplay.messages.shapes import wire
from spanreplay.messages.shapes.normal import is_compaction
from spanreplay.providers.endpoint import BaseUrl
from spanreplay.providers.service import ProviderService

_MOST_UNSTREAMED_TOKENS = 21_333  # ten minutes' worth, as the official SDK reckons
# A trace seldom holds the headers, so the betas that these settings and tool types need are sent with them.
_BETAS = {
    "context_management": "context-management-2025-06-27",
    "output_config.task_budget": "task-budgets-2026-03-13",
    "compaction": "compact-2026-01-12",
    "computer_20241022": "computer-use-2024-10-22",
    "computer_20250124": "computer-use-2025-01-24",
    "computer_20251124": "computer-use-2025-11-24",
}


def _betas(request: Request) -> list[str]:
    extras = request.extras or {}
    used = [*extras, *(tool.kind for tool in request.tools)]
    edits = wire.one_or_many(wire.section(extras.get("context_management")).get("edits"))
    compacts = any(str(wire.section(edit).get("type")).startswith("compact") for edit in edits)
    if compacts or any(is_compaction(part) for message in request.messages for part in message.parts):
        used.append("compaction")
    recorded = [beta for beta in wire.words(extras.get("betas")) or () if re.fullmatch(r"[a-z0-9-]{1,80}", beta)]
    return list(dict.fromkeys([*recorded, *(_BETAS[name] for name in used if name in _BETAS)]))


class Anthropic(ProviderService):
    name = option = "anthropic"
    aliases = ("anthropic.messages",)
    apis = ("anthropic_messages",)
    url_variables = ("ANTHROPIC_BASE_URL",)
    key_variables = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
    default_url = "https://api.anthropic.com"
    hosts = r"api\.anthropic\.com"
    models = r"claude-[^@]*$"  # a name with @ is Vertex AI's

    def key_headers(self, key: str, source: str) -> dict[str, str]:
        return super().key_headers(key, source) if source == "ANTHROPIC_AUTH_TOKEN" else {"x-api-key": key}

    def headers(self, request: Request) -> dict[str, str]:
        given = request.parameters
        samples = (given.temperature, given.top_p, given.top_k) != (None, None, None)
        # The SDK of the newer version has no sampling parameters, so a request with them is of the older one.
        headers = {"anthropic-version": "2023-06-01" if samples else "2026-10-21"}
        if betas := _betas(request):
            headers["anthropic-beta"] = ",".join(betas)
        return headers

    def must_stream(self, request: Request) -> bool:
        is_slow = re.search(r"claude-(opus-4(-[01](?!\d)|[-@]\d{8})|4-opus)", request.model or "")
        return (request.parameters.max_tokens or 0) > (8192 if is_slow else _MOST_UNSTREAMED_TOKENS)

    def path(self, endpoint: BaseUrl, api: Api, model: str) -> str:
        return "/messages" if endpoint.path.endswith("/v1") else "/v1/messages"
