"""Recognise text that is a printed object or a serialised message, in Python's, Java's, .NET's or JavaScript's way."""

from __future__ import annotations

import re
from typing import Any

from spanreplay.guard.literals import repr_as_json
from spanreplay.messages.shapes import wire

# Every pattern below begins like this one, so that prose costs a single match.
_MAY_BE_STRUCTURE = re.compile(
    r"""[\[({"<]|[\w.]+(\(\s*\w+=| ?[{\[]\s*\w+ ?[=:{]|@[0-9a-f]|`\d|\[\]$)|\w+=|data: ?\{"""
)
# A model may well answer `Point(x=1)`. It does not answer with one of an SDK's own classes.
_SDK_CLASS = (
    r"[\w.]{0,100}(Message|Response|Completion|Call|ToolUse|ToolSelection|Block|Part|Content|Choice|Chunk|Generation|Request"
    r"|(Create|Chat|LLM|Run)Result)\w{0,100}"
)
_SDK_FIELDS = re.compile(rf"(messages=)?[\[(]*\s*{_SDK_CLASS}(\(\s*\w+=| ?[{{\[]\s*\w+ ?=)")
_NO_FIELDS = re.compile(
    r"\[?<[\w. ]+ object ([\w.<>]+ )?at 0x\w+>.*|(\[object \w+\],?)+"  # Python's and JavaScript's default forms
    r"|([a-z]\w*\.)+[A-Z][\w$]*@[0-9a-f]{5,8}|(\w+\.)+\w+(`\d\[.*\]|\[\])",  # Java's and .NET's
    re.DOTALL,
)
_OTHER_NOTATIONS = re.compile(
    r"(function_call|parts|candidates) \{\n.*\}\s*"  # protobuf's text format
    r"""|\[?\s*\{\s*(role ?[:=] ?['"]?(system|user|assistant)\b|id: '[\w-]+',\s*type: '(function|tool)).*[}\]]\s*"""
    r"""|data: ?\{.*"(choices|delta|candidates)":.*""",  # a stream's raw events
    re.DOTALL,
)
# `str()` of a Pydantic model has no class name, so its fields must show what it is.
_BARE_FIELDS = re.compile(r"\w+=")
_MESSAGE_FIELDS = (
    *({"role", "content"}, {"role", "parts"}, {"content", "additional_kwargs"}, {"content", "tool_call_id"}),
    *({"id", "function"}, {"name", "arguments"}, {"id", "choices"}),
)
_NEXT_OBJECT = re.compile(r"\)\s*(?=[A-Z]\w+\(\w+=)")


def may_be_structure(written: str) -> bool:
    return _MAY_BE_STRUCTURE.match(written) is not None


def value_of(written: str) -> Any:
    """Return the JSON, JSON Lines or Python objects that the whole text spells, or None if it spells none."""
    if not may_be_structure(written):
        return None
    value = wire.decoded(written)
    if isinstance(value, str) and value != written:  # it was written as JSON twice
        value = wire.decoded(value)
    if isinstance(value, str) and written.startswith("{") and "}\n{" in written:
        value = wire.decoded("[" + written.strip().replace("}\n{", "},{") + "]")
    if isinstance(value, str):
        value = repr_as_json(written) or repr_as_json(f"[{_NEXT_OBJECT.sub('), ', written)}]")
    is_text = isinstance(value, list) and value == [wire.decoded(written)]
    return value if isinstance(value, dict | list) and not is_text else None


def is_sdk_object(written: str) -> bool:
    """Whether the whole text is an SDK's object as its language prints it, even one that was cut short."""
    if not may_be_structure(written):
        return False
    if _SDK_FIELDS.match(written):
        is_cut = sum(map(written.count, "([{")) > sum(map(written.count, ")]}"))
        return is_cut or written.rstrip().endswith((")", "]", "}"))
    if _BARE_FIELDS.match(written):
        fields = wire.section(repr_as_json(written)).keys()
        return any(fields >= marks for marks in _MESSAGE_FIELDS)
    return bool(_NO_FIELDS.fullmatch(written) or _OTHER_NOTATIONS.fullmatch(written))
