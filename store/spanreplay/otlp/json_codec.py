"""Encoding OTLP/JSON as the specification has it, and decoding that and the near misses that real senders write.

`google.protobuf.json_format` will not do: it reads hex ids as base64, and fails a whole request for one bad value.
"""

from __future__ import annotations

import json
import math
import re
from base64 import b64decode, b64encode
from collections.abc import Callable
from decimal import Decimal
from functools import cache, partial
from typing import Any, NamedTuple

from google.protobuf.descriptor import Descriptor, EnumDescriptor, FieldDescriptor
from google.protobuf.message import Message

from spanreplay.otlp.signals import MAX_DEPTH, NOT_UNICODE, STRING_INDEX, TOO_DEEP, Batch, OtlpError, Signal
from spanreplay.otlp.value_limits import check_json
from spanreplay.otlp.values import encodable

ID_FIELDS = ("trace_id", "span_id", "parent_span_id")
PARSER = json.JSONDecoder(parse_float=Decimal)  # a float would round nanoseconds

_HEX = re.compile("(?:[0-9a-fA-F]{2})*")
_FORMER_NAMES = {
    "scope": "instrumentationLibrary",
    "scope_spans": "instrumentationLibrarySpans",
    "scope_logs": "instrumentationLibraryLogs",
}


def encode_json(*messages: Message) -> bytes:
    """Encode messages as one line, with hex ids, enums as numbers and 64-bit integers as strings."""
    document = {key: value for message in messages for key, value in to_document(message).items()}
    return json.dumps(document, separators=(",", ":")).encode()


def to_document(message: Message) -> dict[str, Any]:
    return {field.json_name: _value(field, value) for field, value in message.ListFields()}


def _value(field: FieldDescriptor, value: Any) -> object:
    match value:
        case str():
            return value
        case Message():
            return to_document(value)
        case int():
            return str(value) if field.cpp_type in (field.CPPTYPE_INT64, field.CPPTYPE_UINT64) else value
        case bytes():
            return value.hex() if field.name in ID_FIELDS else b64encode(value).decode()
        case float():
            return value if math.isfinite(value) else json.dumps(value)
    return [_value(field, item) for item in value]


def decode_json(signal: Signal, data: bytes, most_values: int | None = None) -> Batch:
    try:
        document = _parse(data.decode(json.detect_encoding(data), "surrogateescape"), most_values)
    except RecursionError:
        raise OtlpError(TOO_DEEP) from None
    except (ValueError, ArithmeticError) as error:
        hint = "; it looks like protobuf, which is sent as application/x-protobuf" if b"\x12" in data[:4096] else ""
        raise OtlpError(f"not valid JSON: {error}{hint}") from None
    batch = from_document(signal, document)
    if document and document.keys().isdisjoint(_slots(batch.request.DESCRIPTOR)):
        batch.warn(f"the body has no {batch.request.DESCRIPTOR.fields[0].json_name}, so nothing was stored")
    return batch


def _parse(text: str, most_values: int | None) -> Any:
    if most_values:
        check_json(text, most_values)
    return PARSER.decode(text.strip() or "{}")


def from_document(signal: Signal, document: object) -> Batch:
    """Decode parsed JSON. A bad span or log record is rejected alone; a bad envelope is an `OtlpError`."""
    batch = Batch(signal, signal.request())
    _fill(batch, batch.request, document, 0)
    return batch


class _Slot(NamedTuple):
    name: str
    repeated: bool
    convert: Callable[[Any], object] | None  # None for a message


class _FieldError(OtlpError):
    """A bad value. The message starts with the name of its field."""


def _fill(batch: Batch, message: Any, document: object, depth: int) -> None:
    if not isinstance(document, dict):
        raise OtlpError(f"expected an object, not {_brief(document)}")
    if depth > MAX_DEPTH:
        raise _FieldError(TOO_DEEP)
    slots = _slots(message.DESCRIPTOR)
    for key, value in document.items():
        if value is None or (slot := slots.get(key)) is None:
            continue
        try:
            if slot.repeated:
                _extend(batch, getattr(message, slot.name), slot, value, depth + 1)
            elif slot.convert:
                _set(batch, message, slot.name, slot.convert(value))
            else:
                child = getattr(message, slot.name)
                child.SetInParent()
                _fill(batch, child, value, depth + 1)
        except _FieldError:
            raise
        except (ValueError, ArithmeticError) as error:
            raise _FieldError(f"{key}: {error}") from None


