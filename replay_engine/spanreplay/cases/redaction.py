"""Replacing text throughout a case, so that what was equal is still equal and what differed still differs."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import count
from typing import Any, TypeVar

import regex
from msgspec import Struct
from msgspec.structs import replace

from spanreplay.cases.case import Case
from spanreplay.errors import UsageError
from spanreplay.messages.jsontext import parse_or_text
from spanreplay.recording.conversation import Conversation
from spanreplay.redaction.detector import ValueKind, detect, pattern_for
from spanreplay.redaction.escapes import views
from spanreplay.redaction.rules import compile_pattern
from spanreplay.redaction.stand_ins import STAND_IN

T = TypeVar("T")

# Fields that hold our own words, ids or encoded bytes, and nothing that a person or a tool wrote.
_NOT_PROSE = frozenset(
    (
        *("role", "system_role", "outcome", "stage", "kind", "lacks", "changed", "mode", "blocks", "code", "shape"),
        *("api", "provider", "model", "served_model", "finish_reason", "replay_class", "modality", "mime_type"),
        *(
            "by",
            "source",
            "borrowed_from",
            "check",
            "trace_id",
            "id",
            "call_id",
            "next_id",
            "resumes",
            "data",
            "signature",
            "encrypted",
        ),
    )
)
_SECONDS = 5.0  # for one pattern on one text
_STAND_IN = re.compile(r"REDACTED-\d+|redacted-\d+@example\.com")
_HARMLESS = re.compile(r"redacted[-_]\d|.*@example\.(com|org|net)$", re.IGNORECASE)


def likely_secrets(text: str) -> list[ValueKind]:
    """The kinds of value that the text seems to hold, apart from stand-ins and example addresses."""
    *_, (plain, _) = views(text)
    values = ((kind, plain[start:end]) for kind, start, end in detect(plain))
    real = (kind for kind, value in values if not (_HARMLESS.match(value) or STAND_IN.fullmatch(value)))
    return list(dict.fromkeys(real))


def secret_warnings(case: object) -> list[str]:
    """Return a sentence for each kind of secret that the case seems to hold, with the pattern that would redact it."""
    fields: dict[ValueKind, dict[str, None]] = {}
    for text, field in texts_of(case).items():
        for kind in likely_secrets(text):
            fields.setdefault(kind, {})[field] = None
    return [
        f"It seems to hold {kind.description} (in: {', '.join(where)}). Before you commit it, add it again with "
        f"--redact '{pattern_for(kind)}'"
        for kind, where in fields.items()
    ]


def redacted(case: Case, patterns: Sequence[str]) -> tuple[Case, list[int]]:
    """The case with a stand-in for each distinct match, and the numbers of the patterns that matched nothing.

    A value that a pattern finds by its surroundings is also replaced wherever else it stands as a word.
    """
    compiled = [compile_pattern(pattern, f"--redact pattern {number}") for number, pattern in enumerate(patterns, 1)]
    texts = texts_of(case)
    found = [[value for text in texts for _, _, value in _matches(text, [pattern])] for pattern in compiled]
    if not (values := list(dict.fromkeys(value for values in found for value in values))):
        return case, list(range(1, len(patterns) + 1))
    compiled.append(regex.compile(r"(?<![^\W_])\L<values>(?![^\W_])", values=values))
    stand_ins = _StandIns("\n".join(texts))

    @cache
    def rewritten(text: str) -> str:
        pieces: list[str] = []
        end = 0
        for start, stop, value in _matches(text, compiled):
            pieces += text[end:start], stand_ins[value]
            end = stop
        result = "".join([*pieces, text[end:]])
        if pieces and _is_json(text) and not _is_json(result):
            raise UsageError(
                "A --redact pattern takes in the quotes or part of a number in JSON, which would break it. "
                r"""Match the whole value alone, as in '"token": "\K[^"]+'."""
            )
        return result

    unmatched = [number for number, values in enumerate(found, 1) if not values]
    return with_texts(case, lambda _, text: rewritten(text)), unmatched


def _matches(text: str, patterns: Sequence[regex.Pattern[str]]) -> list[tuple[int, int, str]]:
    """Find each value's positions in the text, in order. Matches in the most unescaped form come first."""
    taken = bytearray(len(text))
    matches = []
    for view, offsets in reversed(list(views(text))):
        for match in sorted(_found(view, patterns), key=lambda match: -len(match[0])):
            start, end = offsets[match.start()], offsets[match.end()]
            if start < end and taken.find(1, start, end) < 0:
                taken[start:end] = b"\1" * (end - start)
                matches.append((start, end, match[0]))
    return sorted(matches)


def _found(text: str, patterns: Sequence[regex.Pattern[str]]) -> Iterator[regex.Match[str]]:
    try:
        for pattern in patterns:
            yield from pattern.finditer(text, timeout=_SECONDS)
    except TimeoutError:
        raise UsageError(f"A --redact pattern took more than {_SECONDS:g} s. Make it simpler.") from None


def _is_json(text: str) -> bool:
    return isinstance(parse_or_text(text), dict | list)


class _StandIns(dict[str, str]):
    """The replacements for redacted values.

    A number stays a number and an address an address, since JSON and a tool's argument types need that.
    """

    def __init__(self, everything: str) -> None:
        self._everything, self._numbers = everything, count(1)

    def __missing__(self, value: str) -> str:
        if _STAND_IN.fullmatch(value):  # of an earlier redaction
            return value
        candidates = (_stand_in(value, number) for number in self._numbers)
        self[value] = next(text for text in candidates if text not in self._everything)
        return self[value]


def _stand_in(value: str, number: int) -> str:
    if re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", value):
        return f"9{number:0{max(len(value) - 1, 4)}}"
    return f"redacted-{number}@example.com" if re.fullmatch(r"[^@\s]+@[\w.-]+", value) else f"REDACTED-{number}"


def with_texts(value: T, rewrite: Callable[[str, str], str]) -> T:
    """The value with `rewrite(field, text)` in place of each text in it."""
    done: dict[int, Any] = {}  # every request holds the same earlier messages

    def visit(field: str, item: Any) -> Any:
        if isinstance(item, str):
            return rewrite(field, item)
        if field in ("json", "attributes") and type(item) in (int, float):  # elsewhere the same number is text
            return item if (text := rewrite(field, str(item))) == str(item) else parse_or_text(text)
        if isinstance(item, Struct):
            if id(item) not in done:
                names = (name for name in item.__struct_fields__ if name not in _NOT_PROSE)
                done[id(item)] = replace(item, **{name: visit(name, getattr(item, name)) for name in names})
            return done[id(item)]
        if isinstance(item, Conversation):
            return Conversation(
                conversation_id=rewrite("conversation_id", item.conversation_id), turns=visit("turns", item.turns)
            )
        if field == "turns" and isinstance(item, dict):  # of expectations, whose keys are the turns' numbers
            return {number: visit("", inner) for number, inner in item.items()}
        if isinstance(item, dict):
            return {rewrite(field, key): visit(field, inner) for key, inner in item.items()}
        return type(item)(visit(field, inner) for inner in item) if isinstance(item, list | tuple) else item

    result: T = visit("", value)
    return result


def texts_of(value: object) -> dict[str, str]:
    """Each distinct text, in order, with the field in which it first stands."""
    found: dict[str, str] = {}

    def note(field: str, text: str) -> str:
        found.setdefault(text, field)
        return text

    with_texts(value, note)
    return found
