"""Arguments, results and answers compared as JSON: which fields changed, and which do not count."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from itertools import islice
from typing import NamedTuple, TypeAlias

from msgspec import UNSET, Struct, UnsetType

from spanreplay.agent.bounded import UncheckableError, search
from spanreplay.errors import UsageError
from spanreplay.messages import ToolCall
from spanreplay.messages.jsontext import Json, canonical_json, dump_json
from spanreplay.recording.report import parse_for_report
from spanreplay.replay.comparison.arguments import value_closeness
from spanreplay.replay.comparison.sequences import in_order

MOST_CHANGES = 100
_ANYTHING = "*"
_INDEX = re.compile(r"\[(\d+|\*)\]")
_PLAIN_KEY = re.compile(r"[^\s.\[\]]+")

Path: TypeAlias = tuple[str, ...]


class FieldChange(Struct, frozen=True):
    """A value that differs. The path is empty for a whole text, and a side that lacks the field is `UNSET`."""

    path: str
    before: Json | UnsetType = UNSET
    after: Json | UnsetType = UNSET

    def __str__(self) -> str:
        before, after = ("(absent)" if value is UNSET else dump_json(value) for value in (self.before, self.after))
        return f"{self.path} {before} → {after}".lstrip()


class _Rule(NamedTuple):
    tool: str | None
    key: str | None  # at any depth
    path: Path | None  # from the top

    def covers(self, tool_name: str | None) -> bool:
        return self.tool in (None, tool_name) or (tool_name is not None and fnmatchcase(tool_name, self.tool or ""))


def expression_in(pattern: str) -> str | None:
    """Return the regular expression of `request:/REGEX/`, which concerns requests and no field."""
    found = re.fullmatch(r"request:/(.*)/", pattern, re.DOTALL)
    return found[1] if found else None


def _require_usable(expression: str) -> None:
    try:
        if search(expression, ""):
            raise UncheckableError("its pattern matches the empty text")
    except UncheckableError as error:
        raise UsageError(f"Cannot ignore request:/{expression}/: {error}.") from None


def _rules(pattern: str) -> Iterator[_Rule]:
    if (expression := expression_in(pattern)) is not None:
        _require_usable(expression)
        return
    tool, narrowed, field = pattern.partition(":") if ":" in pattern else ("", "", pattern)
    path = tuple(_INDEX.sub(r".\1", field.removeprefix("$")).removeprefix(".").split("."))
    if not all(path) or (narrowed and not tool):
        raise UsageError(
            f"Cannot ignore {pattern!r}. Give a key (request_id), a path (meta.created_at), "
            "or either after a tool's name (lookup_order:meta.created_at)."
        )
    if not tool.strip(_ANYTHING) and set(path) == {_ANYTHING}:
        raise UsageError(f"Ignoring {pattern!r} would leave nothing to compare. Name a field, or a tool: TOOL:*")
    yield _Rule(tool or None, field, None if path == (field,) and field != _ANYTHING else path)
    if narrowed:
        yield _Rule(None, pattern, None)  # the colon may be part of a key, as in dc:date


class Ignore:
    """Compares texts as JSON, leaving out volatile fields.

    A pattern is a key at any depth (`request_id`) or a path from the top (`meta.at`, `items[0].id`, `$.id`), in which
    `*` is any key and a list's index may be left out. `TOOL:` before it narrows it to a tool or a glob of
    tools, and `TOOL:*` covers the whole arguments and result, JSON or not. The tool's name is None for an answer.
    """

    def __init__(self, patterns: Iterable[str] = ()) -> None:
        self.patterns = (patterns,) if isinstance(patterns, str) else tuple(patterns)
        self._rules = [rule for pattern in self.patterns for rule in _rules(pattern.strip())]

    def same(self, tool_name: str | None, left_text: str, right_text: str) -> bool:
        return left_text == right_text or self.key(tool_name, left_text) == self.key(tool_name, right_text)

    def key(self, tool_name: str | None, text: str) -> str:
        """Return a key that two texts share exactly when they count as the same."""
        return canonical_json(self._counted(tool_name, text))

    def call_key(self, call: ToolCall) -> tuple[str, str]:
        """Return a key that two calls share exactly when they count as the same. Call ids do not count.

        A call with no arguments equals one with `{}`.
        """
        return call.name, self.key(call.name, arguments_of(call))

    def changes(self, tool_name: str | None, left_text: str, right_text: str) -> tuple[FieldChange, ...]:
        """The first `MOST_CHANGES` fields that differ; none if the texts are the same."""
        if left_text == right_text:
            return ()
        left, right = self._counted(tool_name, left_text), self._counted(tool_name, right_text)
        return tuple(islice(_changes("", left, right), MOST_CHANGES))

    def _counted(self, tool_name: str | None, text: str) -> Json:
        rules = [rule for rule in self._rules if rule.covers(tool_name)]
        paths = {rule.path for rule in rules if rule.path}
        if (_ANYTHING,) in paths:
            return {}
        value = parse_for_report(text)
        if not isinstance(value, dict | list):
            return text
        return _without(value, {rule.key for rule in rules if rule.key}, paths) if rules else value


def arguments_of(call: ToolCall) -> str:
    return call.arguments if call.arguments.strip() else "{}"


def json_changes(left_text: str, right_text: str) -> tuple[FieldChange, ...]:
    """The fields that differ, or one change without a path where the texts are not both JSON."""
    return Ignore().changes(None, left_text, right_text)


def nearest(
    call: ToolCall, recorded: Iterable[ToolCall], ignore: Ignore | None = None
) -> tuple[ToolCall, tuple[FieldChange, ...]] | None:
    """The recorded call of that tool that is nearest, or the first of equals, and the changes from it to `call`."""
    changes = (ignore or Ignore()).changes
    candidates = (
        (other, changes(call.name, arguments_of(other), arguments_of(call)))
        for other in recorded
        if other.name == call.name
    )
    return min(candidates, key=lambda candidate: _distance(candidate[1]), default=None)


def call_distance(before: ToolCall, after: ToolCall) -> tuple[int, float]:
    """A key that sorts calls as `nearest` does, with no field ignored."""
    return _distance(json_changes(arguments_of(before), arguments_of(after)))


def _distance(changes: tuple[FieldChange, ...]) -> tuple[int, float]:
    """Return a sort key: the fewest differing arguments first, and then the most words in common."""
    return len(changes), -sum(value_closeness(change.before, change.after) for change in changes)


def _without(value: Json, keys: set[str], paths: set[Path]) -> Json:
    def below(name: str) -> set[Path]:
        return {path[1:] for path in paths if path[0] in (name, _ANYTHING)}

    if isinstance(value, dict):
        fields = ((key, item, below(key)) for key, item in value.items() if key not in keys)
        return {key: _without(item, keys, rest) for key, item, rest in fields if () not in rest}
    if isinstance(value, list):
        through = {path for path in paths if path[0] != _ANYTHING and not path[0].isdigit()}
        items = ((item, below(str(position)) | through) for position, item in enumerate(value))
        return [None if () in rest else _without(item, keys, rest) for item, rest in items]
    return value


def _changes(path: str, left: Json | UnsetType, right: Json | UnsetType) -> Iterator[FieldChange]:
    if isinstance(left, dict) and isinstance(right, dict):
        for key in left | right:
            name = f"{path}.{key}".removeprefix(".") if _PLAIN_KEY.fullmatch(key) else f"{path}[{dump_json(key)}]"
            yield from _changes(name, left.get(key, UNSET), right.get(key, UNSET))
    elif isinstance(left, list) and isinstance(right, list):
        items = list(enumerate(left)), list(enumerate(right))
        for ours, theirs in in_order(*items, lambda item: canonical_json(item[1]), lambda _: None):
            position = next(item[0] for item in (ours, theirs) if item)
            yield from _changes(f"{path}[{position}]", ours[1] if ours else UNSET, theirs[1] if theirs else UNSET)
    elif left != right or isinstance(left, bool) != isinstance(right, bool):
        yield FieldChange(path, left, right)
