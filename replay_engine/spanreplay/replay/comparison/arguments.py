"""Differences between tool arguments that do not change what was asked for."""

from __future__ import annotations

import re
from collections.abc import Iterable

from msgspec.structs import replace

from spanreplay.messages import ToolCall, ToolDefinition
from spanreplay.messages.jsontext import Json, dump_json, same_value
from spanreplay.recording.report import parse_for_report

_FEWEST_WORDS = 3
_NUMBER_OR_ID = re.compile(r"(?<![\w-])(?=[\w-]*[\d_])\w(?:[\w-]|[.,:/](?=\d))*|(?<!\S)\S+@\S*\w")


def without_defaults(call: ToolCall, tools: Iterable[ToolDefinition]) -> ToolCall:
    """Leave out the arguments that only spell out a default of the tool's schema."""
    schema = next((tool.parameters for tool in tools if tool.name == call.name), None)
    if schema is None or not isinstance(arguments := parse_for_report(call.arguments), dict):
        return call
    needed = _without_defaults(arguments, schema)
    return call if needed == arguments else replace(call, arguments=dump_json(needed))


def _without_defaults(value: Json, schema: object) -> Json:
    if not isinstance(schema, dict):
        return value
    if isinstance(value, list):
        return [_without_defaults(item, schema.get("items")) for item in value]
    if not isinstance(value, dict) or not isinstance(fields := schema.get("properties"), dict):
        return value
    return {
        key: _without_defaults(item, fields.get(key))
        for key, item in value.items()
        if not _is_default(item, fields.get(key))
    }


def _is_default(value: Json, schema: object) -> bool:
    return isinstance(schema, dict) and "default" in schema and same_value(value, schema["default"])


def only_reworded(before: object, after: object) -> bool:
    """Whether both values are prose that names the same numbers, ids and addresses."""
    if not (isinstance(before, str) and isinstance(after, str)):
        return False
    if min(len(before.split()), len(after.split())) < _FEWEST_WORDS:
        return False
    return set(numbers_and_ids(before)) == set(numbers_and_ids(after))


def numbers_and_ids(text: str) -> list[str]:
    return _NUMBER_OR_ID.findall(text)
