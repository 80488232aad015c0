"""Split a conversation that was recorded as one text, with each turn behind the name of its role."""

from __future__ import annotations

import re

_ROLE = r"(system|developer|user|human|assistant|ai|model|tool)"
_LINE = r"(?:\A|(?<![\r\n])[\r\n]+)"
# The ways to mark a turn. A text keeps to one of them.
_MARKS = tuple(
    re.compile(mark, re.IGNORECASE)
    for mark in (
        rf"{_LINE}(?:#{{1,4}} |\*\*|\w*Role\.)?{_ROLE}(?:\*\*:|:\*\*|:)(?: text: |\r?\n| )?",
        rf"{_LINE}\[{_ROLE}\]:?\s?",
        rf"{_LINE}role: {_ROLE},? content: ?",
        rf"{_LINE}<{_ROLE}>\n?",
        rf"\n?<\|{_ROLE}\|>\n?",
        rf"\n?<\|im_start\|>{_ROLE}\n?",
        rf"(?:<\|begin_of_text\|>)?<\|start_header_id\|>{_ROLE}<\|end_header_id\|>\n*",
    )
)
_WITHIN_A_LINE = re.compile(rf"(?:\A|[,;]? ){_ROLE}: ", re.IGNORECASE)
_END_OF_TURN = re.compile(rf"\n?(</{_ROLE}>|<\|(im_end|eot_id|end)\|>)\Z", re.IGNORECASE)


def split(written: str) -> list[tuple[str, str]]:
    """Return each turn's role, in lower case, and its text. A text that does not open with a role has no turns."""
    written = written.lstrip()
    mark = next((mark for mark in _MARKS if mark.match(written)), None)
    if mark is None:
        return []
    turns = _turns(mark, written.rstrip("\r\n"))
    if [role for role, _ in turns] == ["system"] and _WITHIN_A_LINE.match(written):  # a prompt is never sent alone
        turns = _turns(_WITHIN_A_LINE, written)
    is_a_cue = len(turns) > 1 and turns[-1][0] in ("assistant", "ai", "model") and not turns[-1][1].strip()
    return turns[:-1] if is_a_cue else turns


def _turns(mark: re.Pattern[str], written: str) -> list[tuple[str, str]]:
    _, *pieces = mark.split(written)
    return [(role.lower(), _END_OF_TURN.sub("", words)) for role, words in zip(pieces[::2], pieces[1::2], strict=True)]
