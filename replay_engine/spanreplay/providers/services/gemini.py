"""Google's Gemini Developer API."""

from __future__ import annotations

import re

from spanreplay.messages import Api
from spanreplay.providers.endpoint import BaseUrl
from spanreplay.providers.service import ProviderService, path_segment


class Gemini(ProviderService):
    name = "gcp.gemini"
    option = "gemini"
    aliases = ("gcp.gen_ai", "google", "google-gla", "google_genai", "google.generative-ai")
    apis = ("gemini",)
    url_variables = ("GOOGLE_GEMINI_BASE_URL", "GEMINI_BASE_URL")
    key_variables = ("GOOGLE_API_KEY", "GEMINI_API_KEY")
    default_url = "https://generativelanguage.googleapis.com"
    hosts = r"generativelanguage\.googleapis\.com"
    models = r"gemini-|gemma-\d.*-it$|models/|tunedModels/"

    def key_headers(self, key: str, source: str) -> dict[str, str]:
        return {"x-goog-api-key": key}

    def path(self, endpoint: BaseUrl, api: Api, model: str) -> str:
        version = "" if re.search(r"/v1(alpha|beta)?\d*$", endpoint.path) else "/v1beta"
        collection = "tunedModels/" if model.startswith("tunedModels/") else "models/"
        return f"{version}/{collection}{path_segment(model.removeprefix(collection))}:generateContent"
