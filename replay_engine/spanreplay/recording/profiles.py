"""One profile for each framework or instrumentation: its known quirks, and the settings that close its gaps."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal, TypeAlias

from spanreplay.recording.observation import LossCause

# What an instrumentation is known to leave out without a sign. Each is a kind of gap.
Omission: TypeAlias = Literal["temperature", "max_tokens", "error_as_seen", "response_words"]

# Exceptions by which a framework stops a run to wait for approval: LangGraph's, Pydantic AI's and Strands'.
PAUSE_EXCEPTIONS = ("GraphInterrupt", "NodeInterrupt", "ApprovalRequired", "CallDeferred", "InterruptException")
JUMP_EXCEPTIONS = ("ParentCommand",)  # how LangGraph passes control to a node of the enclosing graph
# Parts of the names that frameworks record in place of the provider's.
FRAMEWORK_NAMES = (
    *("agent", "langchain", "litellm", "crewai", "llama_index", "llamaindex", "autogen", "semantic", "pydantic"),
)

OPENLLMETRY_BEDROCK = "opentelemetry.instrumentation.bedrock"

_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_LATEST = "OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_latest_experimental"
_TRACELOOP_LIBRARIES = ("anthropic", "langchain", "llamaindex", "crewai")
_COUNT_LIMIT = "Set OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT=10000 and OTEL_SPAN_EVENT_COUNT_LIMIT=10000; each defaults to 128."
_LENGTH_LIMIT = (
    "Unset OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT and OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT, "
    "and take any truncating processor out of the collector."
)
_REPORT = "Upgrade spanreplay, which reads stored traces anew; if the gap stays, report it with `spanreplay export ID`."


@dataclass(frozen=True, kw_only=True)
class Profile:
    scopes: tuple[str, ...] = ()  # how its instrumentation scopes begin
    convention: str | None = None  # the convention that it writes, which tells where no scope does
    content: str
    redacted: str | None = None
    cut_short: str = _LENGTH_LIMIT
    elsewhere: str = f"Unset OTEL_INSTRUMENTATION_GENAI_COMPLETION_HOOK and set {_CAPTURE}=SPAN_ONLY."
    tools: str = "Record `gen_ai.tool.definitions` on the model span."
    omits: tuple[Omission, ...] = ()
    known: bool = True  # False: a prompt or a setting that it does not show may still have been sent
    writes_blocks_as_text: bool = False  # results are JSON text of content blocks, of which the model saw the text
    invents_conversation_id: bool = False  # it makes up a version 7 UUID where the application gives no id
    pauses_in_empty_tool_span: bool = False  # a call that awaits approval leaves a span with no result and no error

    def has_scope(self, scope: str) -> bool:
        """Whether the scope is this profile's. A very short name must match whole, and a longer one as a prefix."""
        return any(scope == own or (len(own) > 2 and scope.startswith(own)) for own in self.scopes)

    def for_cause(self, cause: LossCause) -> str:
        fixes = {
            "redacted": self.redacted,
            "cut_short": self.cut_short,
            "dropped": _COUNT_LIMIT,
            "elsewhere": self.elsewhere,
            "unreadable": _REPORT,
        }
        return fixes.get(cause) or self.content


