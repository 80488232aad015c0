"""JSON as a tree that folds. Numbers keep their spelling, and keys their order and their repeats."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Literal

from spanreplay.messages.jsontext import dump_json

_LONGEST = 200_000  # characters; with more, or more nodes or depth, it is shown as text
_MOST_NODES = 3000
_DEEPEST = 20
_OPEN_UP_TO = 24  # nodes


@dataclass(frozen=True)
class JsonNode:
    key: str | None
    kind: Literal["object", "array", "string", "number", "literal"]
    text: str = ""
    children: tuple[JsonNode, ...] = ()
    size: int = 1

    @property
    def small(self) -> bool:
        return self.size <= _OPEN_UP_TO


class _Number(str):
    pass


def json_tree(text: str) -> JsonNode | None:
    """Parse a JSON object or array that is not empty. Return None for any other text."""
    if len(text) > _LONGEST or not text.lstrip().startswith(("{", "[")):
        return None
    try:
        root = _node(None, json.loads(text, object_pairs_hook=tuple, parse_float=_Number, parse_int=_Number), 0)
    except (ValueError, RecursionError):
        return None
    return root if 1 < root.size <= _MOST_NODES else None


def _node(key: str | None, value: object, depth: int) -> JsonNode:
    if depth > _DEEPEST:
        raise RecursionError
    if isinstance(value, tuple | list):
        members = value if isinstance(value, tuple) else ((None, item) for item in value)
        children = tuple(_node(name, item, depth + 1) for name, item in members)
        kind: Literal["object", "array"] = "object" if isinstance(value, tuple) else "array"
        return JsonNode(key, kind, children=children, size=1 + sum(child.size for child in children))
    if isinstance(value, str):
        return JsonNode(key, "number" if isinstance(value, _Number) else "string", value)
    return JsonNode(key, "literal", dump_json(value))
