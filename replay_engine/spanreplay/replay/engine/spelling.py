"""Formatting a tool's result as the recorded framework did, since each turns values into text differently."""

from __future__ import annotations

import json
import re

from msgspec.structs import replace

from spanreplay.guard.literals import repr_as_json
from spanreplay.messages.jsontext import dump_json, parse_or_text, same_text
from spanreplay.recording import ToolStep

_TELLS_OF_FAILURE = re.compile("error|exception|fail", re.IGNORECASE)


def spelled_as_recorded(fresh: ToolStep, recorded: ToolStep) -> ToolStep:
    """Return the fresh step, with the recorded text if the code returned the same value or raised the same error."""
    same = _same_error(fresh.error, recorded) if fresh.error is not None else _same_value(fresh.result or "", recorded)
    if not same:
        return fresh
    return replace(fresh, result=recorded.result, error=recorded.error, raw_result=recorded.raw_result)


def _same_error(error: str, recorded: ToolStep) -> bool:
    texts = (text.strip() for text in (recorded.error, recorded.result) if text)
    leads = (text.removesuffix(error) for text in texts if text.endswith(error))
    return any(not lead or (lead.endswith(": ") and _TELLS_OF_FAILURE.search(lead)) for lead in leads)


def _same_value(result: str, recorded: ToolStep) -> bool:
    if recorded.error is not None or recorded.result is None:
        return False
    if any(same_text(result, text) for text in (recorded.result, recorded.raw_result) if text is not None):
        return True
    # Not as JSON at large, where the text "1.10" would be "1.1".
    return parse_or_text(recorded.result) == result or same_text(result, _respelled(recorded.result))


def _respelled(text: str) -> str:
    """Rewrite a Python collection or constant as JSON. Any other text stays as it is."""
    if not (text.startswith(("{", "[", "(")) or text in ("True", "False", "None")):
        return text
    value = repr_as_json(text, otherwise=text, skip_objects=False)
    return text if value is text else dump_json(value)


def carried_up(result: str | None, old_answer: str | None, new_answer: str) -> str | None:
    """Put a sub-agent's new answer into its tool's result. Returns None unless the old answer stands there once."""
    if result is None:
        return new_answer
    if old_answer == new_answer:
        return result
    if old_answer and same_text(result, old_answer):
        return new_answer
    in_json = isinstance(parse_or_text(result), dict | list) or result.startswith('"')
    for spell in (_json_spelled, _ascii_json_spelled) if in_json else (str, _repr_spelled):
        if old_answer and result.count(spell(old_answer)) == 1:
            return result.replace(spell(old_answer), spell(new_answer))
    return None


def _json_spelled(text: str) -> str:
    return dump_json(text)[1:-1]


def _ascii_json_spelled(text: str) -> str:
    return json.dumps(text)[1:-1]


def _repr_spelled(text: str) -> str:
    return repr(text)[1:-1]
