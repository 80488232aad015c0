"""When different tool arguments ask for the same thing: spelled-out defaults, reworded prose, and how close it is."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from spanreplay.messages import ToolCall, ToolDefinition
from spanreplay.messages.jsontext import Json, dump_json, same_value
from spanreplay.recording.report import parse_for_report

_FEWEST_WORDS = 3
_NUMBER_OR_ID = re.compile(r"(?<![\w-])(?=[\w-]*[\d_])\w(?:[\w-]|[.,:/](?=\d))*|(?<!\S)\S+@\S*\w")

FLOOR = 0.6  # the closeness below which two texts are taken to ask for different things
_STEM = 5  # letters, so that "subsidy" and "subsidies" are one word
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Japanese and Chinese, where each character counts as a word
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W\d_{_UNSPACED}]+(?:'t)?")
_SEVERAL_WORDS = re.compile(rf"\S\s+\S|[{_UNSPACED}]{{4}}")
_CODE = re.compile(r"[<>=+*^|{}\[\]\\]|\s[-/]\s")  # in a formula or a query language, order and signs matter
_NEGATIONS = frozenset(("no", "not", "never", "without", "except", "non"))
_FILLER = re.compile(
    "a|about|an|and|any|are|as|at|be|by|can|could|do|does|for|from|how|i|in|is|it|me|my|of|on|or|our|please|s|should|"
    "that|the|their|there|this|to|was|we|what|which|will|with|would|you|your"
)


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


class _Prose(NamedTuple):
    stems: frozenset[str]
    names: frozenset[str]  # the stems of capitalised words within a sentence
    exact: tuple[object, ...]  # its numbers, ids and negations
    origins: frozenset[str]  # the stems after "from"
    targets: frozenset[str]  # and after "to"


def closeness(before: ToolCall, after: ToolCall) -> float:
    """Score two calls from 0 to 1, by their least alike argument. 0 if anything but the wording of prose differs."""
    return _closeness(*(parse_for_report(call.arguments.strip() or "{}") for call in (before, after)))


def value_closeness(before: object, after: object) -> float:
    """Score how many words two values share, from 0 to 1. It only ranks: any text counts, and numbers may differ."""
    if isinstance(before, str) and isinstance(after, str) and any(map(_SEVERAL_WORDS.search, (before, after))):
        return _overlap(_prose(before).stems, _prose(after).stems)
    return 0.0


def _closeness(before: Json, after: Json) -> float:
    if isinstance(before, dict) and isinstance(after, dict) and before.keys() == after.keys():
        return min((_closeness(before[key], after[key]) for key in before), default=1.0)
    if isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        return min(map(_closeness, before, after), default=1.0)
    if same_value(before, after):
        return 1.0
    if isinstance(before, str) and isinstance(after, str) and _is_prose(before) and _is_prose(after):
        return _prose_closeness(_prose(before), _prose(after))
    return 0.0


def _is_prose(text: str) -> bool:
    return bool(_SEVERAL_WORDS.search(text)) and not _CODE.search(text)


def _prose_closeness(one: _Prose, other: _Prose) -> float:
    names_differ = one.names - other.stems or other.names - one.stems
    turned_round = one.origins & other.targets and one.targets & other.origins
    if one.exact != other.exact or names_differ or turned_round:
        return 0.0
    return _overlap(one.stems, other.stems)


def _overlap(one: frozenset[str], other: frozenset[str]) -> float:
    """The share of words in common. A word in place of another counts against it more than a word added."""
    exchanged = min(len(one - other), len(other - one))
    return len(one & other) / (len(one | other) + exchanged) if one or other else 0.0


@lru_cache(maxsize=256)
def _prose(text: str) -> _Prose:
    words = _WORD.findall(text)
    lowered = [word.casefold() for word in words]
    content = [(word, _stem(low)) for word, low in zip(words, lowered, strict=True) if not _FILLER.fullmatch(low)]
    in_title_case = all(word[0].isupper() for word, _ in content)
    following = list(zip(lowered, map(_stem, lowered[1:]), strict=False))
    negated = any(word in _NEGATIONS or word.endswith("'t") for word in lowered)
    return _Prose(
        stems=frozenset(stem for _, stem in content),
        names=frozenset(stem for word, stem in content if word[0].isupper() and word != words[0] and not in_title_case),
        exact=(negated, *sorted(numbers_and_ids(text))),
        origins=frozenset(stem for word, stem in following if word == "from"),
        targets=frozenset(stem for word, stem in following if word == "to"),
    )


def _stem(word: str) -> str:
    return word.removesuffix("s")[:_STEM] or word