def _set(batch: Batch, message: Any, name: str, value: object) -> None:
    if name.endswith("_strindex"):
        batch.warn(STRING_INDEX)
    elif isinstance(value, str) and (text := encodable(value)) != value:
        batch.warn(NOT_UNICODE)
        setattr(message, name, text)
    else:
        setattr(message, name, value)


def _extend(batch: Batch, container: Any, slot: _Slot, items: object, depth: int) -> None:
    if not isinstance(items, list):
        raise OtlpError(f"expected an array, not {_brief(items)}")
    if slot.convert:
        container.extend(encodable(_text(item)) for item in items)
        return
    for item in items:
        try:
            _fill(batch, container.add(), {} if item is None else item, depth)
        except OtlpError as error:
            if slot.name not in ("spans", "log_records"):
                raise
            del container[-1]
            name = item.get("name") if isinstance(item, dict) else None
            batch.reject(f"{_brief(name)}: {error}" if name else str(error))


@cache
def _slots(schema: Descriptor) -> dict[str, _Slot]:
    slots: dict[str, _Slot] = {}
    for field in schema.fields:
        slot = _Slot(field.name, field.default_value == [], None if field.message_type else _converter(schema, field))
        slots |= dict.fromkeys((field.json_name, field.name, _FORMER_NAMES.get(field.name, field.name)), slot)
    return slots


def _converter(schema: Descriptor, field: FieldDescriptor) -> Callable[[Any], object]:
    if field.name in ID_FIELDS:
        return _id if schema.name == "Span" else _optional_id
    if field.enum_type:
        return partial(_enum, field.enum_type)
    by_type: dict[int, Callable[[Any], object]] = {
        field.TYPE_STRING: _text,
        field.TYPE_BYTES: _base64,
        field.TYPE_BOOL: _boolean,
        field.TYPE_DOUBLE: _double,
    }
    return by_type.get(field.type, _integer)


def _brief(value: object) -> str:
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "an array"
    return json.dumps(value[:60]) if isinstance(value, str) else str(value)[:60]


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise OtlpError(f"expected a string, not {_brief(value)}")
    return value


def _boolean(value: object) -> bool:
    if value not in (True, False, "true", "false"):
        raise OtlpError(f"expected true or false, not {_brief(value)}")
    return value in (True, "true")


def _number(value: object) -> Decimal:
    try:
        if isinstance(value, str | int | float | Decimal) and not isinstance(value, bool):
            return Decimal(value)
    except ArithmeticError:
        pass
    raise OtlpError(f"expected a number, not {_brief(value)}")


def _double(value: object) -> float:
    return float(_number(value))


def _integer(value: object) -> int:
    number = _number(value)
    if not (number.is_finite() and -(2**63) <= number < 2**64 and number == int(number)):
        raise OtlpError(f"expected a whole number of at most 64 bits, not {_brief(value)}")
    return int(number)


def _enum(schema: EnumDescriptor, value: object) -> int:
    """Parse a number, or a name with or without its prefix. An unknown name is ignored, like an unknown field."""
    if not isinstance(value, str) or value.isdigit():
        return _integer(value)
    return next((known.number for known in schema.values if f"_{known.name}".endswith(f"_{value.upper()}")), 0)


def _base64(value: object) -> bytes:
    text = _text(value).rstrip("=")
    try:
        return b64decode(text + "=" * (-len(text) % 4), altchars=b"-_", validate=True)
    except ValueError:
        raise OtlpError(f"expected base64, not {_brief(value)}") from None


def _id(value: object) -> bytes:
    text = _text(value)
    if _HEX.fullmatch(digits := text.removeprefix("0x")):
        return bytes.fromhex(digits)
    if text.endswith("="):  # as the base64 of 8 or 16 bytes always does
        return _base64(text)
    raise OtlpError(f"expected an id in hex, not {_brief(value)}")


def _optional_id(value: object) -> bytes:
    """Parse an id, or drop a bad one, since its log record or link is still worth keeping."""
    try:
        return _id(value)
    except OtlpError:
        return b""
