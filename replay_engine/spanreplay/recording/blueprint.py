"""The blueprint: the settings from which an agent can be rebuilt."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

from spanreplay.messages import Api, Message, OutputFormat, Parameters, Request, ToolDefinition
from spanreplay.messages.exchange import Extras
from spanreplay.messages.parts import Frozen

Stage: TypeAlias = Literal["input", "output", "tool_call", "tool_result"]


class GuardrailSpec(Frozen, frozen=True, kw_only=True):
    """A guardrail as data. One of kind `code` cannot be rebuilt: only its recorded verdicts are known."""

    name: str
    stage: Stage
    kind: Literal["pattern", "schema", "length", "code"]
    blocking: bool = True  # a failed check ends the run
    pattern: str | None = None
    must_match: bool = False  # otherwise the pattern must not occur
    schema: dict[str, Any] | None = None
    min_length: int | None = None
    max_length: int | None = None


class Route(Frozen, frozen=True, kw_only=True):
    """Who served a model call. `host` is only ever compared with the user's own settings, never called."""

    provider: str | None = None  # as OpenTelemetry names them: openai, anthropic, gcp.gemini, aws.bedrock, ...
    api: Api | None = None
    host: str | None = None  # with its port where that is not the scheme's default


class Blueprint(Frozen, frozen=True, kw_only=True):
    """An agent as it was at its first model call."""

    name: str
    route: Route = Route()
    model: str | None = None  # as asked for
    served_model: str | None = None  # the revision that answered
    system: str | None = None
    system_role: Literal["system", "developer"] = "system"
    parameters: Parameters = Parameters()
    tools: tuple[ToolDefinition, ...] = ()
    output_format: OutputFormat | None = None
    output_tools: tuple[str, ...] = ()  # a call to one of these is the answer
    guardrails: tuple[GuardrailSpec, ...] = ()
    extras: Extras | None = None

    def request(self, messages: tuple[Message, ...]) -> Request:
        return Request(
            model=self.model,
            system=self.system,
            system_role=self.system_role,
            messages=messages,
            tools=self.tools,
            output_format=self.output_format,
            parameters=self.parameters,
            extras=self.extras,
        )
