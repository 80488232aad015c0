"""A request's settings beyond `Parameters`, which only some APIs have.

They are kept by their dotted path in the body, such as `reasoning.mode`. A trace is untrusted, so only settings that
shape the reply, or that limit what the provider keeps, are ever sent again. Of any other just the name is kept, for
the report: its value may be a key or a person's id.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from spanreplay.messages.exchange import Api, Extras
from spanreplay.messages.shapes import caching, wire
from spanreplay.messages.shapes.wire import Body

_OPENAI = "prompt_cache_key prompt_cache_options prompt_cache_retention moderation"
_OPENROUTER = "provider transforms cache_control"
_LOCAL_SERVERS = "chat_template_kwargs min_p repetition_penalty repeat_penalty"
_THINKING = "thinking.type thinking.display"
_SENT_BY_API: Mapping[Api, str] = {
    "openai_chat": f"{_OPENAI} {_OPENROUTER} {_LOCAL_SERVERS} logit_bias prediction "
    "reasoning.enabled reasoning.exclude reasoning.max_tokens",
    "openai_responses": f"{_OPENAI} {_OPENROUTER} truncation include context_management max_tool_calls "
    "storage_routing reasoning.mode reasoning.summary reasoning.context",
    "anthropic_messages": f"{_THINKING} betas cache_control inference_geo context_management output_config.task_budget",
    "gemini": "store safetySettings generationConfig.responseModalities generationConfig.mediaResolution "
    "generationConfig.thinkingConfig.includeThoughts",
    "bedrock_converse": f"{_THINKING} guardrailConfig additionalModelRequestFields.anthropic_beta "
    "additionalModelRequestFields.output_config additionalModelRequestFields.inferenceConfig "
    "additionalModelRequestFields.reasoningConfig additionalModelRequestFields.context_management",
}
SENT: Mapping[Api, frozenset[str]] = {
    api: frozenset([*paths.split(), *([] if api == "gemini" else [caching.MARKS])])
    for api, paths in _SENT_BY_API.items()
}
_SENT_ANYWHERE = frozenset().union(*SENT.values())

# These refer to input that the provider holds, and that the trace therefore lacks.
HELD_BY_PROVIDER = ("conversation", "prompt", "cachedContent", "promptVariables", "thread")

# Keys are compared without case or underscores, since SDKs and REST APIs spell them differently.
_READ_ELSEWHERE = """
    model model_id model_name messages input contents system instructions system_instruction prompts
    tools functions tool_choice function_call parallel_tool_calls previous_response_id
    temperature top_p top_k seed stop stop_sequences frequency_penalty presence_penalty verbosity reasoning_effort
    max_tokens max_completion_tokens max_output_tokens response_format output_format
    response_mime_type response_schema response_json_schema
    reasoning.effort text.format text.verbosity output_config.format output_config.effort output_config.text_format
    thinking.budget_tokens thinking_config.thinking_budget thinking_config.thinking_level
    tool_config.tools tool_config.tool_choice tool_config.function_calling_config additional_model_request_fields.top_k
"""
_OF_THE_CLIENT = """
    stream streaming stream_options stream_usage timeout request_timeout max_retries type args kwargs
    api_key base_url api_base http_options extra_headers extra_query automatic_function_calling anthropic_version
    checkpoint_ns usage_metadata context_window num_output is_chat_model is_function_calling_model system_role
"""
_OF_A_FRAMEWORK = ("ls_", "lc_", "langgraph_", "LANGSMITH_")  # prefixes
_WRAPPERS = "config generation_config inference_config extra_body model_kwargs"  # their keys count as the body's own
_SECTIONS = "reasoning text thinking output_config thinking_config tool_config additional_model_request_fields"
_DEFAULTS: Body = {
    "n": 1,
    "candidatecount": 1,
    "logprobs": False,
    "toplogprobs": 0,
    "background": False,
    "truncation": "disabled",
    "servicetier": "auto",
}


def _plain(path: str) -> str:
    return path.replace("_", "").lower()


_IGNORED = frozenset(_plain(_READ_ELSEWHERE + _OF_THE_CLIENT).split())
_IS_WRAPPER, _IS_SECTION = frozenset(_plain(_WRAPPERS).split()), frozenset(_plain(_SECTIONS).split())
_PATHS = {_plain(path.removeprefix("generationConfig.")): path for path in (*_SENT_ANYWHERE, *HELD_BY_PROVIDER)}
_DEEPEST = 4


def _settings(body: Body, prefix: str = "", depth: int = 0) -> Iterator[tuple[str, object]]:
    for key, value in body.items():
        name = _plain(str(key))
        if isinstance(value, dict) and depth < _DEEPEST and name in _IS_WRAPPER and not prefix:
            yield from _settings(value, "", depth + 1)
        elif (
            isinstance(value, dict) and depth < _DEEPEST and name in ("thinking", "reasoningconfig") and "type" in value
        ):
            yield from _settings(value, "thinking.", depth + 1)  # Claude's, also where Bedrock wraps it
        elif isinstance(value, dict) and depth < _DEEPEST and name in _IS_SECTION and not prefix:
            yield from _settings(value, f"{key}.", depth + 1)
        elif value not in (None, "", "NOT_GIVEN", [], {}):
            yield f"{prefix}{key}", value


def read(body: Body) -> Extras | None:
    """Return the settings in a body, or in a trace's record of one, that `Request` has no other field for."""
    found: Extras = {}
    for written, value in _settings(body):
        name = _plain(written)
        path = _PATHS.get(name, written[:80])
        is_default = name in _DEFAULTS and value == _DEFAULTS[name]
        if name in _IGNORED or written.startswith(_OF_A_FRAMEWORK) or is_default or path == caching.MARKS:
            continue
        if path == "prompt" and not isinstance(value, dict):  # a completion's text, and not a stored prompt
            continue
        if path == "thinking.type" and value != "between_tools":  # `thinking_budget` stands for the other types
            continue
        is_sent = path in _SENT_ANYWHERE and (path != "store" or value is False)
        found[path] = value if is_sent else None
    if marks := caching.read_marks(body):
        found[caching.MARKS] = marks
    return found or None


def sendable(extras: Extras | None, api: Api) -> Extras:
    """Return those of the settings that are sent to this API."""
    return {path: value for path, value in (extras or {}).items() if value is not None and path in SENT[api]}


def write(body: Body, extras: Extras | None, api: Api) -> Body:
    """Return the body with the settings that are sent to this API."""
    for path, value in sendable(extras, api).items():
        if path == caching.MARKS:
            body = caching.with_marks(body, value, api)
        elif path.startswith("thinking."):
            body = _with_thinking(body, path, value, api)
        elif path != "betas":  # a header
            body = _with_value(body, path.split("."), value)
    return body


def _with_value(body: Body, keys: list[str], value: object) -> Body:
    key, *below = keys
    return body | {key: _with_value(wire.section(body.get(key)), below, value) if below else value}


def _with_thinking(body: Body, path: str, value: object, api: Api) -> Body:
    """Add the thinking settings that agree with `thinking_budget`: `between_tools` means off, `display` needs on."""
    outer = ["additionalModelRequestFields"] if api == "bedrock_converse" else []
    thinking = (wire.section(body.get(outer[0])) if outer else body).get("thinking")
    fits = ("disabled",) if path == "thinking.type" else ("enabled", "adaptive")
    if wire.section(thinking).get("type") not in fits:
        return body
    return _with_value(body, [*outer, *path.split(".")], value)
