"""Reading text with its JSON escapes undone, while keeping each character's place in the text as written."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from typing import TypeAlias

View: TypeAlias = tuple[str, Sequence[int]]  # text, and where each character and the end lie in the text as written

_ESCAPE = re.compile(r"""\\(?:u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|["'\\/bfnrt])""")
_SHORT = {f"\\{code}": meant for code, meant in zip("\"'\\/bfnrt", "\"'\\/\b\f\n\r\t", strict=True)}
_DEEPEST_ESCAPING = 6


def views(text: str) -> Iterator[View]:
    """The text as written, then unescaped once, twice and so on, as JSON inside JSON needs."""
    view: View = text, range(len(text) + 1)
    yield view
    for _ in range(_DEEPEST_ESCAPING):
        if not _ESCAPE.search(view[0]):
            return
        yield (view := _unescaped(*view))


def _unescaped(text: str, offsets: Sequence[int]) -> View:
    pieces: list[str] = []
    kept: list[int] = []
    end = 0
    for escape in _ESCAPE.finditer(text):
        pieces += text[end : escape.start()], _SHORT.get(escape[0]) or json.loads(f'"{escape[0]}"')
        kept += offsets[end : escape.start() + 1]
        end = escape.end()
    return "".join([*pieces, text[end:]]), [*kept, *offsets[end:]]
