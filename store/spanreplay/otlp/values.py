"""Attribute values, between OTLP's `AnyValue` and plain Python."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from opentelemetry.proto.common.v1.common_pb2 import AnyValue, ArrayValue, KeyValue, KeyValueList

Value: TypeAlias = "str | bool | int | float | bytes | list[Value] | dict[str, Value] | None"
Attributes: TypeAlias = dict[str, Value]

_SCALARS = frozenset({"string_value", "bool_value", "int_value", "double_value", "bytes_value"})
_MAX_NESTING = 30  # a map is three messages deep, and protobuf parses a hundred


def decode_value(value: AnyValue) -> Value:
    field = value.WhichOneof("value")
    if field in _SCALARS:
        scalar: Value = getattr(value, field)
        return scalar
    if field == "array_value":
        return [decode_value(item) for item in value.array_value.values]
    if field == "kvlist_value":
        return decode_attributes(value.kvlist_value.values)
    return None


def decode_attributes(pairs: Iterable[KeyValue]) -> Attributes:
    attributes: Attributes = {}
    for pair in pairs:
        value = pair.value
        attributes[pair.key] = value.string_value or decode_value(value)  # most are text
    return attributes


def encodable(text: str) -> str:
    """Spell lone surrogates as escapes, since protobuf takes valid UTF-8 only."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode("utf-8")


def encode_value(value: object, depth: int = 0) -> AnyValue:
    """Encode anything: what OTLP has no type for, or no depth, becomes text rather than being left out."""
    match value:
        case None:
            return AnyValue()
        case str():
            return AnyValue(string_value=encodable(value))
        case bool():
            return AnyValue(bool_value=value)
        case int() if -(2**63) <= value < 2**63:
            return AnyValue(int_value=value)
        case float():
            return AnyValue(double_value=value)
        case bytes():
            return AnyValue(bytes_value=value)
        case Mapping() if depth < _MAX_NESTING:
            return AnyValue(kvlist_value=KeyValueList(values=encode_attributes(value, depth + 1)))
        case list() | tuple() if depth < _MAX_NESTING:
            return AnyValue(array_value=ArrayValue(values=[encode_value(item, depth + 1) for item in value]))
    return AnyValue(string_value=encodable(_as_text(value)))


def encode_attributes(attributes: Mapping[str, object], depth: int = 0) -> list[KeyValue]:
    return [KeyValue(key=encodable(str(key)), value=encode_value(value, depth)) for key, value in attributes.items()]


def _as_text(value: object) -> str:
    try:
        return json.dumps(value, default=str) if isinstance(value, dict | list | tuple) else str(value)
    except Exception:  # a cycle, an integer of thousands of digits, or any object's own __str__
        return hex(value) if isinstance(value, int) else f"<{type(value).__name__}>"
