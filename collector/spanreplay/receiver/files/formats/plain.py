"""Building OTLP/JSON from plain values, for the formats that have their own ids, times and attributes."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any, TypeAlias

from spanreplay.otlp.json_codec import from_document
from spanreplay.otlp.signals import Batch, OtlpError, Signal

RawObject: TypeAlias = dict[str, Any]

_NUMBER = re.compile(r"\d+(\.\d+)?")
_RANDOM_UUID = re.compile(r"[0-9a-f]{12}[47][0-9a-f]{19}|0{16}[0-9a-f]{16}")  # or a span id padded to a UUID
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_LATEST_SECOND = 10**10  # the year 2286


def any_value(value: object) -> RawObject:
    match value:
        case None:
            return {}
        case bool():
            return {"boolValue": value}
        case int() if -(2**63) <= value < 2**63:
            return {"intValue": value}
        case float() | Decimal():
            return {"doubleValue": value}
        case list():
            return {"arrayValue": {"values": [any_value(item) for item in value]}}
        case dict():
            return {"kvlistValue": {"values": key_values(value)}}
    return {"stringValue": str(value)}


def key_values(attributes: Mapping[str, object] | None) -> list[RawObject]:
    return [{"key": key, "value": any_value(value)} for key, value in (attributes or {}).items()]


def span_attributes(attributes: Mapping[str, object]) -> list[RawObject]:
    return key_values(as_sdk_values(attributes))


def as_sdk_values(attributes: Mapping[str, object]) -> RawObject:
    """Attributes as an SDK would have set them: none is null, and a structure is JSON text."""
    present = {key: value for key, value in attributes.items() if value is not None}
    return {key: json_text(value) if _is_nested(value) else value for key, value in present.items()}


def batch_of(signal: Signal, records: Iterable[RawObject], resource: object = None, scope: object = None) -> Batch:
    """`resource` is its plain attributes, and `scope` has a name, a version and plain attributes."""
    library = object_in(scope)
    named = {"name": library.get("name"), "version": library.get("version")}
    scoped = {"scope": named | {"attributes": key_values(object_in(library.get("attributes")))}}
    group = {"resource": {"attributes": key_values(object_in(resource))}}
    return from_document(signal, {signal.groups: [group | {signal.scopes: [scoped | {signal.records: [*records]}]}]})


def evaluation_event(name: object, value: object, label: object, explanation: object, time: object) -> RawObject:
    """A vendor's score, as the GenAI conventions' event."""
    is_number = isinstance(value, int | float | Decimal)
    facts = {
        "name": name,
        "score.value": float(value) if isinstance(value, int | float | Decimal) else None,
        "score.label": label or (None if is_number else json_text(value)),
        "explanation": explanation or None,
    }
    return {
        "name": "gen_ai.evaluation.result",
        "timeUnixNano": nanoseconds(time),
        "attributes": span_attributes(prefixed("gen_ai.evaluation.", facts)),
    }


def hex_id(value: object, size: int) -> str | None:
    """An id of `size` bytes. Hex and a UUID keep their digits, and anything else is hashed, the same way each time."""
    if value is None or value == "":
        return None
    digits = str(value).lower().removeprefix("0x").replace("-", "")
    if re.fullmatch(f"[0-9a-f]{{{2 * size}}}", digits):
        return digits
    if _RANDOM_UUID.fullmatch(digits):  # its first half may be only a time
        return digits[16:]
    return hashlib.sha256(str(value).encode(errors="replace")).hexdigest()[: 2 * size]


def nanoseconds(time: object) -> int:
    """An ISO 8601 time, in UTC unless it says otherwise, or a count since 1970 whose size tells its unit."""
    if time is None or time in ("", "NaT"):
        return 0
    if isinstance(time, int | Decimal) or (isinstance(time, str) and _NUMBER.fullmatch(time)):
        count = Decimal(time)
        for unit in (10**9, 10**6, 10**3, 1):
            if 0 <= count < _LATEST_SECOND * 10**9 // unit:
                return int(count * unit)
    with suppress(ValueError, OverflowError):
        moment = time if isinstance(time, datetime) else datetime.fromisoformat(str(time))
        elapsed = moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.fromtimestamp(0, UTC)
        return elapsed // timedelta(microseconds=1) * 1000
    raise OtlpError(f"expected a time such as 2026-01-31T12:00:00Z, not {str(time)[:60]!r}")


def decoded(value: object) -> Any:
    """What a text holds if that is a JSON object or array, or else the value itself."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            return json.loads(value)
    return value


def object_in(value: object) -> RawObject:
    """The value as an object, also from JSON text. Anything else is an empty one."""
    found = decoded(value)
    return found if isinstance(found, dict) else {}


def objects_in(value: object) -> list[RawObject]:
    found = decoded(value)
    return [item for item in found if isinstance(item, dict)] if isinstance(found, list) else []


def json_text(value: object) -> str | None:
    """Text stays as it is."""
    if value is None or isinstance(value, str):
        return value
    return json.dumps(
        value, ensure_ascii=False, default=lambda odd: float(odd) if isinstance(odd, Decimal) else repr(odd)
    )


def snake_keys(fields: Mapping[str, object]) -> RawObject:
    """Respell keys such as `spanId` as `span_id`. A dotted key is an attribute's, and stays as it is."""
    return {key if "." in key else _HUMP.sub("_", key).lower(): value for key, value in fields.items()}


def prefixed(prefix: str, fields: Mapping[str, object]) -> RawObject:
    return {prefix + key: value for key, value in fields.items()}


def under(prefix: str, fields: Mapping[str, object]) -> RawObject:
    return {key.removeprefix(prefix): value for key, value in fields.items() if key.startswith(prefix)}


def flattened(key: str, value: object, whole: re.Pattern[str] | None = None) -> RawObject:
    """Nested objects and lists of them under dotted keys, but for the keys that match `whole`."""
    if (whole and whole.fullmatch(key)) or not _is_nested(value):
        return {key: value}
    if isinstance(value, dict):
        members: Iterable[tuple[object, object]] = value.items()
    elif isinstance(value, list) and all(isinstance(item, dict) for item in value):
        members = enumerate(value)
    else:
        return {key: value}
    return {path: leaf for name, item in members for path, leaf in flattened(f"{key}.{name}", item, whole).items()}


def _is_nested(value: object) -> bool:
    return isinstance(value, dict) or (isinstance(value, list) and any(isinstance(v, dict | list) for v in value))
