"""Advice on guarding a tool, in the language of the program that is being replayed."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from spanreplay.guard.protocol import LANGUAGE_HEADER

# Words in a client's User-Agent, or in the header in which OpenAI's and Anthropic's SDKs name their language.
_CLIENTS = {
    "typescript": re.compile(r"\b(js|node|bun|deno|undici|axios|ai-sdk|langchainjs|gl-node|typescript)\b", re.I),
    "python": re.compile(r"python|pydantic-ai|litellm|boto|aiohttp", re.I),
}
_FOR_MCP = "For an MCP server's tool, start the server through `spanreplay mcp`."


@dataclass
class GuardAdvice:
    language: str | None = None  # None for one that has no guard of ours
    listed_by_proxy: Collection[str] = ()

    def learn_from(self, headers: Mapping[str, str]) -> None:
        """Take the language from a request's headers. The latest client that shows one counts."""
        client = " ".join(headers.get(name, "") for name in (LANGUAGE_HEADER, "x-stainless-lang", "user-agent"))
        self.language = next((name for name, words in _CLIENTS.items() if words.search(client)), self.language)

    def guard_tool(self, name: str) -> str:
        if name in self.listed_by_proxy:
            return (
                f"An MCP proxy listed it, but the model was offered another definition. If it is that server's, give "
                f"`spanreplay mcp` --tool {name}; if it is your code's own, guard it."
            )
        if self.language == "python":
            return f"Mark the function with @replayable (spanreplay.guard). {_FOR_MCP}"
        if self.language == "typescript":
            return (
                f'Wrap the tools in guardTools(tools), or the function in replayable("{name}", fn), '
                f'both from the package "spanreplay". {_FOR_MCP}'
            )
        return f"Guard it as the manual's page on the guard protocol says. {_FOR_MCP}"

    def read_only_guard(self, name: str) -> str:
        if self.language == "python":
            return f'@replayable(name="{name}", replay_class="read_only")'
        if self.language == "typescript":
            return f'replayable("{name}", fn, {{ replayClass: "read_only" }})'
        return f"a read_only guard named {name}"

    @property
    def end_turn(self) -> str:
        return "endTurn()" if self.language == "typescript" else "end_turn()"

    @property
    def error_class_option(self) -> str:
        return "replayable(name, fn, { raises })" if self.language == "typescript" else "@replayable(raises=...)"