_OTEL = Profile(
    scopes=("opentelemetry.instrumentation.genai", "opentelemetry.instrumentation.google_genai", "opentelemetry.util."),
    content=f"Set {_LATEST} and {_CAPTURE}=SPAN_ONLY (there, `true` means off). "
    "If the messages go to log records, export logs to spanreplay too.",
    redacted="Exempt the `gen_ai.*` attributes from redaction, in the application and in the collector.",
)
_OPENINFERENCE = Profile(
    scopes=("openinference.", "@arizeai/"),
    convention="openinference",
    content="Unset every OPENINFERENCE_HIDE_* variable, and pass no hide_* option in TraceConfig.",
    redacted="Unset every OPENINFERENCE_HIDE_* variable, pass no hide_* option in TraceConfig, "
    "and for images raise OPENINFERENCE_BASE64_IMAGE_MAX_LENGTH.",
    tools="Unset OPENINFERENCE_HIDE_INPUTS and OPENINFERENCE_HIDE_LLM_TOOLS.",
)
_OTEL_EVENTS = Profile(
    scopes=("opentelemetry.instrumentation.botocore",),
    content=f"Set {_CAPTURE}=true and export logs to spanreplay too, or set {_LATEST} and {_CAPTURE}=SPAN_ONLY.",
    tools="This instrumentation's older events never hold them: use one that records `gen_ai.tool.definitions`.",
)
_OPENLLMETRY = Profile(
    scopes=("traceloop", "@traceloop/", *(f"opentelemetry.instrumentation.{name}" for name in _TRACELOOP_LIBRARIES)),
    convention="openllmetry",
    content="Set TRACELOOP_TRACE_CONTENT=true.",
    tools="Set TRACELOOP_TRACE_CONTENT=true.",
)
_KNOWN = (
    replace(
        _OPENINFERENCE,
        scopes=("openinference.instrumentation.llama_index", "openinference.instrumentation.haystack"),
        convention=None,
        omits=("temperature", "max_tokens"),
    ),
    replace(
        _OPENINFERENCE,
        scopes=("openinference.instrumentation.openai_agents",),
        convention=None,
        pauses_in_empty_tool_span=True,
    ),
    _OPENINFERENCE,
    Profile(
        scopes=("pydantic-ai",),
        content="Use InstrumentationSettings(include_content=True, include_binary_content=True).",
        redacted="Use InstrumentationSettings(include_binary_content=True) and logfire.configure(scrubbing=False).",
        invents_conversation_id=True,
        omits=("error_as_seen",),
    ),
    Profile(scopes=("fastaiagent",), convention="fastaiagent", content="Set FASTAIAGENT_TRACE_PAYLOADS=1."),
    Profile(
        scopes=("gcp.vertex.agent",),
        content=f"Set {_CAPTURE}=SPAN_ONLY.",
        tools=f"Set {_CAPTURE}=SPAN_ONLY.",
        omits=("temperature",),
    ),
    Profile(
        scopes=("gcp.vertex.agent",),
        convention="adk",  # its first telemetry schema
        content="Set ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS=true.",
        tools="Set ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS=true.",
    ),
    Profile(
        scopes=("strands",),
        content="Take gen_ai_unredacted_attributes=... out of OTEL_SEMCONV_STABILITY_OPT_IN.",
        tools="Add gen_ai_tool_definitions to OTEL_SEMCONV_STABILITY_OPT_IN.",
        omits=("temperature", "max_tokens"),
    ),
    Profile(
        scopes=("opentelemetry.instrumentation.ag2",),
        content="Use TelemetryMiddleware(capture_content=True).",
        tools="AG2's middleware does not record them: instrument the model client too.",
        omits=("max_tokens",),
        known=False,  # it records no system prompt and no temperature, and an agent may have neither
    ),
    Profile(scopes=("agent_framework",), content="Set ENABLE_SENSITIVE_DATA=true."),
    Profile(
        scopes=("semantic_kernel", "Microsoft.SemanticKernel"),
        content="Set SEMANTICKERNEL_EXPERIMENTAL_GENAI_ENABLE_OTEL_DIAGNOSTICS_SENSITIVE=true, and export the "
        "`semantic_kernel` logger's records from level INFO to spanreplay too.",
        omits=("response_words",),
    ),
    replace(_OTEL_EVENTS, scopes=("opentelemetry.instrumentation.openai_v2",), omits=("max_tokens",)),
    _OTEL_EVENTS,
    replace(_OPENLLMETRY, scopes=("opentelemetry.instrumentation.openai.",), convention=None, omits=("max_tokens",)),
    replace(
        _OPENLLMETRY,
        scopes=("opentelemetry.instrumentation.openai_agents",),
        convention=None,
        pauses_in_empty_tool_span=True,
    ),
    replace(_OPENLLMETRY, scopes=(OPENLLMETRY_BEDROCK,), convention=None, writes_blocks_as_text=True),
    replace(
        _OPENLLMETRY,
        scopes=("opentelemetry.instrumentation.google_generativeai",),
        convention=None,
        omits=("temperature", "max_tokens"),
    ),
    _OPENLLMETRY,
    replace(_OTEL, scopes=("opentelemetry.instrumentation.genai.openai_agents",), pauses_in_empty_tool_span=True),
    _OTEL,
    replace(_OTEL, scopes=("logfire",), content="Use logfire.configure(scrubbing=False), and instrument the client."),
    replace(_OTEL, scopes=("agentscope",), omits=("temperature", "max_tokens"), writes_blocks_as_text=True),
    Profile(
        scopes=("monocle",),
        convention="monocle",
        content="Upgrade Monocle, whose `data.input` and `data.output` events hold the content.",
        tools="Monocle does not record them.",
        omits=("temperature", "max_tokens"),
    ),
    Profile(
        scopes=("gen_ai", "ai"),
        convention="vercel",
        content="Set recordInputs: true and recordOutputs: true in the call's telemetry settings.",
        tools="Set recordInputs: true in the call's telemetry settings.",
        omits=("error_as_seen",),
    ),
    Profile(
        scopes=("@mastra/",),
        convention="mastra",
        content="Pass neither hideInput nor hideOutput in tracingOptions, and keep the spans of model steps, "
        "processors and tools out of excludeSpanTypes.",
        cut_short="Raise maxDepth, maxArrayLength, maxObjectKeys and maxStringLength in the observability config's "
        "serializationOptions.",
        tools="Mastra's exporter records only their names.",
    ),
    Profile(
        scopes=("langfuse",),
        convention="langfuse",
        content="Set LANGFUSE_OBSERVE_DECORATOR_IO_CAPTURE_ENABLED=true, and give generations input and output.",
        redacted="Create the Langfuse client without a mask function.",
        elsewhere="Set LANGFUSE_MEDIA_UPLOAD_ENABLED=false, so that media stays in the span.",
        tools="Put the tools beside the messages in the generation's input.",
    ),
    Profile(
        scopes=("langsmith",), convention="langsmith", content="Unset LANGSMITH_HIDE_INPUTS and LANGSMITH_HIDE_OUTPUTS."
    ),
    Profile(
        scopes=("openlit",),
        content="Use openlit.init(capture_message_content=True).",
        cut_short="Use openlit.init(max_content_length=None).",
        tools="Export logs to spanreplay too, and use openlit.init(disable_events=False).",
        omits=("max_tokens",),
    ),
    Profile(
        scopes=("mlflow",),
        convention="mlflow",
        content="Call mlflow.<library>.autolog(), and configure no span processor that clears inputs or outputs.",
        redacted="Take the span processor that masks content out of mlflow.tracing.configure(span_processors=...).",
        elsewhere="Set MLFLOW_TRACE_EXTRACT_ATTACHMENTS=false, so that media stays in the span.",
        tools="Call mlflow.tracing.set_span_chat_tools on the model span.",
    ),
    Profile(
        scopes=("litellm",),
        convention="litellm",
        content="Set litellm.turn_off_message_logging = False; in a proxy, under litellm_settings.",
        tools="Set litellm.turn_off_message_logging = False; in a proxy, under litellm_settings.",
    ),
    Profile(
        scopes=("com.anthropic.sdk",),
        content="Set ANTHROPIC_OPEN_TELEMETRY_TRACES_CONTENT_MODE=content.",
        cut_short="The Anthropic SDK cuts content at 750,000 bytes: add an instrumentation that does not.",
    ),
    Profile(
        convention="unknown",
        content="This span is in no convention that spanreplay reads: record `gen_ai.input.messages` and "
        "`gen_ai.output.messages` on it.",
    ),
)


def profile_of(spans: Iterable[tuple[str, str | None]]) -> Profile:
    """Return the profile that best fits spans given as scope and convention. A scope counts more than a convention."""
    return _best_fit(frozenset(spans))


@lru_cache(maxsize=256)
def _best_fit(spans: frozenset[tuple[str, str | None]]) -> Profile:
    conventions = {convention for _, convention in spans if convention}
    scopes = [scope for scope, convention in spans if convention != "unknown"]
    by_scope = [known for known in _KNOWN if any(map(known.has_scope, scopes))]
    # Among those that share a scope, the convention tells the version.
    fitting = [known for known in by_scope if known.scopes == by_scope[0].scopes] or _KNOWN
    best = next((known for known in fitting if known.convention in conventions), by_scope[0] if by_scope else _OTEL)
    # Anyone may write a convention's keys by hand, so a convention alone says nothing of what is left out.
    return best if by_scope or "spanreplay" in conventions else replace(best, known=False)
