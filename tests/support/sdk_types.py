"""Checks a body against the official SDK's own types. An unknown key is a failure."""

import collections.abc
import types
import typing
from functools import cache

import pydantic
import typing_extensions as te


@cache
def _fields(kind):
    if isinstance(kind, type) and issubclass(kind, pydantic.BaseModel):
        kind.model_rebuild(raise_errors=False)
        return {
            field.alias or name: (field.annotation, field.is_required()) for name, field in kind.model_fields.items()
        }
    hints = te.get_type_hints(kind, include_extras=True)
    return {name: (hint, te.get_origin(hint) is te.Required) for name, hint in hints.items()}


def _object_faults(value, kind, at):
    if not isinstance(value, dict):
        return [f"{at} is not a {kind.__name__}"]
    fields = _fields(kind)
    found = [f"{at}.{name} is missing" for name, (_, required) in fields.items() if required and name not in value]
    for key, item in value.items():
        found += faults(item, fields[key][0], f"{at}.{key}") if key in fields else [f"{at}.{key} is unknown"]
    return found


def faults(value, kind, at="body"):
    origin, arguments = te.get_origin(kind), te.get_args(kind)
    if isinstance(kind, te.TypeAliasType):
        return faults(value, kind.__value__, at)
    if origin in (te.Required, te.NotRequired, te.Annotated):
        return faults(value, arguments[0], at)
    if origin in (typing.Union, types.UnionType):
        return min((faults(value, option, at) for option in arguments), key=len)
    if te.is_typeddict(kind) or (isinstance(kind, type) and issubclass(kind, pydantic.BaseModel)):
        return _object_faults(value, kind, at)
    is_list = origin in (list, collections.abc.Iterable) or getattr(origin, "__name__", "") == "SequenceNotStr"
    if (is_list or origin is collections.abc.Sequence) and isinstance(value, list):
        return [fault for index, item in enumerate(value) for fault in faults(item, arguments[0], f"{at}[{index}]")]
    if origin in (typing.Literal, te.Literal):
        fits = value in arguments
    elif origin is not None:
        fits = origin is dict and isinstance(value, dict)
    else:
        fits = kind in (object, typing.Any) or type(value) in ((int, float) if kind is float else (kind,))
    return [] if fits else [f"{at} is {value!r:.60}, not {kind!r:.80}"]


def _gemini_faults(body):
    from google.genai import types as google

    class Body(pydantic.BaseModel, extra="forbid"):
        contents: list[google.Content]
        system_instruction: google.Content | None = pydantic.Field(None, alias="systemInstruction")
        tools: list[google.Tool] | None = None
        tool_config: google.ToolConfig | None = pydantic.Field(None, alias="toolConfig")
        generation_config: google.GenerationConfig | None = pydantic.Field(None, alias="generationConfig")
        safety_settings: list[google.SafetySetting] | None = pydantic.Field(None, alias="safetySettings")
        cached_content: str | None = pydantic.Field(None, alias="cachedContent")

    return _pydantic_faults(Body, body)


def _pydantic_faults(model, body):
    try:
        model.model_validate(body)
    except pydantic.ValidationError as error:
        return [f"{fault['loc']}: {fault['msg']}" for fault in error.errors()]
    return []


@cache
def _converse():
    from botocore.loaders import Loader
    from botocore.model import ServiceModel

    return ServiceModel(Loader().load_service_model("bedrock-runtime", "service-2")).operation_model("Converse")


def _bedrock_faults(body, shape):
    from botocore.validate import ParamValidator

    report = ParamValidator().validate(body, shape)
    return [report.generate_report()] if report.has_errors() else []


def request_faults(api, body):
    if api == "gemini":
        return _gemini_faults(body)
    if api == "bedrock_converse":
        return _bedrock_faults(body | {"modelId": "m"}, _converse().input_shape)
    if api == "anthropic_messages":
        from anthropic.types.message_create_params import MessageCreateParamsNonStreaming

        # The SDK has dropped these three; older models take them through its `extra_body`.
        typed = {key: value for key, value in body.items() if key not in ("temperature", "top_p", "top_k")}
        return faults(typed, MessageCreateParamsNonStreaming)
    from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming as Chat
    from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming as Responses

    return faults(body, Chat if api == "openai_chat" else Responses)


def response_faults(api, body):
    if api == "gemini":
        from google.genai.types import GenerateContentResponse

        return _pydantic_faults(GenerateContentResponse, body)
    if api == "bedrock_converse":
        return _bedrock_faults(body, _converse().output_shape)
    from anthropic.types import Message
    from openai.types.chat import ChatCompletion
    from openai.types.responses import Response

    return faults(
        body, {"openai_chat": ChatCompletion, "openai_responses": Response, "anthropic_messages": Message}[api]
    )
